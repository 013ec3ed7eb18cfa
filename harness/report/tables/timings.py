"""A run's timings as tables of text, which the terminal, Markdown and HTML all show."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from harness.core.benchmark import Series, show_amount
from harness.report.names import benchmark_name, in_natural_order, without_file

Table = list[list[str]]  # the first row is the header

TIMES = {"compile_seconds": "compile", "run_seconds": "run"}
_MEDIAN_COLUMNS = {
    "export_seconds": "export",
    "compile_seconds": "compile",
    "xla_compile_seconds": "XLA compile",
    "run_seconds": "run",
    "run_p99_seconds": "run, 99%",
    "xla_run_seconds": "XLA run",
    "dispatches": "dispatches",
    "artifact_bytes": "artifact",
    "compile_peak_bytes": "peak",
}
_BASELINE_PLACES = {"xla": "the CPU", "xla-cuda": "the CUDA card"}


def baseline_device(device: str, baselines: Mapping[str, str]) -> str:
    return str(baselines.get(device, "xla"))


def baseline_place(device: str, baselines: Mapping[str, str]) -> str:
    name = baseline_device(device, baselines)
    return _BASELINE_PLACES.get(name, name)


def median_table(series: Iterable[Series], baselines: Mapping[str, str]) -> Table:
    medians: dict[str, dict[str, str]] = defaultdict(dict)
    for each in series:
        if column := _MEDIAN_COLUMNS.get(each.metric):
            cells = medians[f"{each.title} {each.part}".strip()]
            cells[column] = show_amount(each.metric, each.median)
            if each.metric.startswith("xla_"):
                cells["XLA on"] = baseline_place(each.device, baselines)
    columns = [name for name in (*_MEDIAN_COLUMNS.values(), "XLA on") if any(name in row for row in medians.values())]
    rows = [
        [without_file(title), *(medians[title].get(column, ".") for column in columns)]
        for title in sorted(medians, key=in_natural_order)
    ]
    return [["median", *columns], *rows] if rows else []


def times_by_config(series: Iterable[Series]) -> dict[str, list[Series]]:
    """The configs in the run's order. A variant that failed under one cannot show that, so the fullest one is read."""
    times = [each for each in series if each.metric in TIMES]
    orders = defaultdict(list)
    for each in times:
        orders[_measurement(each)].append(each.config)
    configs = dict.fromkeys(config for order in sorted(orders.values(), key=len, reverse=True) for config in order)
    return {config: [each for each in times if each.config == config] for config in configs}


def config_table(series: Sequence[Series]) -> Table:
    """Empty for a run of one config."""
    if len({each.config for each in series}) < 2:
        return []
    sides = times_by_config(series)
    by_side = {config: {_measurement(each): each for each in own} for config, own in sides.items()}
    return _side_by_side(by_side, "device")


def paired_table(baseline: Sequence[Series], own: Iterable[Series]) -> Table:
    """Both sides of a paired run, whether they differ or not. Empty if there is no baseline."""
    if not baseline:
        return []
    by_side = {
        side: {_measurement(each, each.target): each for each in series if each.metric in TIMES}
        for side, series in (("baseline", baseline), ("this run", own))
    }
    return _side_by_side(by_side, "target")


def _measurement(series: Series, place: str | None = None) -> tuple[str, str, str]:
    return f"{benchmark_name(series)} {series.part}".strip(), place or series.device, series.metric


def _side_by_side(sides: Mapping[str, Mapping[tuple[str, str, str], Series]], place_title: str) -> Table:
    """Each side's median, and for those after the first the ratio to it. The samples are paired by round."""
    first, *others = sides
    header = ["benchmark", place_title, "time", first]
    for side in others:
        header += [side, f"over {first} (95%)"]
    rows = []
    keys = {key for own in sides.values() for key in own}
    for key in sorted(keys, key=lambda key: (in_natural_order(key[0]), *key)):
        (name, place, metric), base = key, sides[first].get(key)
        rows.append([without_file(name), place, TIMES[metric], _median(base)])
        for side in others:
            rows[-1] += [_median(sides[side].get(key)), _ratio(base, sides[side].get(key))]
    return [header, *rows]


def _median(series: Series | None) -> str:
    return show_amount(series.metric, series.median) if series else "."


def _ratio(first: Series | None, second: Series | None) -> str:
    if not (first and second):
        return "."
    from harness.statistics.regressions import paired_ratio

    ratio = paired_ratio(first, second)
    interval = "{:.2f} to {:.2f}".format(*ratio.interval) if ratio.interval else "one round"
    return f"{ratio.value:.2f}x ({interval})"
