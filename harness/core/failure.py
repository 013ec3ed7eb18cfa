"""A failure, with all that it takes to repeat it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.outcome import Outcome
from harness.core.target import Target
from harness.core.trial import Trial


@dataclass(frozen=True)
class Conditions:
    """Which case was judged, and with what."""

    id: str
    case: str
    target: Target
    flags: Sequence[str]  # all that the compiler got
    timeout: float
    memory_limit: int | None
    versions: Mapping[str, str | None]


@dataclass(frozen=True)
class Failure:
    conditions: Conditions
    outcome: Outcome
    trial: Trial
    source: str = ""
    shapes: Sequence[tuple[int, ...]] = ()  # of its first call's inputs, also where no call is kept


@dataclass(frozen=True)
class Blamed:
    """The op that a failure is about."""

    name: str = ""  # empty if the failure points at no one op
    is_dynamic: bool = False
    place: tuple[str, ...] = ()  # the user's lines
