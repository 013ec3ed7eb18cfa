"""Times a call that is repeated. Both workers use it, so IREE and XLA are measured alike."""

import statistics
import time
from collections.abc import Callable

_LEAST_CALLS = 3
_LONG_SECONDS = 1.0


def steady_seconds(
    call: Callable[[], object], budget: float, average: Callable[[list[float]], float] = statistics.median
) -> float:
    """The average of as many calls as fit in the budget, after one that warms caches and is not counted."""
    call()
    times: list[float] = []
    spent = 0.0
    while spent < budget or (len(times) < _LEAST_CALLS and spent < _LONG_SECONDS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
        spent += times[-1]
    return average(times)
