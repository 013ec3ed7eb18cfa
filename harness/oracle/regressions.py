"""Decides what really changed between two runs. docs/compare.md gives the reasoning."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from harness.core.benchmark import EXACT_METRICS, Series, show_amount
from harness.core.outcome import Verdict
from harness.core.result import Result

SIGNIFICANCE = 0.05
MIN_EFFECT = 0.25
MIN_PAIRED_EFFECT = 0.10
MIN_BYTES_EFFECT = 0.05

# The metrics that are tested, and the least absolute change in each that matters.
_TESTED = {"compile_seconds": 0.01, "compile_cpu_seconds": 0.01, "run_seconds": 2e-5, "compile_peak_bytes": 2.0**22}
_TINY = 1e-12

Pair = tuple[Series, Series]


@dataclass(frozen=True)
class Change:
    before: Series
    after: Series
    ratio: float  # after over before; for a time, less any drift of the machine
    p_value: float | None = None  # corrected for the number of comparisons; None for an exact figure

    @property
    def amounts(self) -> tuple[str, str]:
        return show_amount(self.after.metric, self.before.median), show_amount(self.after.metric, self.after.median)


@dataclass(frozen=True)
class BenchmarkChanges:
    regressions: tuple[Change, ...] = ()  # exact figures first, and then the worst first
    improvements: tuple[Change, ...] = ()
    unproven: tuple[Change, ...] = ()  # slower by the minimum effect, on too little evidence
    exact: int = 0  # how many exact figures were compared
    tested: int = 0  # and how many noisy ones


@dataclass(frozen=True)
class ResultChanges:
    new_failures: tuple[Result, ...]
    fixed: tuple[Result, ...]
    no_longer_run: tuple[Result, ...]  # passed before, and now only compiled or skipped
    common: int


def compare_results(before: Iterable[Result], after: Iterable[Result]) -> ResultChanges:
    """A failure is new unless a known issue covers it, or the case failed in the same way before."""
    earlier = {(each.id, each.device): each for each in before}
    pairs = [(earlier.get((each.id, each.device)), each) for each in after]
    both = [(old, new) for old, new in pairs if old]

    def is_new(old: Result | None, new: Result) -> bool:
        failed_alike = old and not old.known and (old.verdict, old.stage) == (new.verdict, new.stage)
        return new.verdict.is_failure and not new.known and not failed_alike

    idle = (Verdict.COMPILED, Verdict.SKIPPED)
    return ResultChanges(
        tuple(new for old, new in pairs if is_new(old, new)),
        tuple(new for old, new in both if old.verdict.is_failure and new.verdict is Verdict.PASS),
        tuple(new for old, new in both if old.verdict is Verdict.PASS and new.verdict in idle),
        len(both),
    )


def compare_benchmarks(
    before: Iterable[Series],
    after: Iterable[Series],
    *,
    same_machine: bool = True,
    paired: bool = False,
    min_effect: float | None = None,
) -> BenchmarkChanges:
    """`paired` says that the nth samples of the two sides were taken back to back."""
    earlier = {each.key: each for each in before}
    pairs = [(earlier[each.key], each) for each in after if each.key in earlier]
    # Code for another host CPU has another size.
    exact = [(a, b) for a, b in pairs if b.metric in EXACT_METRICS and (same_machine or b.metric != "artifact_bytes")]
    noisy = [(a, b) for a, b in pairs if b.metric in _TESTED and same_machine]
    counted = [change for pair in exact if (change := _exact_change(*pair))]
    effect = 1 + ((MIN_PAIRED_EFFECT if paired else MIN_EFFECT) if min_effect is None else min_effect)
    drifts = {} if paired else _drifts(pairs)
    slower = _grown(noisy, paired, effect, drifts)
    faster = _grown([(b, a) for a, b in noisy], paired, effect, {key: 1 / drift for key, drift in drifts.items()})
    return BenchmarkChanges(
        (*(each for each in counted if each.ratio > 1), *filter(_is_proven, slower)),
        (
            *(each for each in counted if each.ratio < 1),
            *(Change(each.after, each.before, 1 / each.ratio, each.p_value) for each in faster if _is_proven(each)),
        ),
        tuple(each for each in slower if not _is_proven(each)),
        len(exact),
        len(noisy),
    )


def _is_proven(change: Change) -> bool:
    return change.p_value is not None and change.p_value <= SIGNIFICANCE


def _exact_change(before: Series, after: Series) -> Change | None:
    old, new = before.median, after.median
    allowed = MIN_BYTES_EFFECT * min(old, new) if after.metric.endswith("bytes") else 0
    return Change(before, after, new / old if old else math.inf) if abs(new - old) > allowed else None


def _logs(series: Series) -> np.ndarray:
    return np.log(np.maximum(series.samples, _TINY))


def _drifts(pairs: Sequence[Pair]) -> dict[tuple[str, str], float]:
    """For each case on each device, how much slower the machine did a fixed piece of work the second time."""
    ratios = defaultdict(list)
    for before, after in pairs:
        if after.metric == "yardstick":
            ratios[after.case, after.device].append(_logs(after).mean() - _logs(before).mean())
    return {key: math.exp(np.mean(logs)) for key, logs in ratios.items()}


def _grown(pairs: Sequence[Pair], paired: bool, effect: float, drifts: dict[tuple[str, str], float]) -> list[Change]:
    """The figures that grew by the minimum effect, with their corrected p-values."""
    scatter: dict[tuple[str, str], list[float]] = defaultdict(list)
    for series in () if paired else (side for pair in pairs for side in pair if len(side.samples) > 1):
        logs = _logs(series)
        scatter[series.metric, series.device] += list((logs - logs.mean()) * math.sqrt(len(logs) / (len(logs) - 1)))
    chances, candidates = np.ones(len(pairs)), {}
    for position, (before, after) in enumerate(pairs):
        drift = max(drifts.get((after.case, after.device), 1.0), 1.0) if after.metric.endswith("seconds") else 1.0
        old, new = _logs(before), _logs(after) - math.log(drift)
        differences = new[: len(old)] - old[: len(new)] if paired else np.subtract.outer(new, old)
        ratio = math.exp(np.median(differences))
        # What is too small to matter keeps a p-value of 1, which only makes the correction stricter.
        if ratio > effect and before.median * (ratio - 1) >= _TESTED[after.metric]:
            candidates[position] = Change(before, after, ratio)
            chances[position] = (
                stats.wilcoxon(differences, alternative="greater").pvalue
                if paired
                else _rank_test(old, new, np.array(scatter[after.metric, after.device]))
            )
    corrected = stats.false_discovery_control(chances) if candidates else chances
    changes = [replace(change, p_value=float(corrected[position])) for position, change in candidates.items()]
    return sorted(changes, key=lambda change: -change.ratio)


def _rank_test(old: np.ndarray, new: np.ndarray, scatter: np.ndarray) -> float:
    """Mann-Whitney. Five samples a side give no p-value below 1/252, which no large run's correction would accept.

    So samples that do not overlap at all are also ranked against the scatter of all the metric's benchmarks.
    """
    own = float(stats.mannwhitneyu(new, old, alternative="greater").pvalue)
    if new.min() <= old.max() or min(len(old), len(new)) < 3:
        return own
    # Widened, because the old samples' mean is uncertain too, and further if this benchmark is noisier than most.
    noise = math.sqrt((old.var(ddof=1) + new.var(ddof=1)) / 2)
    widening = math.sqrt(1 + len(new) / len(old)) * max(1.0, noise / max(float(scatter.std()), _TINY))
    return min(own, float(stats.mannwhitneyu(new - old.mean(), scatter * widening, alternative="greater").pvalue))
