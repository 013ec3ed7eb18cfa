"""Does everything to a case that needs JAX or the compiler, and puts the rest into a bundle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import harness
from harness.core.errors import StageError
from harness.core.machine import cpu_features
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.core.trial import Subject, Trial
from harness.oracle.known_issues import Rule, with_rules
from harness.run.engine import Engine
from harness.run.reproducer import failure_of, origin_of, reproducer_files
from harness.store.bundles import BundleWriter
from harness.store.trials import store_call

_PACKAGE = Path(harness.__file__).parent
_CARRIED = ("core", "oracle", "backends", "store", "run", "tools", "cli")


class Bundler:
    def __init__(self, writer: BundleWriter, engine: Engine) -> None:
        self._writer, self._engine = writer, engine
        self._entries: list[dict[str, Any]] = []
        self._targets: dict[str, Target] = {}
        self.runnable = 0

    def add_result(self, result: Result, target: Target, **more: Any) -> Result:
        """One that is settled here: a replay only copies it."""
        self._targets[target.name] = target
        self._entries.append({"result": result.to_json(), **more})
        return result

    def add(
        self, subject: Subject, target: Target, rules: Sequence[Rule], result_of: Callable[[Outcome], Result]
    ) -> Result:
        """Returns the result so far, which is `compiled` for a case that is left for the replay to run."""
        engine, elsewhere = self._engine, replace(target, absence="it is bundled for another machine")
        outcome = engine.judge(subject, elsewhere)
        node_id = result_of(outcome).id
        if outcome.verdict is Verdict.COMPILED:
            try:
                if reason := self._why_not_portable(subject):
                    outcome = replace(outcome, message=f"compiled, not run: {reason}")
                else:
                    run = self._store(engine.trial(subject), target, subject.source())
                    run["origin"] = origin_of(engine, node_id, subject.case, target, subject.timeout).to_json()
                    self.runnable += 1
                    return self.add_result(result_of(outcome), target, run=run, rules=[asdict(rule) for rule in rules])
            except StageError as error:
                outcome = error.outcome
        result = with_rules(result_of(outcome), rules)
        if not outcome.verdict.is_failure:
            return self.add_result(result, target)
        files = reproducer_files(failure_of(engine, node_id, subject, elsewhere, outcome))
        return self.add_result(
            result, target, files={name: self._writer.store(name, data) for name, data in files.items()}
        )

    def _why_not_portable(self, subject: Subject) -> str | None:
        """Raises StageError if the reference fails."""
        try:
            calls = self._engine.trial(subject).calls()
        except StageError as error:
            if subject.refusal and error.outcome.stage is Stage.RUN:
                return "its inputs are refused before they reach a device"
            raise
        if subject.refusal:
            return "a bundle cannot judge raises="
        if any(call.canonical for call in calls):
            return "its outputs are not unique, and a bundle cannot carry the code that compares them"
        return None if calls else "there are no expected values to check a run against"

    def _store(self, trial: Trial, target: Target, source: str) -> dict[str, Any]:
        store = self._writer.store
        artifact = self._engine.builder.build(trial.module, target, self._engine.settings.limits(trial.timeout))
        doubt = trial.doubt()
        texts = {"module": trial.module, "located": trial.located() if trial.located else "", "source": source}
        return {
            "artifact": store("module.vmfb", artifact.binary),
            **{name: store(f"{name}.txt", text.encode(errors="replace")) for name, text in texts.items()},
            "calls": [store_call(store, "call", call) for call in trial.calls()],
            "stateful": trial.stateful,
            "needs_elements": trial.needs_elements,
            "tolerance": trial.tolerance,
            "doubt": doubt and [doubt.verdict, doubt.stage, doubt.message],
        }

    def finish(self, facts: Mapping[str, Any]) -> None:
        """`facts` are those of a run on this machine."""
        self._writer.add("__main__.py", (Path(__file__).with_name("replayer_main.py")).read_bytes())
        for file in [
            _PACKAGE / "__init__.py",
            *(f for name in _CARRIED for f in sorted((_PACKAGE / name).rglob("*.py"))),
        ]:
            self._writer.add(file.relative_to(_PACKAGE.parent).as_posix(), file.read_bytes())
        targets = [
            {**target.to_json(), "cpu_features": cpu_features() if self._is_for_this_cpu(target) else []}
            for target in self._targets.values()
        ]
        self._writer.finish({"facts": facts, "targets": targets, "entries": self._entries})

    def _is_for_this_cpu(self, target: Target) -> bool:
        return any(flag.endswith("=host") for flag in self._engine.compiler.flags(target))
