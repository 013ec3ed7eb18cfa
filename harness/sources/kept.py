"""Turns a failure that was kept into a subject."""

from dataclasses import replace

from harness.core.failure import Failure
from harness.core.inputs import input_sets
from harness.core.kept import Kept
from harness.core.outcome import Kind, Stage
from harness.core.spec import Spec
from harness.core.trial import Call, Form, result_paths
from harness.ir.interface import Interface
from harness.ir.plain_stablehlo import at_static_sizes
from harness.sources.cases import source_of
from harness.sources.guard import user_code
from harness.sources.subject import Context, Draft, Subject

_OPEN_SIZE = 5


def kept_subjects(name: str, kept: Kept) -> list[Subject]:
    options = kept.options
    return [
        Subject(
            name,
            lambda context: draft_of(kept.read(), context),
            devices=options.devices,
            timeout=options.timeout,
            marks=options.marks,
            named_devices=options.named_devices,
            source=lambda: source_of(options.function),
        )
    ]


def draft_of(failure: Failure, context: Context) -> Draft:
    def calls() -> list[Call]:
        with user_code(Stage.REFERENCE, context.timeout):
            return _calls(failure, context.seed)

    # Nobody can give better inputs in place of those that are drawn here.
    refuses_nan = failure.trial.refuses_nan and bool(failure.trial.calls)
    return Draft(replace(failure.trial, calls=(), artifact=None, refuses_nan=refuses_nan), calls)


def _calls(failure: Failure, seed: int) -> list[Call]:
    """Where the failure came before any tolerance was measured, that is done now, from the module itself."""
    trial, outcome = failure.trial, failure.outcome
    was_measured = outcome.stage not in (Stage.COMPILE, Stage.IR) and outcome.kind is not Kind.OVERWRITTEN
    if was_measured or trial.stateful:
        return list(trial.calls) if outcome.stage not in (Stage.COMPILE, Stage.IR) else []
    calls = trial.calls or [_drawn(failure, seed)]
    return [
        replace(
            call,
            allowed=None,
            overall=None,
            scale=None,
            is_extra=False,
            reference=at_static_sizes(trial.module, call.function, [each.shape for each in call.inputs]),
        )
        if call.form is not Form.UNKNOWN
        else call
        for call in calls
    ]


def _drawn(failure: Failure, seed: int) -> Call:
    """A known failure to compile, or that of a large model, has no values stored."""
    interface = Interface(failure.trial.module)
    shapes = failure.shapes or [
        tuple(_OPEN_SIZE if size is None else size for size in each.shape) for each in interface.inputs
    ]
    specs = [Spec(each.dtype, tuple(shape)) for each, shape in zip(interface.inputs, shapes, strict=True)]
    return Call(tuple(input_sets(specs, {}, seed)[0]), result_paths(len(interface.outputs)))
