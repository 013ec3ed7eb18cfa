"""The data that @kept records."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.core.case import Case
from harness.core.failure import Failure


@dataclass(frozen=True, eq=False)
class Kept:
    read: Callable[[], Failure]
    options: Case  # of the function that names it, with no arguments
