"""The calls that one test makes of one program, and the subject that they give."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from harness.core.case import Case
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.trial import Ambiguity, Call
from harness.core.values import raw_bytes
from harness.core.variant import Variant
from harness.sources.shadow.call_sites import Site
from harness.sources.subject import Context, Draft

if TYPE_CHECKING:
    from harness.sources.shadow.jax_adapter import Program

MOST_CALL_BYTES = 2**28
_MOST_SITES = 16
_LEFT_OUT = "its callbacks into Python, which only print or raise, were left out"
_LEAST_SAMPLE_BYTES = 2**18  # what a small call counts as, since judging keeps far more than its arguments


@dataclass(frozen=True)
class Sample:
    number: int  # of the call, counted from 1
    inputs: tuple[np.ndarray, ...]
    site: Site

    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for array in self.inputs:
            digest.update(raw_bytes(array).data)
        return digest.digest()


@dataclass(eq=False)
class Use:
    program: "Program"
    limit: int | None = (
        None  # the user's, on sets of arguments. Past it only calls whose number is a power of two count
    )
    sites: dict[Site, None] = field(default_factory=dict)
    samples: dict[bytes, Sample] = field(default_factory=dict)  # those that wait to be judged, by their digest
    stopped_by: Outcome | None = None  # why a live call had no results
    is_waiting: bool = False
    _calls: int = 0
    _seen: set[bytes] = field(default_factory=set)

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why it is skipped."""
        if self.program.obstacle:
            return f"not capturable: {self.program.obstacle}"
        if self.program.call_bytes > MOST_CALL_BYTES:
            return f"its arguments, constants and results are over the limit of {MOST_CALL_BYTES // 2**20} MiB a call"
        return None

    @property
    def wants_next_call(self) -> bool:
        has_room = self.limit is None or len(self._seen) < self.limit
        return not self.obstacle and (has_room or (self._calls + 1).bit_count() == 1)

    def count(self, site: Site, inputs: tuple[np.ndarray, ...] | None) -> Sample | None:
        self._calls += 1
        if len(self.sites) < _MOST_SITES:
            self.sites[site] = None
        self.is_waiting |= bool(self.obstacle)
        return None if inputs is None else Sample(self._calls, inputs, site)

    def keep(self, sample: Sample) -> int:
        """Returns the bytes that it now holds more: none, if it has had these arguments before."""
        if (digest := sample.digest()) in self._seen:
            return 0
        self._seen.add(digest)
        self.samples[digest], self.is_waiting = sample, True
        return max(sum(array.nbytes for array in sample.inputs), _LEAST_SAMPLE_BYTES)

    def stop(self, sample: Sample | None, outcome: Outcome) -> None:
        self.stopped_by = outcome
        if sample:
            self.samples.setdefault(sample.digest(), sample)

    def forget_judged(self) -> None:
        self.samples, self.stopped_by, self.is_waiting = {}, None, False

    def arguments_digest(self) -> bytes:
        """Of all the calls that wait."""
        return hashlib.sha256(b"".join(self.samples)).digest()

    def site_of(self, call: int | None) -> Site:
        """Of one of the waiting calls, or else of the first."""
        return next(iter(self.sites)) if call is None else list(self.samples.values())[call].site

    def export(self) -> Callable[[Context], Draft]:
        if self.obstacle and not self.samples:
            return functools.partial(_skip, self.obstacle)
        return self.export_with(list(self.samples.values()))

    def export_with(self, samples: Sequence[Sample]) -> Callable[[Context], Draft]:
        return functools.partial(_with_calls, self.program, samples)


def _skip(reason: str, context: Context) -> Draft:
    raise StageError(Verdict.SKIPPED, Stage.EXPORT, reason)


def _with_calls(program: "Program", samples: Sequence[Sample], context: Context) -> Draft:
    """A program is exported once, however many tests call it."""
    if context not in program.exports:
        program.exports[context] = _exported(program, context)
    draft = program.exports[context]

    def calls() -> list[Call]:
        (blank,) = draft.calls()
        return [replace(blank, inputs=each.inputs, label=_label(each)) for each in samples]

    return replace(draft, calls=calls)


def _label(sample: Sample) -> str:
    return f"call {sample.number}" if sample.number > 1 else ""


def _exported(program: "Program", context: Context) -> Draft:
    from harness.sources.cases import export_case  # imports JAX

    case = Case(program.function(), program.placeholders())
    draft = program.as_when_called(lambda: export_case(case, Variant(), context))
    calls = functools.cache(lambda: program.as_when_called(draft.calls))
    plain = functools.cache(functools.partial(program.as_when_called, draft.plain)) if draft.plain else None
    caveat = ". ".join(filter(None, [_LEFT_OUT if program.lacks_callbacks else None, draft.trial.caveat])) or None
    return Draft(replace(draft.trial, ambiguity=Ambiguity.SKIP, needs_elements=True, caveat=caveat), calls, plain)
