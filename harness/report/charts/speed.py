"""The charts of a profile and of a tuning, from rows of `Tables.profiles` and `Tables.tunings`."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from harness.core.benchmark import show_seconds
from harness.report.charts.axes import show_ticks
from harness.report.charts.chart import Chart, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 12
_LONGEST_LABEL = 26
_MOST_ATTEMPTS = 40


def profile_charts(profiles: pd.DataFrame) -> Iterator[Chart]:
    for (_, node_id), own in profiles.groupby(["run", "id"], sort=False):
        seconds, xla_seconds = own["seconds"].sum(), own["xla_seconds"].iloc[0]
        is_outside = own["place"].isna()
        lines, rest = own[~is_outside][:_MOST_BARS], own[~is_outside][_MOST_BARS:]
        bars = [*zip(lines["place"], lines["seconds"], strict=True)]
        bars += [(f"{len(rest)} other lines", rest["seconds"].sum())] * bool(len(rest))
        bars += [("outside any dispatch", own[is_outside]["seconds"].sum())]
        data = pd.DataFrame(bars, columns=["place", "seconds"]).assign(xla_seconds=xla_seconds)
        notes = [f"{place}: {code}" for place, code in zip(lines["place"][:3], lines["code"], strict=False) if code]
        yield Chart("Time by line", f"{node_id}, {show_seconds(seconds)}", data, _draw_profile, 4 + len(bars), notes)


def _draw_profile(data: pd.DataFrame, axes: "Axes") -> None:
    bars = axes.barh(range(len(data)), data["seconds"], color=["C0"] * (len(data) - 1) + ["grey"])
    axes.bar_label(bars, [f"{share:.0%}" for share in data["seconds"] / data["seconds"].sum()], padding=3)
    axes.set_yticks(range(len(data)), [literal(_ending(place)) for place in data["place"]])
    if pd.notna(xla_seconds := data["xla_seconds"].iloc[0]):
        axes.axvline(xla_seconds, color="C1", linestyle="--", label=f"XLA's whole call, {show_seconds(xla_seconds)}")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(xlabel="time in one call")
    show_ticks(axes.xaxis, show_seconds)


def tuning_charts(tunings: pd.DataFrame) -> Iterator[Chart]:
    for (_, title), own in tunings.groupby(["run", "title"], sort=False):
        data = own[["change", "fate", "ratio"]][:_MOST_ATTEMPTS].reset_index(drop=True)
        findings = own[own["problem"] != ""].itertuples()
        notes = [own["verdict"].iloc[0], "Green ones became the best so far."]
        notes += [f"Not chosen: {row.settings}: {row.problem}" for row in findings]
        yield Chart("Candidates", str(title), data, _draw_tuning, 4 + 2 * len(data), notes)


def _draw_tuning(data: pd.DataFrame, axes: "Axes") -> None:
    colours = ["C2" if fate == "kept" else "grey" for fate in data["fate"]]
    bars = axes.barh(range(len(data)), data["ratio"].astype(float).fillna(0).clip(upper=2), color=colours)
    rows = zip(data["ratio"], data["fate"], strict=True)
    axes.bar_label(bars, [f"{ratio:.2f}" if pd.notna(ratio) else fate for ratio, fate in rows], padding=3)
    changes = [change.replace("--iree-", "") for change in data["change"]]
    labels = [textwrap.wrap(each, _LONGEST_LABEL, max_lines=3, placeholder=" ...") for each in changes]
    axes.set_yticks(range(len(data)), ["\n".join(map(literal, each)) for each in labels], fontsize="small")
    axes.axvline(1, color="grey", linewidth=1, linestyle=":")
    axes.invert_yaxis()
    axes.set(xlabel="time over the best before it", xlim=(0, 2.5), xticks=[0, 1, 2])


def _ending(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else "..." + text[3 - _LONGEST_LABEL :]
