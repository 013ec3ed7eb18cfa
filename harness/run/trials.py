"""Makes each subject's trial once, for all its targets."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from harness.backends.cache import Cache
from harness.core.calling import Calling, Value, flat_entry
from harness.core.config import JAX_EXPORT
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.progress import stage
from harness.core.recent import Recent
from harness.core.target import Target
from harness.core.trial import Trial
from harness.core.weights import renumbered, without_weights
from harness.oracle.oracle import Oracle
from harness.run.workarounds import as_compiled
from harness.sources.guard import user_code
from harness.sources.subject import Context, Draft, Subject

_IMPURE = (
    "the function gives another program each time that it is traced, so the device and the reference ran different "
    "ones. Make what varies, such as values from np.random, an argument"
)


@dataclass
class _Made:
    draft: Draft
    plain: tuple[Trial, tuple[int, ...] | None] | None = None  # with the inputs that it takes
    whole: Trial | None = None
    extended: Trial | None = None  # with the calls at extra sizes too
    is_rewritten: dict[Target, bool] = field(default_factory=dict)


class Trials:
    """A failure to export, or to make the calls, is the trial's obstacle."""

    def __init__(self, context: Context, oracle: Oracle, capacity: int) -> None:
        self._context, self._oracle = context, oracle
        self._made: Recent[Subject, _Made] = Recent(capacity)

    def export(self, subject: Subject, cached: bool = True) -> Draft:
        """Another draft than the one that is remembered here."""
        context = self._context if cached else replace(self._context, cache=Cache(None))
        try:
            seconds = subject.timeout or self._context.timeout
            with stage("exporting"), user_code(Stage.EXPORT, seconds, self._context.memory_limit):
                draft = subject.export(context)
        except StageError as error:
            draft = Draft(Trial("", obstacle=error.outcome), tuple)
        return replace(draft, trial=replace(draft.trial, refusal=subject.refusal, timeout=subject.timeout))

    def timed_export(self, subject: Subject) -> tuple[Trial, float]:
        """With no help from JAX's caches, or ours."""
        import jax  # a bundle's host lacks it

        jax.clear_caches()
        started = time.perf_counter()
        return self.export(subject, cached=False).trial, time.perf_counter() - started

    def for_target(self, subject: Subject, target: Target, with_calls: bool) -> Trial:
        """A rewrite must hold at every size, so a dynamic module that one changes gets calls at extra sizes."""
        may_need_more = bool(with_calls and subject.dynamic and not subject.refusal)
        return self.of(subject, target.config.export, with_calls, may_need_more and self._is_rewritten(subject, target))

    def _is_rewritten(self, subject: Subject, target: Target) -> bool:
        known = self._entry(subject).is_rewritten
        if target not in known:
            try:
                exported = self.of(subject, target.config.export, with_calls=False)
                known[target] = bool(as_compiled(exported, target).rewrites)
            except StageError:  # judging reports it
                known[target] = False
        return known[target]

    def of(self, subject: Subject, export: str, with_calls: bool, extra_sizes: bool = False) -> Trial:
        """Every export has the same calls, so their reference is computed once."""
        trial = self.with_calls(subject) if with_calls else self.without_calls(subject)
        made = self._entry(subject)
        if extra_sizes and trial.calls:
            trial = made.extended = made.extended or self._extended(trial, made.draft)
        if not (export == JAX_EXPORT or made.draft.is_always_plain) or made.draft.plain is None:
            return trial
        plain, kept = made.plain = made.plain or self._plain(made.draft, subject)
        if not plain.module:
            return plain
        try:
            calls = trial.calls if kept is None else self._oracle.settled(trial, trial.calls).calls
        except StageError as error:
            return replace(plain, obstacle=error.outcome)
        if kept is not None:
            calls = tuple(replace(call, inputs=tuple(call.inputs[i] for i in kept), donated=None) for call in calls)
        return replace(plain, calls=calls, obstacle=trial.obstacle)

    def calling(self, subject: Subject, target: Target) -> Calling:
        """For a subject that has a module. One that does not say takes the flat arrays of its first call."""
        made, trial = self._entry(subject), self.of(subject, target.config.export, with_calls=False)
        if made.draft.calling:
            is_plain = made.plain and trial.module is made.plain[0].module
            return made.draft.calling(made.plain[1] if made.plain and is_plain else None)
        trial = self.of(subject, target.config.export, with_calls=True)
        call = trial.calls[0]
        arguments = [Value.of(f"argument{i}", each) for i, each in enumerate(call.inputs)]
        results = list(map(Value.of, call.paths, self._oracle.expected(trial, call)))
        return Calling({call.function: flat_entry(without_weights(arguments, trial.weights), results)})

    def _extended(self, trial: Trial, draft: Draft) -> Trial:
        calls = list(trial.calls)
        for call in draft.extra_calls():
            # The program need not end, or fit in memory, at a size that nobody chose.
            with stage(f"trying {call.label}"), suppress(StageError):
                self._oracle.expected(trial, call)
                calls.append(call)
        return replace(trial, calls=tuple(calls))

    def _plain(self, draft: Draft, subject: Subject) -> tuple[Trial, tuple[int, ...] | None]:
        assert draft.plain
        try:
            with user_code(Stage.EXPORT, subject.timeout or self._context.timeout, self._context.memory_limit):
                plain = draft.plain()
        except StageError as error:
            return replace(draft.trial, module="", located="", obstacle=error.outcome), None
        weights = draft.trial.weights if plain.kept is None else renumbered(draft.trial.weights, plain.kept)
        trial = replace(draft.trial, module=plain.module, located=plain.located, caveat=None, weights=weights)
        return trial, plain.kept

    def without_calls(self, subject: Subject) -> Trial:
        return self._entry(subject).draft.trial

    def with_calls(self, subject: Subject) -> Trial:
        made = self._entry(subject)
        if made.whole is None:
            try:
                with stage("making the inputs"):
                    made.whole = replace(made.draft.trial, calls=tuple(made.draft.calls()))
            except StageError as error:
                made.whole = replace(made.draft.trial, obstacle=error.outcome)
        return made.whole

    def with_locations(self, subject: Subject, trial: Trial) -> Trial:
        return trial if trial.located else replace(trial, located=self._entry(subject).draft.located())

    def impurity(self, subject: Subject) -> Outcome | None:
        """What to say in place of a mismatch, if a second export gives another module."""
        again, first = self.export(subject).trial, self.without_calls(subject)
        is_pure = not again.module or (again.module, again.weights) == (first.module, first.weights)
        return None if is_pure else Outcome(Verdict.ERROR, Stage.REFERENCE, _IMPURE)

    def forget(self, subject: Subject) -> None:
        self._made.forget(subject)

    def _entry(self, subject: Subject) -> _Made:
        return self._made.get(subject) or self._made.put(subject, _Made(self.export(subject)))
