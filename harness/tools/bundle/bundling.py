"""Does everything to a case that needs JAX or the compiler, and puts the rest into a bundle."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import harness
from harness.core.cpu_flags import names_the_host
from harness.core.errors import StageError, UsageError
from harness.core.machine import cpu_features
from harness.core.outcome import Finding, Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.core.trial import Trial
from harness.run.checks import added_checks
from harness.run.listing import Listing
from harness.run.reproducer import conditions_of, failure_of, reproducer_files, with_rewrites
from harness.run.setup import Setup
from harness.run.stray_writes import stray_findings
from harness.run.workarounds import ready_to_store
from harness.sources.subject import Subject
from harness.store.bundles import BundleWriter
from harness.store.failures import store_conditions
from harness.store.trials import store_trial

_PACKAGE = Path(harness.__file__).parent
_LEFT_BEHIND = ("api", "cases", "plugin", "report")
_CHECKED_WHOLE = "a bundle checks it only as a whole, not piece by piece"
_OTHERS_CHECKS = "a check from another package runs in a replay only if it is installed there too"


class Bundler:
    def __init__(self, writer: BundleWriter, setup: Setup) -> None:
        self._writer, self._setup, self._engine = writer, setup, setup.engine
        self._entries: list[dict[str, Any]] = []
        self._targets: dict[str, Target] = {}
        self.runnable = 0
        for target in (each for each in setup.targets if each.device.control):
            raise UsageError(
                f"{target.device_name} needs more than IREE's runtime on the bundle's host; choose an IREE device"
            )
        for problem in filter(None, (each.unknown_cpu for each in setup.targets)):
            raise UsageError(problem)

    def add_result(self, result: Result, target: Target, **more: Any) -> Result:
        """One that is settled here: a replay only copies it."""
        self._targets[target.name] = target
        self._entries.append({"result": result.to_json(), **more})
        return result

    def add(self, listing: Listing) -> Result:
        """Returns the result so far, which is `compiled` for a case that is left for the replay to judge."""
        engine, subject = self._engine, listing.subject
        elsewhere = replace(listing.target, absence="it is bundled for another machine")
        outcome = self._compiled(subject, elsewhere)
        try:
            if portable := self._portable(listing, outcome):
                return self._add_to_run(listing, *portable)
        except StageError as error:
            outcome = error.outcome
        result = listing.rules(self._setup).applied(listing.result_of(outcome))
        if not outcome.verdict.is_failure:
            return self.add_result(result, listing.target)
        files = reproducer_files(engine, failure_of(engine, listing.id, subject, elsewhere, outcome))
        stored = {name: self._writer.store(name, data) for name, data in files.items()}
        return self.add_result(result, listing.target, files=stored)

    def _compiled(self, subject: Subject, elsewhere: Target) -> Outcome:
        """Whether a refusal is the one expected is left to the replay."""
        if subject.refusal and subject.is_for(elsewhere):
            return self._engine.judge(replace(self._engine.trial(subject, elsewhere), refusal=None), elsewhere)
        return self._engine.judge_subject(subject, elsewhere)

    def _portable(self, listing: Listing, compiled: Outcome) -> tuple[Trial, list[Finding]] | None:
        """What is left to judge, with nothing open, and what is found. Raises StageError if the reference fails."""
        engine, subject, refusal = self._engine, listing.subject, listing.subject.refusal
        if refusal and refusal.is_met_by(compiled):
            return Trial("", refusal=refusal, obstacle=compiled), []
        if compiled.verdict is not Verdict.COMPILED:
            return None
        trial = engine.trial(subject, listing.target, with_calls=True)
        if trial.obstacle and not (refusal and refusal.is_met_by(trial.obstacle)):
            raise StageError.of(trial.obstacle)
        # Looking for a write outside a buffer takes XLA and the compiler, which the other machine lacks.
        strays = [
            replace(finding, at=call.label)
            for call in trial.calls
            for finding in stray_findings(engine, trial, call, listing.target)
        ]
        caveats = filter(None, [trial.caveat, subject.piecewise and _CHECKED_WHOLE, added_checks() and _OTHERS_CHECKS])
        trial = replace(trial, patterns=(), artifact=compiled.artifact, doubt=engine.trials.impurity(subject))
        return engine.oracle.settled(replace(trial, caveat=". ".join(map(str, caveats)) or None), trial.calls), strays

    def _add_to_run(self, listing: Listing, trial: Trial, strays: list[Finding]) -> Result:
        subject, target, store = listing.subject, listing.target, self._writer.store
        conditions = conditions_of(self._engine, listing.id, subject.case, target, trial)
        trial, conditions = with_rewrites(self._engine, trial, conditions)
        run = {
            **store_trial(store, ready_to_store(trial, self._engine.backends.of(target))),
            "source": store("source.txt", subject.source().encode(errors="replace")),
            "strays": list(map(asdict, strays)),
            "origin": store_conditions(conditions),
        }
        self.runnable += 1
        result = listing.result_of(Outcome(Verdict.COMPILED, Stage.COMPILE, "compiled for a bundle"))
        return self.add_result(result, target, run=run, **listing.rules(self._setup).to_json())

    def finish(self, facts: Mapping[str, Any]) -> None:
        """`facts` are those of a run on this machine."""
        self._writer.add("__main__.py", Path(__file__).with_name("replayer_main.py").read_bytes())
        for file in sorted(_PACKAGE.rglob("*.py")):
            if file.relative_to(_PACKAGE).parts[0] not in _LEFT_BEHIND:
                self._writer.add(file.relative_to(_PACKAGE.parent).as_posix(), file.read_bytes())
        flags = {target: self._engine.backends.flags(target) for target in self._targets.values()}
        for_this_cpu = {target.device_name for target in flags if names_the_host(flags[target])}
        devices = [
            {**target.to_json(), "cpu_features": cpu_features() if name in for_this_cpu else []}
            for name, target in {each.device_name: each for each in flags}.items()
        ]
        self._writer.finish({"facts": facts, "targets": devices, "entries": self._entries})
