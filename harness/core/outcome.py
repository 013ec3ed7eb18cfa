"""What the engine finds for one trial on one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from harness.core.artifact import Artifact, Figures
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
        return not (self.is_success or self is Verdict.SKIPPED)

    @property
    def is_success(self) -> bool:
        """Whether it got as far as it could."""
        return self in (Verdict.PASS, Verdict.COMPILED)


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
    overwritten: tuple[int, ...] = ()  # the inputs that this call changed, although it did not own them
    hints: tuple[str, ...] = ()
    rewrites: tuple[str, ...] = ()  # the workarounds that were used
    lines: tuple[int, ...] = ()  # of the module, that the compiler blames
    symbols: tuple[str, ...] = ()  # the functions that it blames
    causes: tuple[str, ...] = field(default=("harness.core.errors.StageError",), compare=False)  # for raises=
    artifact: Artifact | None = field(default=None, compare=False, repr=False)  # if it was compiled alone
    timings: Mapping[int, Figures] = field(default_factory=dict, compare=False)  # by call
    resolution: float | None = None  # if the outputs agreed: the error that was allowed, relative to their size
    weak: bool = False  # whether a pass shows little
    agreed: tuple["Outcome", ...] = field(default=(), compare=False, repr=False)  # each call that did, on its own

    @property
    def has_agreed(self) -> bool:
        """Whether the outputs were within their bounds: a pass, or a skip for want of evidence."""
        return self.resolution is not None

    @property
    def signature(self) -> str:
        """Equal for two failures with the same cause, whatever their shapes, names and paths."""
        return f"{self.verdict} at {self.stage}: {normalise(self.message)}"
