"""Where the time of a case's call goes. docs/reference/formats.md describes the fields."""

from dataclasses import asdict, dataclass
from typing import Any

PROFILE_FORMAT = 1


@dataclass(frozen=True)
class LineTime:
    file: str  # empty for what comes from no line of Python
    line: int
    seconds: float
    function: str = ""
    code: str = ""

    @property
    def position(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "no line of Python"


@dataclass(frozen=True)
class DispatchTime:
    """Its figures are the sums over all the times that one call runs it."""

    name: str
    calls: int
    seconds: float
    lines: tuple[LineTime, ...]
    bytes: int | None = None  # read and written; None at a dynamic size
    operations: int | None = None


@dataclass(frozen=True)
class Rates:
    """The most that the device was seen to do in a second."""

    bytes: float
    operations: float


@dataclass(frozen=True)
class RunProfile:
    id: str
    target: str
    seconds: float
    outside_seconds: float
    lines: tuple[LineTime, ...]  # the slowest first
    dispatches: tuple[DispatchTime, ...]
    parts: tuple[str, ...] = ()  # the calls that are added up, if the case makes several
    recorded_calls: int = 0
    is_stepped: bool = False  # whether the device was waited for after each dispatch
    xla_seconds: float | None = None
    xla_device: str | None = None
    peak_bytes: int | None = None  # with the weights and the arguments
    weight_bytes: int = 0
    argument_bytes: int = 0
    rates: Rates | None = None
    verdict: str = "pass"
    is_remote: bool = False  # whether the device is behind a runner

    def to_json(self) -> dict[str, Any]:
        return {"format": PROFILE_FORMAT, **asdict(self)}
