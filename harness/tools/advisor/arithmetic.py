"""The advisor's arithmetic: which lengths to measure, where to put bucket edges, and who wins when."""

import math
import random
from collections.abc import Mapping, Sequence

import numpy as np

from harness.core.advice import Crossover, Strategy

# Calls that differ by less than this cannot be told apart, and must not be the ground for a longer compile.
LEAST_GAIN = 0.10


def choose_probes(calls: Mapping[int, int], count: int) -> list[int]:
    """Both ends, the length that matters most, and one from each stretch in between.

    Those are drawn at random: even steps could meet only multiples of 8, which compile and run unlike the rest.
    """
    lengths = sorted(calls)
    if len(lengths) <= count:
        return lengths
    draw = random.Random(0).choice
    inner = [draw(stretch.tolist()) for stretch in np.array_split(lengths[1:-1], count - 2)]
    return sorted({lengths[0], lengths[-1], max(lengths, key=lambda length: length * calls[length]), *inner})


def interpolate(measured: Mapping[int, float], lengths: Sequence[int]) -> np.ndarray:
    """A power law between each two neighbours."""
    known = sorted(measured)
    return np.exp(np.interp(np.log(lengths), np.log(known), np.log([measured[length] for length in known])))


def best_edges(counts: Sequence[int], compile_seconds: np.ndarray, call_seconds: np.ndarray) -> list[int]:
    """The positions, among lengths in order, of the bucket edges that cost least in all.

    A bucket costs one compile at its edge, and a call at its edge for each call of its members.
    """
    before = np.concatenate([[0.0], np.cumsum(counts, dtype=float)])
    least, starts = np.zeros(len(before)), []
    for edge in range(len(counts)):
        totals = least[: edge + 1] + (before[edge + 1] - before[: edge + 1]) * call_seconds[edge]
        starts.append(int(totals.argmin()))
        least[edge + 1] = totals[starts[-1]] + compile_seconds[edge]
    edges, end = [], len(counts)
    while end:
        edges.append(end - 1)
        end = starts[end - 1]
    return edges[::-1]


def fastest(strategies: Sequence[Strategy]) -> str | None:
    """The smallest of the usable strategies whose calls cannot be told from the fastest's."""
    usable = {each: each.call_seconds for each in strategies if not each.problem and each.call_seconds}
    alike = [each for each, seconds in usable.items() if seconds * (1 - LEAST_GAIN) <= min(usable.values())]
    return min(alike, key=lambda each: each.binary_bytes or 0).name if alike else None


def crossovers(strategies: Sequence[Strategy]) -> list[Crossover]:
    """Which usable strategy is cheapest, from no calls upwards."""
    lines = {
        each.name: (each.compile_seconds, each.call_seconds)
        for each in strategies
        if not each.problem and each.compile_seconds is not None and each.call_seconds is not None
    }
    if not lines:
        return []
    found = [Crossover(0, min(lines, key=lines.__getitem__))]
    while True:
        once, per_call = lines[found[-1].winner]
        rivals = [
            (max(math.ceil((cost - once) / (per_call - call)), found[-1].calls), call, name)
            for name, (cost, call) in lines.items()
            if call < per_call * (1 - LEAST_GAIN)
        ]
        if not rivals:
            return found
        calls, _, name = min(rivals)
        found = [*(each for each in found if each.calls < calls), Crossover(calls, name)]
