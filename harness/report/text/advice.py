"""The advice as text."""

import itertools
import shlex

from harness.core.advice import STRATEGY_TITLES, Advice, BucketSet, Strategy
from harness.core.benchmark import show_amount, show_seconds
from harness.core.config import WORKAROUNDS
from harness.report.text.terminal import aligned

_MOST_EDGES_SHOWN = 8


def advice_lines(advice: Advice) -> list[str]:
    held = "".join(f", {name}={value}" for name, value in advice.variant.items())
    header = ["strategy", "", "compiles", "compile", "each call", "total", "binaries"]
    lines = [
        f"{advice.case} on {advice.device}{held}: {len(advice.lengths):,} length(s) of {advice.size} "
        f"from {advice.lengths[0]} to {advice.lengths[-1]}, {advice.calls:,} call(s) in all",
        "",
        *aligned([header, *(_row(advice, each) for each in advice.strategies)], 2),
        "",
        *(f"not {each.title}: {each.problem}" for each in advice.strategies if each.problem),
        *(
            f"{each.title} passed only with --config workarounds: {', '.join(each.workarounds)}"
            for each in advice.strategies
            if each.workarounds and not each.problem
        ),
    ]
    if advice.edges:
        lines.append(f"best bucket edges: {', '.join(map(str, advice.edges))}")
    if len(advice.bucket_sets) > 1:
        lines += [
            "",
            *aligned([["more buckets, faster calls", "binaries", "each call"], *map(_set_row, advice.bucket_sets)], 1),
            "",
        ]
    if kernels := advice.kernels:
        lines.append(
            f"in one module of {kernels['sizes']} size(s), IREE shared {kernels['apart'] - kernels['together']} "
            f"of {kernels['apart']} kernel(s)"
        )
    for before, change in itertools.pairwise(advice.crossovers):
        titles = STRATEGY_TITLES[before.winner], STRATEGY_TITLES[change.winner]
        lines.append(f"the winner changes at {change.calls:,} calls, from {titles[0]} to {titles[1]}")
    if len(advice.crossovers) == 1:
        lines.append("the winner is the same for any number of calls")
    if advice.winner == "buckets":
        lines.append(f"to build them: {_ship_command(advice)}")
    return [*lines, f"advice: {_recommendation(advice)}"]


def _ship_command(advice: Advice) -> str:
    """For the target that was measured. With no config, `ship` adds the workarounds by itself."""
    device, _, config = advice.device.partition("+")
    words = ["harness", "ship", advice.id, "--buckets", f"{advice.size}={','.join(map(str, advice.edges))}"]
    words += ["--device", device] * (device != "cpu")
    mending = f"+{WORKAROUNDS}" * bool(advice.strategy("buckets").workarounds)
    return shlex.join([*words, *["--config", config + mending] * bool(config)])


def _row(advice: Advice, strategy: Strategy) -> list[str]:
    remark = "ruled out" if strategy.problem else "best" if strategy.name == advice.winner else ""
    if strategy.compile_seconds is None or strategy.call_seconds is None:
        return [strategy.title, remark, *"....."]
    costs = (strategy.compile_seconds, strategy.call_seconds, strategy.total(advice.calls))
    size = show_amount("bytes", strategy.binary_bytes) if strategy.binary_bytes else "."
    return [strategy.title, remark, f"{strategy.compiles:,}", *map(show_seconds, costs), size]


def _set_row(buckets: BucketSet) -> list[str]:
    edges = ", ".join(map(str, buckets.edges))
    title = edges if len(buckets.edges) <= _MOST_EDGES_SHOWN else f"{len(buckets.edges)} edges"
    return [title, show_amount("bytes", buckets.binary_bytes), show_seconds(buckets.call_seconds)]


def _recommendation(advice: Advice) -> str:
    if advice.winner is None:
        return "none, as no strategy gave the right results" + " within --max-size" * bool(advice.max_bytes)
    best, each = advice.strategy(advice.winner), advice.strategy("each")
    if advice.max_bytes:
        return f"use {best.title}, for the fastest calls within {show_amount('bytes', advice.max_bytes)}"
    if best is each or not (best.compile_seconds and each.compile_seconds):
        return f"use {best.title}"
    saving = each.compile_seconds / best.compile_seconds
    return f"use {best.title}" + (f", for {saving:.1f} times less compile time than {each.title}" if saving > 1 else "")
