"""What the engine finds for one trial on one target."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from harness.core.signature import normalise


class Verdict(StrEnum):
    PASS = "pass"
    COMPILED = "compiled"
    SKIPPED = "skipped"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MISMATCH = "mismatch"

    @property
    def is_failure(self) -> bool:
        return self not in (Verdict.PASS, Verdict.COMPILED, Verdict.SKIPPED)


class Stage(StrEnum):
    REFERENCE = "reference"
    EXPORT = "export"
    COMPILE = "compile"
    IR = "ir"
    LOAD = "load"
    RUN = "run"
    NUMERICS = "numerics"

    @property
    def needs_device(self) -> bool:
        """Whether an absent device never gets this far."""
        return self not in (Stage.EXPORT, Stage.COMPILE, Stage.IR)


@dataclass(frozen=True)
class Outcome:
    """What the engine found, before known issues are applied."""

    verdict: Verdict
    stage: Stage
    message: str = ""
    log: str = ""  # the tool's whole output, or the IR that a pattern failed on
    margin: float | None = None  # the worst error, as a fraction of what was allowed
    call: int | None = None  # which of the trial's calls failed
    actual: tuple[Any, ...] = field(default=(), compare=False, repr=False)  # the arrays that this call gave

    @property
    def signature(self) -> str:
        """Equal for two failures with the same cause, whatever their shapes, names and paths."""
        return f"{self.verdict} at {self.stage}: {normalise(self.message)}"
