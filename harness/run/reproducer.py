"""Decides what goes into a failure's folder. A bundle's replayer carries this file, so its imports stay light."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.backends.iree.script import script_files
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Stage
from harness.core.target import Target
from harness.core.trial import Call, Subject
from harness.oracle.numerics import stated_allowance
from harness.store.failures import Failure, Origin, failure_files
from harness.store.provenance import versions

if TYPE_CHECKING:
    from harness.run.engine import Engine


def origin_of(engine: "Engine", node_id: str, case: str, target: Target, timeout: float | None) -> Origin:
    compiler, limits = engine.compiler, engine.settings.limits(timeout)
    return Origin(
        node_id,
        case,
        target,
        None if compiler.is_stock else str(compiler.path),
        compiler.flags(target),
        compiler.extra_flags,
        limits.seconds,
        limits.memory,
        versions(None if compiler.is_stock else compiler.version),
    )


def failure_of(engine: "Engine", node_id: str, subject: Subject, target: Target, outcome: Outcome) -> Failure:
    try:
        trial = engine.trial(subject)
    except StageError:
        trial = None
    origin = origin_of(engine, node_id, subject.case, target, subject.timeout)
    return Failure(origin, outcome, trial, subject.source())


def reproducer_files(failure: Failure, known: bool = False) -> dict[str, bytes]:
    """Every file of the folder, by name. A known failure that needs no values to show does not pay for any."""
    manifest, files = failure_files(failure, _calls_to_keep(failure, known))
    return files | {name: text.encode() for name, text in script_files(failure, manifest["calls"]).items()}


def _calls_to_keep(failure: Failure, known: bool) -> Sequence[Call]:
    trial, outcome = failure.trial, failure.outcome
    if trial and outcome.call is not None:
        return trial.calls()[0 if trial.stateful else outcome.call : outcome.call + 1]
    if trial and outcome.stage in (Stage.COMPILE, Stage.IR) and failure.origin.target.present and not known:
        with contextlib.suppress(StageError):
            return [_with_floor(call) for call in trial.calls()[:1]]
    return []


def _with_floor(call: Call) -> Call:
    """For a call that was never made: measuring its allowances would cost more than the failure did."""
    return replace(call, allowances=lambda: [stated_allowance(value) for value in call.expected])


def target_of(engine: "Engine", origin: Origin, needs_device: bool) -> Target:
    """The failure's device on this machine, with the flags that it had then."""
    if not needs_device:
        return origin.target
    target = engine.target(origin.target.device, origin.target.index)
    if not target.present:
        raise UsageError(f"this failure needs {target.name}, which is absent here: {target.absence}")
    return target
