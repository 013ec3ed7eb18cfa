"""The advisor's break-even plot: total cost against the number of calls."""

import io

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from harness.core.advice import Advice

_STYLES = {
    "each": ("#0072b2", "-"),
    "buckets": ("#d55e00", "--"),
    "dynamic": ("#009e73", "-."),
    "module": ("#cc79a7", (0, (5, 1, 1, 1, 1, 1))),
}


def advice_figure(advice: Advice) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    changes = [each.calls for each in advice.crossovers[1:]]
    calls = np.geomspace(1, 30 * max(advice.calls, 100, *changes), 200)
    for strategy in advice.strategies:
        if strategy.call_seconds is not None:
            colour, dashes = _STYLES[strategy.name]
            remark = " (wrong results)" if strategy.problem else " (best)" if strategy.name == advice.winner else ""
            totals = [strategy.total(count) for count in calls]
            opacity = 0.35 if strategy.problem else 1
            axes.plot(calls, totals, color=colour, linestyle=dashes, alpha=opacity, label=strategy.title + remark)
    for change in advice.crossovers[1:]:
        point = (change.calls, advice.strategy(change.winner).total(change.calls))
        axes.plot(*point, "o", color=_STYLES[change.winner][0])
        axes.annotate(f"{change.calls:,}", point, (6, -12), textcoords="offset points", fontsize=8, color="grey")
    axes.axvline(advice.calls, color="grey", linewidth=1, linestyle=":", label=f"your {advice.calls:,} calls")
    axes.set(xscale="log", yscale="log", xlabel="calls in all", ylabel="seconds to compile and run")
    axes.set_title(f"{advice.case} on {advice.device}, {len(advice.lengths):,} lengths", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    return figure


def advice_svg(advice: Advice) -> str:
    with rc_context({"svg.hashsalt": "advice"}):
        advice_figure(advice).savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()
