"""Times a call that is repeated. Every backend's worker uses it, so all are measured alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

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
    return average(times)
