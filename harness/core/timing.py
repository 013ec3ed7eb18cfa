"""Times a call that is repeated. Every backend's worker uses it, so all are measured alike."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

TAIL_SECONDS, TAIL_CALLS = "run_p99_seconds", "run_p99_calls"

_LEAST_CALLS = 3
_LONG_SECONDS = 1.0


@dataclass(frozen=True)
class Stopwatch:
    """Asks the engine to time a trial."""

    budget: float = 0.05  # seconds of calls behind one figure
    whole: bool = False  # whether a call is timed with its transfers, as an application would see it
    counts: bool = False  # whether the compile counts its kernels too


def steady_seconds(
    call: Callable[[], object],
    budget: float,
    average: Callable[[list[float]], float] = statistics.median,
    prepare: Callable[[], object] = lambda: None,
) -> float:
    """The average of as many calls as fit in the budget, after one that warms caches and is not counted.

    `prepare` comes before each, off the clock.
    """
    return average(_call_times(call, budget, prepare))


def run_figures(
    call: Callable[[], object], budget: float, prepare: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """As `steady_seconds`, with the 99th percentile. Of fewer than 100 calls, that is the slowest."""
    times = sorted(_call_times(call, budget, prepare))
    tail = times[math.ceil(0.99 * len(times)) - 1]
    return {"run_seconds": statistics.median(times), TAIL_SECONDS: tail, TAIL_CALLS: len(times)}


def _call_times(call: Callable[[], object], budget: float, prepare: Callable[[], object]) -> list[float]:
    prepare()
    call()
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < _LEAST_CALLS and spent < _LONG_SECONDS):
        prepare()
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
        spent += times[-1]
    return times
