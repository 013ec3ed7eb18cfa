"""Decides what goes into a failure's folder."""

import contextlib
from dataclasses import replace
from pathlib import Path

from harness.backends.base import WritesScripts
from harness.core.errors import StageError, UsageError
from harness.core.failure import Conditions, Failure
from harness.core.large_constants import is_constant
from harness.core.outcome import Kind, Outcome, Stage
from harness.core.size_limits import is_large
from harness.core.target import Target
from harness.core.trial import Trial
from harness.ir_patterns.matching import check_file
from harness.run.engine import Engine
from harness.run.workarounds import as_compiled, ready_to_store
from harness.sources.subject import Subject
from harness.store.failures import failure_files
from harness.store.provenance import versions


def conditions_of(engine: Engine, node_id: str, case: str, target: Target, trial: Trial) -> Conditions:
    limits, flags = engine.settings.limits(trial.timeout), engine.backends.flags(target, trial.module)
    ran_with = versions(engine.backends.compiler_version(target))
    return Conditions(node_id, case, target, flags, limits.seconds, limits.memory, ran_with)


def failure_of(engine: Engine, node_id: str, subject: Subject, target: Target, outcome: Outcome) -> Failure:
    trial, found = outcome.wrong_piece or (engine.trial(subject, target), outcome)
    conditions = conditions_of(engine, node_id, subject.case, target, trial)
    return Failure(conditions, replace(found, pieces=outcome.pieces), trial, subject.source())


def reproducer_files(engine: Engine, failure: Failure, known: bool = False) -> dict[str, bytes]:
    """Every file of the folder, by name. A known failure that needs no values to show does not pay for any."""
    inputs = [each for call in failure.trial.calls[:1] for each in enumerate(call.inputs)]
    shapes = [each.shape for i, each in inputs if not is_constant(failure.trial.weights.get(i, ""))] or failure.shapes
    failure = replace(failure, trial=_part_to_keep(engine, failure, known), shapes=shapes)
    if failure.outcome.rewrites or failure.trial.flags:
        trial, conditions = with_rewrites(engine, failure.trial, failure.conditions)
        failure = replace(failure, trial=trial, conditions=conditions)
    backend = engine.backends.of(failure.conditions.target)
    failure = replace(failure, trial=ready_to_store(failure.trial, backend))
    manifest, files = failure_files(failure)
    if failure.outcome.stage is Stage.IR:
        patterns = tuple(replace(each, text=check_file(each.text)) for each in failure.trial.patterns)
        failure = replace(failure, trial=replace(failure.trial, patterns=patterns))
    # The backend's tools cannot repeat another package's check, so a script would say that the failure is gone.
    if not isinstance(backend, WritesScripts) or failure.outcome.kind is Kind.CHECK:
        return files
    script = backend.script(failure, manifest["calls"])
    return files | {name: text.encode() for name, text in script.items()}


def with_rewrites(engine: Engine, settled: Trial, conditions: Conditions) -> tuple[Trial, Conditions]:
    """What is stored is what the compiler got."""
    compiled = as_compiled(settled, conditions.target)
    flags = engine.backends.flags(compiled.target, compiled.trial.module)
    return compiled.trial, replace(conditions, target=compiled.target, flags=flags)


def _part_to_keep(engine: Engine, failure: Failure, known: bool) -> Trial:
    trial, outcome = failure.trial, failure.outcome
    if outcome.call is not None:
        calls = trial.calls[0 if trial.stateful else outcome.call : outcome.call + 1]
        # Results that were right within the floor need no more, to show what became of the argument.
        measure = outcome.kind is not Kind.OVERWRITTEN or any(map(engine.oracle.was_measured, calls))
        settled = engine.oracle.settled(trial, calls, measure)
        # An output that may take several values was still found wrong, so the script must look at it.
        *earlier, last = settled.calls
        wrong = {finding.output for finding in outcome.findings}
        still_open = {i: reason for i, reason in last.open.items() if last.paths[i] not in wrong}
        return replace(settled, calls=(*earlier, replace(last, open=still_open)))
    if outcome.stage in (Stage.COMPILE, Stage.IR) and not (known or is_large(trial)):
        # The call was never made: measuring its allowances would cost more than the failure did.
        with contextlib.suppress(StageError):
            return engine.oracle.settled(trial, trial.calls[:1], measure=False)
    return engine.oracle.settled(trial, ())


def target_here(engine: Engine, stored: Target, needs_device: bool) -> Target:
    """A failure's target on this machine, with the flags that it had then."""
    from harness.store.project import read_project  # a bundle's host lacks what that imports

    if not needs_device:
        return replace(stored, absence="only the compile failed")
    if row := read_project(Path.cwd()).devices.get(stored.device.name):  # a folder names no command to be run
        way = {name: getattr(row, name) for name in ("runner", "python", "architecture", "emulated")}
        stored = replace(stored, device=replace(stored.device, **way))
    target = engine.probe(stored)
    if not target.present:
        raise UsageError(f"this failure needs {target.device_name}, which is absent here: {target.absence}")
    return target
