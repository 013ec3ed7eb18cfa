"""Applies a config's rewrites to what is compiled. The reference always comes from the original program."""

import functools
import traceback
from dataclasses import dataclass, replace

from harness.backends.base import Backend, FillsInConstants, TakesWeights
from harness.core.config import Config
from harness.core.errors import StageError
from harness.core.large_constants import filled_in, is_constant
from harness.core.outcome import Stage, Verdict
from harness.core.target import Device, Target
from harness.core.trial import Trial
from harness.core.weights import WeightNames, renumbered, scope_and_key, without_weights
from harness.ir.rewrites import Rewritten, matching, rewritten


@dataclass(frozen=True)
class Compiled:
    """What the compiler is given."""

    trial: Trial
    target: Target
    rewrites: tuple[str, ...] = ()  # those that were used


def as_compiled(trial: Trial, target: Target) -> Compiled:
    """A control needs no workaround, so it gets none."""
    if trial.flags and not target.device.control:
        target = replace(target, config=Config(flags=trial.flags).then(target.config))
    is_built_by_the_user = trial.artifact and trial.artifact.origin
    if not (target.config.rewrites and trial.module) or target.device.control or is_built_by_the_user:
        return Compiled(trial, target)
    module, found = _rewritten(trial.located or trial.module, target.config.rewrites, target.device)
    config = replace(Config(flags=found.flags).then(target.config), rewrites=())
    if module:
        trial = replace(trial, module=module, located=found.text if trial.located else "")
    return Compiled(trial, replace(target, config=config), found.used)


def with_parameters(trial: Trial, backend: Backend) -> tuple[Trial, WeightNames]:
    """The trial's module as the compiler gets it, which has lost the arguments in `weights`, and those that it reads.

    It comes after the rewrites, so that they and every other tool see a pure function. The calls keep all their inputs.
    """
    if trial.weights and not isinstance(backend, TakesWeights):
        trial = replace(trial, weights=_constants_of(trial))
    if not (trial.weights and trial.module):
        return trial, {}
    if trial.artifact and trial.with_weights:  # of a bundle, whose host lacks JAX
        return replace(trial, module=trial.with_weights, located=""), trial.weights
    names = tuple(trial.weights.items())
    module, needed = _with_weights(trial.module, names, False)
    located = trial.located and _with_weights(trial.located, names, True)[0]
    if not isinstance(backend, FillsInConstants):
        module, located = filled_in(module), ""
    if trial.artifact and trial.artifact.origin:  # the user's own binary may read others, and then holds their names
        binary = trial.artifact.binary
        needed = {at: name for at, name in names if at in needed or scope_and_key(name)[1].encode() in binary}
    return replace(trial, module=module, located=located), needed


def _constants_of(trial: Trial) -> WeightNames:
    return {position: name for position, name in trial.weights.items() if is_constant(name)}


def _with_its_constants(trial: Trial) -> Trial:
    """For a settled trial: as if its large constants had never been taken out."""
    if not (names := _constants_of(trial)):
        return trial
    last = max([*trial.weights, *(len(call.inputs) - 1 for call in trial.calls)])
    others = without_weights(range(last + 1), names)
    calls = [
        replace(
            call,
            inputs=tuple(without_weights(call.inputs, names)),
            donated=tuple(new for new, old in enumerate(others) if old in (call.donated or ())),
        )
        for call in trial.calls
    ]
    module, located = (
        text and filled_in(_with_weights(text, tuple(names.items()), text is trial.located)[0])
        for text in (trial.module, trial.located)
    )
    return replace(trial, module=module, located=located, calls=tuple(calls), weights=renumbered(trial.weights, others))


def ready_to_store(trial: Trial, backend: Backend) -> Trial:
    """With the module that the compiler got, where that is not the trial's own."""
    trial = _with_its_constants(trial)
    given, _ = with_parameters(trial, backend)
    return replace(trial, with_weights=given.module if given.weights else "")


@functools.lru_cache(maxsize=16)
def _with_weights(text: str, names: tuple[tuple[int, str], ...], locations: bool) -> tuple[str, WeightNames]:
    from harness.ir.parameters import with_weights  # imports JAX

    return with_weights(text, dict(names), locations)


@functools.lru_cache(maxsize=256)
def _rewritten(text: str, patterns: tuple[str, ...], device: Device) -> tuple[str, Rewritten]:
    """The new module without locations, or nothing if it is unchanged."""
    from harness.ir.edits import without_locations  # imports JAX

    try:
        found = rewritten(text, matching(patterns), device)
    except Exception as error:
        message = f"the harness's rewrites failed, not the backend: {error!s:.400}"
        raise StageError(Verdict.ERROR, Stage.EXPORT, message, traceback.format_exc()) from None
    return ("", replace(found, text="")) if found.text is text else (without_locations(found.text), found)
