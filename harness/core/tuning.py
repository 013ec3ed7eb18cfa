"""What a search for the fastest config tried, and found. docs/reference/formats.md describes the fields."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from harness.core.config import Config

TUNING_FORMAT = 1


class Fate(StrEnum):
    KEPT = "kept"  # it became the best so far
    NO_FASTER = "no faster"
    SLOWER = "slower, so that stays"  # without one of the best config's settings
    SAME = "the same binary"
    SAME_AS_REFUSED = "the same binary as one that was refused"
    WRONG = "wrong"
    WEAKER = "weaker"
    FAILED = "failed"  # it gave no result: an error, a crash or a timeout

    @property
    def is_a_finding(self) -> bool:
        return self in (Fate.WRONG, Fate.WEAKER, Fate.FAILED)


@dataclass(frozen=True)
class Attempt:
    number: int
    change: str  # to the best config at that time
    settings: str  # all that it has beyond the starting point
    fate: Fate
    ratio: float | None = None  # its time over that of the best config at that time
    added: tuple[str, ...] = ()  # the settings that the change adds
    id: str = ""  # of the case that it was refused for
    problem: str = ""
    failure: str | None = None  # the folder, within the run's


@dataclass(frozen=True)
class CaseTimes:
    id: str
    start_seconds: float
    seconds: float
    xla_seconds: float | None = None


@dataclass(frozen=True)
class Tuning:
    device: str
    start: Config
    config: Config  # the start, unless a gain was proven
    ratio: float | None  # the best candidate's time over the start's, when they were timed again
    rounds: int
    cases: tuple[CaseTimes, ...]
    attempts: tuple[Attempt, ...]
    seconds: float
    notes: tuple[str, ...] = ()
    xla_device: str | None = None
    was_interrupted: bool = False

    @property
    def has_gain(self) -> bool:
        return self.config != self.start

    def to_json(self) -> dict[str, Any]:
        return {"format": TUNING_FORMAT, **asdict(self)}
