"""What the engine finds for one trial on one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from harness.core.artifact import Artifact, Figures
from harness.core.signature import normalise

if TYPE_CHECKING:
    from harness.core.trial import Trial

# Unlike the message for wrong results, so that no rule covers both.
OVERWROTE = "the results are right, but the call overwrote its argument, which was not donated"
_MOST_SHOWN = 3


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


class Kind(StrEnum):
    """What a check found. Logic goes by this, and never by the words of a message."""

    STOPPED = "stopped"  # a stage ended in an error, a crash or a timeout
    OUT_OF_MEMORY = "out-of-memory"  # a process was stopped at the memory limit
    PATTERN = "pattern"  # the IR does not match
    NOT_REFUSED = "not-refused"  # raises= expects a refusal
    TYPE = "type"  # an output has the wrong shape or dtype
    VALUES = "values"
    PIECE = "piece"  # one piece of the program gives wrong values
    OVERWRITTEN = "overwritten"  # an argument that was not donated has changed
    WRITE_OUTSIDE_BUFFER = "write-outside-buffer"
    REFERENCE = "reference"  # the device agrees with JAX, and the values that the user expects do not
    DISPUTED = "disputed"  # no second witness agrees with the reference
    OPEN_CHOICE = "open-choice"  # the program has several right answers, and one of them was demanded
    ALL_NAN = "all-nan"  # the inputs that were drawn make an output NaN throughout
    USAGE = "usage"  # the harness refused the case's own inputs
    CHECK = "check"  # by a check that another package adds
    LATENCY = "latency"  # in a benchmark, a call took longer than its case allows
    UNCAPTURED = "uncaptured"  # a shadowed program that was judged before can no longer be
    CONNECTION = "connection"  # the device could not be reached, or could not store what it was sent

    @property
    def is_the_backends(self) -> bool:
        """Whether the backend can be at fault."""
        return self not in _NOT_THE_BACKENDS


_NOT_THE_BACKENDS = {
    Kind.NOT_REFUSED,
    Kind.REFERENCE,
    Kind.DISPUTED,
    Kind.OPEN_CHOICE,
    Kind.ALL_NAN,
    Kind.USAGE,
    Kind.CHECK,
    Kind.LATENCY,
    Kind.UNCAPTURED,
    Kind.CONNECTION,
}


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong. A failure has one for each call, output, pattern and piece that failed."""

    kind: Kind
    verdict: Verdict
    stage: Stage
    message: str
    at: str = ""  # the call's label, the pattern's phase or the piece's name
    output: str = ""  # its path, such as result['loss']
    wrong: int = 0  # how many of the output's elements
    size: int = 0
    error: float = 0.0  # the largest, over the largest expected value; 1 at most, as for a NaN or a wrong integer


def plain_finding(verdict: Verdict, stage: Stage, message: str) -> Finding:
    """For a failure of which no check has said more."""
    kind = Kind.PATTERN if stage is Stage.IR else Kind.VALUES
    return Finding(kind if verdict is Verdict.MISMATCH else Kind.STOPPED, verdict, stage, message)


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
    weakness: str = ""  # why it shows little, without the advice
    found: tuple[Finding, ...] = field(default=(), compare=False, repr=False)  # by the checks; read `findings`
    parts: tuple["Outcome", ...] = field(default=(), compare=False, repr=False)  # each failure, where it has several
    calls: tuple["Outcome", ...] = field(default=(), compare=False, repr=False)  # each call that was made, on its own
    pieces: tuple[PieceResult, ...] = field(default=(), compare=False, repr=False)  # in order of depth
    wrong_piece: "tuple[Trial, Outcome] | None" = field(default=None, compare=False, repr=False)  # the first
    cleared: "Outcome | None" = field(default=None, compare=False, repr=False)  # a failure that did not come again

    @property
    def is_unsteady(self) -> bool:
        """Whether it passed only when it was tried again."""
        return self.cleared is not None

    @property
    def has_agreed(self) -> bool:
        """Whether the outputs were within their bounds: a pass, or a skip for want of evidence."""
        return self.resolution is not None

    @property
    def has_no_wrong_result(self) -> bool:
        is_spoiled = self.verdict.is_failure and all(each.kind is Kind.OVERWRITTEN for each in self.findings)
        return self.verdict.is_success or self.has_agreed or is_spoiled

    @property
    def findings(self) -> tuple[Finding, ...]:
        """All that is wrong. The verdict and the stage are those of the first."""
        if not self.verdict.is_failure:
            return ()
        return self.found or (plain_finding(self.verdict, self.stage, self.message),)

    @property
    def kind(self) -> Kind | None:
        return self.findings[0].kind if self.findings else None

    @property
    def lost_its_device(self) -> bool:
        """It may have failed in another way too, as an IR pattern does before the device is reached."""
        return any(each.kind is Kind.CONNECTION for each in self.findings)

    def led_by(self, finding: Finding) -> "Outcome":
        """The same failure, with the message, the call and the values of the part that has this finding."""
        first = next((part for part in self.parts if finding in part.findings), self)
        found = (finding, *(each for each in self.findings if each != finding))
        shared = {name: getattr(self, name) for name in ("hints", "rewrites", "artifact", "parts", "calls", "pieces")}
        message = first.message if first.findings[0] == finding else finding.message
        return replace(first, message=message, found=found, **shared)

    @property
    def signature(self) -> str:
        """Equal for two failures with the same cause, whatever their shapes, names and paths."""
        return f"{self.verdict} at {self.stage}: {normalise(self.message)}"


def failure_with(findings: Sequence[Finding], **more: Any) -> Outcome:
    """Of one call or one pattern. The message has the first few findings of the first kind."""
    first = findings[0]
    alike = [each.message for each in findings if each.kind is first.kind]
    rest = [f"and {len(alike) - _MOST_SHOWN} more outputs"] if len(alike) > _MOST_SHOWN else []
    message = "\n".join([*alike[:_MOST_SHOWN], *rest])
    return Outcome(first.verdict, first.stage, message, found=tuple(findings), **more)


def joined(failures: Sequence[Outcome]) -> Outcome:
    """Several failures of one trial as one. The first leads, but a wrong result is more than a spoiled input."""
    parts = sorted(
        (part for each in failures for part in each.parts or [each]), key=lambda part: part.has_no_wrong_result
    )
    found = tuple(finding for part in parts for finding in part.findings)
    return replace(parts[0], found=found, parts=tuple(parts) if len(parts) > 1 else ())
