"""What the engine finds for one trial on one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from harness.core.artifact import Artifact, Figures
from harness.core.signature import normalise

if TYPE_CHECKING:
    from harness.core.trial import Trial

# Unlike the message for wrong results, so that no rule covers both.
OVERWROTE = "the results are right, but the call overwrote its argument, which was not donated"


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
class PieceResult:
    """How one piece of a program fared. The figures are None if it was not compared."""

    name: str
    place: Sequence[str] = ()
    margin: float | None = None
    resolution: float | None = None

    @property
    def is_wrong(self) -> bool:
        return self.margin is not None and not self.margin <= 1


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
    pieces: tuple[PieceResult, ...] = field(default=(), compare=False, repr=False)  # in order of depth
    wrong_piece: "tuple[Trial, Outcome] | None" = field(default=None, compare=False, repr=False)  # the first

    @property
    def has_agreed(self) -> bool:
        """Whether the outputs were within their bounds: a pass, or a skip for want of evidence."""
        return self.resolution is not None

    @property
    def has_no_wrong_result(self) -> bool:
        return self.verdict.is_success or self.has_agreed or bool(self.overwritten)

    @property
    def signature(self) -> str:
        """Equal for two failures with the same cause, whatever their shapes, names and paths."""
        return f"{self.verdict} at {self.stage}: {normalise(self.message)}"
