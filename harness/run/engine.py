"""The one place that puts the stages in order. A bundle's replay uses it too, so its imports stay light."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

from harness.backends.base import Profiles, RunsBinaries
from harness.backends.cache import Cache
from harness.backends.registry import Backends
from harness.backends.turns import turn_on
from harness.core.artifact import Artifact, Profile
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.progress import stage
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import EXPORTED, Arrays, Trial
from harness.oracle.oracle import Oracle
from harness.oracle.reference import Reference
from harness.run.batches import Batches
from harness.run.builder import Builder
from harness.run.built import Built
from harness.run.concluding import against_refusal, patterns_for, with_caveat, with_patterns_checked
from harness.run.execution import Execution
from harness.run.planning import Planner
from harness.run.settings import Settings
from harness.run.trials import Trials
from harness.run.workarounds import Compiled, as_compiled, with_parameters
from harness.sources.python_worker import PythonWorker
from harness.sources.subject import Context, Subject


class Engine:
    """Owns the child processes; close it, or use it in a with statement."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends = Backends()
        self._cache = Cache(settings.cache)
        self._builder = Builder(self.backends, self._cache)
        self._batches = Batches(self._builder, settings)
        self._planner = Planner(settings.jobs, self._batches, self._exported_ahead)
        self.oracle = Oracle(Reference(settings.limits(), self._cache))
        self._python = PythonWorker(settings.limits())
        context = Context(
            settings.seed, settings.timeout, settings.usable_memory, self.oracle.reference, self._python, self._cache
        )
        self.trials = Trials(context, self.oracle, 2 * self._planner.reach)
        self._current: Subject | None = None

    def build(self, trial: Trial, target: Target, stopwatch: Stopwatch | None = None, located: bool = False) -> Built:
        """Rewrites the module and compiles it alone, or finds that compile in the cache. Raises StageError.

        With a stopwatch, it is really compiled. If `located`, the compiler is given each op's line of Python, so that
        its own output can name them.
        """
        if obstacle := self._obstacle(trial, target):
            raise StageError.of(obstacle)
        compiled, limits = as_compiled(trial, target), self.settings.limits(trial.timeout)
        given, _ = with_parameters(compiled.trial, self.backends.of(target))
        module = (located and given.located) or given.module
        phases = {each.phase for each in patterns_for(trial, target, self.backends.of(target))} - {EXPORTED}
        try:
            with stage(f"compiling for {target.name}"):
                artifact = trial.artifact or self._builder.artifact(module, compiled.target, limits, phases, stopwatch)
        except StageError as error:
            raise StageError.of(replace(error.outcome, rewrites=compiled.rewrites)) from None
        return self._built(compiled, artifact)

    def judge(
        self, trial: Trial, target: Target, stopwatch: Stopwatch | None = None, built: Built | None = None
    ) -> Outcome:
        """With a stopwatch, nothing is reused or shared, and calls that are right are timed.

        `built` is what `build` gave for this trial and target. With it, that very artifact is judged.
        """
        if obstacle := self._obstacle(trial, target):
            return against_refusal(obstacle, trial.refusal, target)
        execution = Execution(self, trial, target)
        outcome = execution.alone(built) if built else self._build_and_run(execution, trial, target, stopwatch)
        outcome = with_patterns_checked(outcome, trial, patterns_for(trial, target, self.backends.of(target)))
        outcome = execution.timed(outcome, stopwatch) if stopwatch else outcome
        outcome = with_caveat(outcome, trial.caveat)
        return against_refusal(outcome, trial.refusal, target)

    def _obstacle(self, trial: Trial, target: Target) -> Outcome | None:
        """Why nothing can be built: the export failed, the CPU is not known, or the user's binary does not fit."""
        if not trial.module and trial.obstacle:
            return trial.obstacle
        if problem := target.unknown_cpu:
            return Outcome(Verdict.SKIPPED, Stage.COMPILE, problem)
        if not (trial.artifact and trial.artifact.origin):
            return None
        reason: str | None = f"{target.device_name} runs no binary that was built elsewhere"
        if isinstance(backend := self.backends.of(target), RunsBinaries):
            reason = backend.misfit(trial.artifact, target)
        if reason:
            message = f"{trial.artifact.origin} does not fit the device: {reason}. Name its device in devices="
            return Outcome(Verdict.ERROR if target.present else Verdict.SKIPPED, Stage.EXPORT, message)
        return None

    def _build_and_run(
        self, execution: Execution, trial: Trial, target: Target, stopwatch: Stopwatch | None
    ) -> Outcome:
        """In its batch first, if it has one. What goes wrong there is built alone, and tried again."""
        if not stopwatch and (share := self._share(trial, target)) and (outcome := execution.in_a_batch(share)):
            return outcome
        try:
            built = self.build(trial, target, stopwatch)
        except StageError as error:
            return error.outcome
        return execution.alone(built)

    def _share(self, trial: Trial, target: Target) -> Built | None:
        compiled = self._for_a_batch(trial, target)
        if compiled and (artifact := self._batches.share(compiled.trial, compiled.target)):
            return self._built(compiled, artifact)
        return None

    def _for_a_batch(self, trial: Trial, target: Target) -> Compiled | None:
        with suppress(StageError):  # a rewrite failed, which `build` reports
            return as_compiled(trial, target) if self._batches.serves(target) else None
        return None

    def _built(self, compiled: Compiled, artifact: Artifact) -> Built:
        target, rewrites, limits = compiled.target, compiled.rewrites, self.settings.limits(compiled.trial.timeout)
        given, read = with_parameters(compiled.trial, self.backends.of(target))
        return Built(
            artifact, given.module, given.located, rewrites, target, limits, self.backends, given.weights, read
        )

    def judge_all(self, trials: Sequence[Trial], target: Target) -> Iterator[Outcome]:
        """In order. Those that can share a compile do, and are compiled while the first ones run."""
        groups: dict[tuple[Target, float | None], list[Trial]] = defaultdict(list)
        for compiled in filter(None, (self._for_a_batch(trial, target) for trial in trials)):
            groups[compiled.target, compiled.trial.timeout].append(compiled.trial)
        for (its_target, timeout), group in groups.items():
            self._batches.submit(group, its_target, timeout)
        return (self.judge(trial, target) for trial in trials)

    def judge_subject(self, subject: Subject, target: Target, upcoming: Iterable[Subject] = ()) -> Outcome:
        """`upcoming` are subjects that will be judged on this target soon, and so may share its compile."""
        if self._current not in (None, subject):
            self.trials.forget(self._current)
        self._current = subject
        if not subject.is_for(target):
            return Outcome(Verdict.SKIPPED, Stage.EXPORT, f"the case is only for {', '.join(subject.devices or ())}")
        if self._batches.serves(target):
            self._planner.advance(subject, target, upcoming)
        trial = self.trial(subject, target)
        return self.with_all_checks(subject, trial, target, self.judge(trial, target))

    def with_all_checks(self, subject: Subject, trial: Trial, target: Target, outcome: Outcome) -> Outcome:
        """The outcome of a subject's trial, with what only the subject can add: a second export, and the pieces."""
        if outcome.actual and (impurity := self.trials.impurity(subject)):
            return replace(impurity, log=outcome.message)
        return self.with_pieces(trial, target, outcome) if self.settings.piecewise or subject.piecewise else outcome

    def with_pieces(self, trial: Trial, target: Target, whole: Outcome) -> Outcome:
        """The outcome of the whole program, with what checking it piece by piece adds."""
        from harness.run.piecewise import with_pieces  # imports JAX

        with stage("checking piece by piece"):
            return with_pieces(lambda pieces: self.judge_all(pieces, target), self.oracle, trial, whole)

    def outputs(self, trial: Trial, target: Target) -> Arrays:
        """What the trial's only call gives on the target. Nothing is judged. Raises StageError."""
        if trial.obstacle:
            raise StageError.of(trial.obstacle)
        built, (call,) = self.build(trial, target), trial.calls
        with turn_on(target):
            return built.load(built.parameters(call.inputs)).call(
                call.function, built.arguments(call.inputs), built.limits
            )

    def profile(self, trial: Trial, target: Target) -> Profile:
        """What the compiler says about its work on what `build` would give it. Raises StageError."""
        backend, compiled = self.backends.of(target), as_compiled(trial, target)
        if not isinstance(backend, Profiles):
            return Profile()
        module = with_parameters(compiled.trial, backend)[0].module
        return backend.profile(module, compiled.target, self.settings.limits(trial.timeout))

    def trial(self, subject: Subject, target: Target, with_calls: bool = False) -> Trial:
        """It has calls if the device is present, or they are asked for."""
        return self.trials.for_target(subject, target, with_calls or target.present)

    def forget(self, subjects: Iterable[Subject]) -> None:
        """Frees subjects whose turn has passed, even if they were only upcoming, or were exported and not judged."""
        self._planner.forget()
        for subject in subjects:
            self.trials.forget(subject)

    def probe(self, target: Target) -> Target:
        return self.backends.of(target).probe(target)

    def _exported_ahead(self, subject: Subject, target: Target) -> Trial | None:
        try:
            compiled = as_compiled(self.trials.of(subject, target.config.export, with_calls=False), target)
            return compiled.trial if compiled.target.config.flags == target.config.flags else None
        except KeyboardInterrupt:
            raise
        except BaseException:  # even a call of pytest.skip: it is reported when that subject's turn comes
            return None

    def close(self) -> None:
        self._batches.close()
        self._planner.forget()
        self.backends.close()
        self.oracle.reference.close()
        self._python.close()
        self._cache.trim()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
