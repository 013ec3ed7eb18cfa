"""Plans bucket edges that noise in the measured times does not move."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.optimize import nnls

from harness.core.advice import BucketSet
from harness.tools.advisor.arithmetic import LEAST_GAIN, best_edges

_POWERS = (0, 1, 2, 3)
_MOST_STEPS = 32  # between two powers of two
_BUSY_SHARE = 0.2


def smoothed(measured: Mapping[int, float], lengths: Sequence[int]) -> np.ndarray:
    """One rising curve through all the measurements. An interpolation would make an edge of every lucky sample."""

    def powers(sizes: Sequence[int]) -> np.ndarray:
        return (np.array(sizes, float)[:, None] / max(measured)) ** _POWERS

    values = np.array(list(measured.values()), float)
    weights, _ = nnls(powers(list(measured)) / values[:, None], np.ones(len(values)))
    return powers(lengths) @ weights


def cheapest_edges(calls: Mapping[int, int], compiles: np.ndarray, runs: np.ndarray) -> list[int]:
    """Positions among the lengths. Of all plans that cost about the least, it is the one on the coarsest ladder."""
    counts = np.array(list(calls.values()), float)
    plans = [_best_on(ladder, counts, compiles, runs) for ladder in _ladders(calls)]
    costs = [compiles[plan].sum() + _seconds_of_calls(plan, counts, runs) for plan in plans]
    return next(plan for plan, cost in zip(plans, costs, strict=True) if cost <= min(costs) * (1 + LEAST_GAIN))


def bucket_sets(calls: Mapping[int, int], sizes: np.ndarray, runs: np.ndarray) -> list[BucketSet]:
    """From one binary upwards, each set that is clearly faster than all the smaller ones."""
    lengths, counts = list(calls), np.array(list(calls.values()), float)
    fastest = counts @ runs
    found = {}
    for ladder, price in itertools.product(list(_ladders(calls))[:-1], np.geomspace(1e-4, 1e2, 25)):
        plan = _best_on(ladder, counts, sizes / sizes.mean() * price * fastest, runs)
        edges, seconds = tuple(lengths[each] for each in plan), _seconds_of_calls(plan, counts, runs) / counts.sum()
        found[edges] = BucketSet(edges, round(sizes[plan].sum()), seconds)
    kept: list[BucketSet] = []
    for each in sorted(found.values(), key=lambda each: (len(each.edges), each.call_seconds)):
        if not kept or each.call_seconds < kept[-1].call_seconds * (1 - LEAST_GAIN / 2):
            kept.append(each)
    return kept


def _ladders(calls: Mapping[int, int]) -> Iterator[list[int]]:
    """The positions that may be edges, from few to all. They depend on the lengths alone, and on no measurement.

    The rungs are the powers of two, then also halfway between them, and so on. Each gives the last length up to it.
    """
    lengths, total = np.array(list(calls)), sum(calls.values())
    always = {len(lengths) - 1, *(at for at, count in enumerate(calls.values()) if count >= _BUSY_SHARE * total)}
    steps = 1
    while steps <= _MOST_STEPS:
        rungs = np.outer(2.0 ** np.arange(int(lengths[-1]).bit_length()), 1 + np.arange(steps) / steps)
        yield sorted(always | {int(at) for at in np.searchsorted(lengths, rungs.ravel(), "right") - 1 if at >= 0})
        steps *= 2
    yield list(range(len(lengths)))


def _best_on(ladder: list[int], counts: np.ndarray, once: np.ndarray, runs: np.ndarray) -> list[int]:
    return [ladder[each] for each in best_edges(_calls_up_to(ladder, counts).tolist(), once[ladder], runs[ladder])]


def _calls_up_to(edges: list[int], counts: np.ndarray) -> np.ndarray:
    return np.diff(counts.cumsum()[edges], prepend=0)


def _seconds_of_calls(edges: list[int], counts: np.ndarray, runs: np.ndarray) -> float:
    return float(_calls_up_to(edges, counts) @ runs[edges])
