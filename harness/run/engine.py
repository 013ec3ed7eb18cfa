"""The one engine: takes a subject through export, compile, run and check on one device."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Self

from harness.backends.cache import Cache
from harness.backends.iree.compiler import Artifact, Compiler
from harness.backends.iree.devices import probe
from harness.backends.runtime import Runtime
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Device, Target
from harness.core.trial import Refusal, Subject, Trial
from harness.oracle import ir_patterns
from harness.oracle.reference import Reference
from harness.run.batches import LARGEST_SUBMITTED_MODULE, Batches
from harness.run.builder import Builder
from harness.run.execution import execute, execute_and_confirm
from harness.run.planning import Planner
from harness.run.settings import Settings
from harness.sources.guard import user_code


class Engine:
    """Owns the child processes; close it, or use it in a with statement."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache = Cache(settings.cache)
        self.compiler = Compiler(settings.compiler, settings.flags)
        self.builder = Builder(self.compiler, self.cache)
        self.batches = Batches(self.builder, settings.jobs)
        self.runtime = Runtime()
        self.reference = Reference(settings, self.cache)
        self._trials: OrderedDict[int, tuple[Subject, Trial | StageError]] = OrderedDict()
        self._current: Subject | None = None
        self._planner = Planner(settings.jobs, self._module_to_batch, self._submit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.batches.close()
        self._planner.forget()
        self.runtime.close()
        self.reference.worker.close()
        self.cache.trim()

    def target(self, device: Device, index: int | None = None) -> Target:
        return probe(device, index, self.runtime, self.compiler)

    def trial(self, subject: Subject) -> Trial:
        """Exports the subject, once for all devices. Raises StageError."""
        if id(subject) not in self._trials:
            prepared: Trial | StageError
            try:
                with user_code(Stage.EXPORT, subject.timeout or self.settings.timeout):
                    prepared = subject.prepare(self)
            except StageError as error:
                prepared = error
            self._trials[id(subject)] = subject, prepared
            if len(self._trials) > 2 * self._planner.reach:
                self._trials.popitem(last=False)
        prepared = self._trials[id(subject)][1]
        if isinstance(prepared, StageError):
            raise prepared
        return prepared

    def judge(self, subject: Subject, target: Target, upcoming: Iterable[Subject] = ()) -> Outcome:
        """`upcoming` are subjects that will be judged on this device soon, and so may share its compile."""
        if subject is not self._current:
            self._trials.pop(id(self._current), None)
            self._current = subject
        if not subject.is_for(target):
            return Outcome(Verdict.SKIPPED, Stage.EXPORT, f"the case is only for {', '.join(subject.devices or ())}")
        try:
            if self.settings.batch:
                self._planner.advance(subject, target, upcoming)
            outcome = self._check(self.trial(subject), target)
        except StageError as error:
            if subject.refusal and _is_expected(subject.refusal, error):
                return _refused(error.outcome, target)
            outcome = error.outcome
        if subject.refusal and outcome.verdict is Verdict.PASS:
            return Outcome(Verdict.MISMATCH, Stage.NUMERICS, "raises= expects a refusal, and the program ran")
        return outcome

    def check(self, trial: Trial, target: Target) -> Outcome:
        try:
            return self._check(trial, target)
        except StageError as error:
            return error.outcome

    def _check(self, trial: Trial, target: Target) -> Outcome:
        share = self.batches.share(trial.module, target) if self._can_share(trial) else None
        if share and not target.present:
            return _compiled(target, Stage.COMPILE)
        if share:
            outcome = self.execute(trial, target, share.artifact, share.prefix)
            if outcome.verdict in (Verdict.PASS, Verdict.COMPILED):
                return outcome
        patterns = [each for each in trial.patterns if each.device in (None, target.name, target.device.name)]
        phases = {pattern.phase for pattern in patterns}
        limits = self.settings.limits(trial.timeout)
        # The export is checked first: a wrong one says more than the compile error that may follow from it.
        ir = {"stablehlo": trial.module}
        for pattern in sorted(patterns, key=lambda each: each.phase != "stablehlo"):
            if pattern.phase not in ir:
                ir.update(self.builder.build(trial.module, target, limits, phases - {"stablehlo"}).ir)
            if problem := ir_patterns.mismatch(pattern.text, ir[pattern.phase]):
                return Outcome(Verdict.MISMATCH, Stage.IR, f"{pattern.phase}: {problem}", ir[pattern.phase])
        artifact = self.builder.build(trial.module, target, limits, phases - {"stablehlo"})
        if not target.present:
            return _compiled(target, Stage.IR if patterns else Stage.COMPILE)
        return execute_and_confirm(self.runtime, trial, target, artifact.binary, limits)

    def _can_share(self, trial: Trial) -> bool:
        return (
            self.settings.batch
            and trial.batchable
            and not (trial.patterns or trial.stateful or trial.timeout or self.compiler.has_side_effects)
            and len(trial.module) <= LARGEST_SUBMITTED_MODULE
        )

    def _submit(self, modules: Sequence[str], target: Target) -> None:
        self.batches.submit(modules, target, self.settings.limits())

    def _module_to_batch(self, subject: Subject, target: Target) -> str | None:
        try:
            trial = self.trial(subject)
        except KeyboardInterrupt:
            raise
        except BaseException:  # even a call of pytest.skip: it is reported when that subject's turn comes
            return None
        is_wanted = self._can_share(trial) and not self.batches.is_planned(trial.module, target, self.settings.limits())
        return trial.module if is_wanted else None

    def execute(self, trial: Trial, target: Target, artifact: Artifact, prefix: str = "") -> Outcome:
        """Makes the trial's calls on the device and checks each. Raises StageError if the reference fails."""
        return execute(self.runtime, trial, target, artifact.binary, self.settings.limits(trial.timeout), prefix)


def _compiled(target: Target, stage: Stage) -> Outcome:
    return Outcome(Verdict.COMPILED, stage, f"compiled, not run: {target.name} is absent")


def _is_expected(refusal: Refusal, error: StageError) -> bool:
    """A crash, a hang or a failed reference is never a refusal."""
    if error.outcome.verdict is not Verdict.ERROR or error.outcome.stage is Stage.REFERENCE:
        return False
    causes = [error.__cause__, error.__cause__ and error.__cause__.__cause__]
    is_from_iree = error.__cause__ is None and StageError in refusal.kinds
    is_of_kind = not refusal.kinds or is_from_iree or any(isinstance(cause, refusal.kinds) for cause in causes)
    return is_of_kind and re.search(refusal.pattern, error.outcome.message) is not None


def _refused(refusal: Outcome, target: Target) -> Outcome:
    message = "refused as expected: " + refusal.message.partition("\n")[0]
    return Outcome(Verdict.PASS if target.present else Verdict.SKIPPED, refusal.stage, message)
