"""A case's artifact=: a binary that is already built stands in for the compiled module."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.backends.iree.binaries import Declared, Signature, signature_of
from harness.core import dtypes
from harness.core.artifact import Artifact
from harness.core.calling import Calling
from harness.core.errors import UsageError
from harness.core.trial import Call
from harness.core.weights import WeightNames, renumbered, without_weights
from harness.ir.interface import Interface
from harness.ir.mlir import TensorType
from harness.sources.subject import Draft


def with_artifact(draft: Draft, path: Path, donated: tuple[int, ...]) -> Draft:
    """Raises UsageError unless the binary takes and gives what the function does."""
    try:
        binary = path.read_bytes()
        signature = signature_of(binary)
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot use the artifact {path}: {getattr(error, 'strerror', None) or error}") from None
    trial = replace(draft.trial, artifact=Artifact(binary, origin=path.name), caveat=None)
    misfit = _misfit(signature, Interface(trial.module), trial.weights)
    if misfit is None:

        def calls() -> list[Call]:
            return [replace(call, function=signature.function, donated=donated) for call in draft.calls()]

        def calling(_: object) -> Calling:
            assert draft.calling
            return Calling({signature.function: draft.calling(None).functions["main"]})

        return Draft(trial, calls, calling=calling)
    # A plain jax.export leaves out the arguments that are not used.
    if draft.plain and signature.function == "main":
        plain = draft.plain()
        weights = trial.weights if plain.kept is None else renumbered(trial.weights, plain.kept)
        if not _misfit(signature, Interface(plain.module), weights):
            return replace(draft, trial=trial, is_always_plain=True)
    raise UsageError(
        f"the signature of {path.name} does not fit the function: {misfit}. Build it again, or fix the case"
    )


def _misfit(signature: Signature, interface: Interface, weights: WeightNames) -> str | None:
    return _difference("argument", signature.inputs, without_weights(interface.inputs, weights)) or _difference(
        "result", signature.outputs, interface.outputs
    )


def _difference(noun: str, built: Sequence[Declared], wanted: Sequence[TensorType]) -> str | None:
    if len(built) != len(wanted):
        return f"it has {len(built)} {noun}(s), and the function has {len(wanted)}"
    for position, ((element, shape), ours) in enumerate(zip(built, wanted, strict=True)):
        theirs = TensorType(dtypes.from_mlir_name(element), shape)
        if theirs.dtype != ours.dtype or not theirs.admits(ours.shape):
            return f"its {noun} {position} is {theirs}, and the function's is {ours}"
    return None
