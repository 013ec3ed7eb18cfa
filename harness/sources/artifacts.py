"""A case's artifact=: a binary that is already built stands in for the compiled module."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import iree.runtime as rt
from jax.extend.mlir import ir

from harness.backends.iree.binaries import Declared, Signature, signature_of, signatures_of
from harness.core import dtypes
from harness.core.artifact import Artifact
from harness.core.calling import Calling
from harness.core.errors import UsageError
from harness.core.trial import Call, Trial
from harness.core.weights import WeightNames, renumbered, without_weights
from harness.ir import mlir
from harness.ir.edits import public_functions
from harness.ir.interface import Interface
from harness.ir.mlir import TensorType
from harness.sources.subject import Draft

Described = TypeVar("Described")


def with_artifact(draft: Draft, path: Path, donated: tuple[int, ...]) -> Draft:
    """Raises UsageError unless the binary takes and gives what the function does."""
    binary, signature = _read(path, signature_of)
    trial = replace(_standing_for(draft.trial, binary, path), caveat=None)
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


def program_artifact(trial: Trial, path: Path, methods: Collection[str]) -> tuple[Trial, set[str]]:
    """The trial with that binary, and the module's functions that it has too. Every method must be among them."""
    (binary, signatures), present = _read(path, signatures_of), set()
    for name in public_functions(trial.module):
        misfit: str | None = f"it is not there. The binary has {', '.join(signatures) or 'no function'}"
        if name in signatures:
            misfit = _misfit(signatures[name], Interface(trial.module, name), trial.weights)
        if misfit and name in methods:
            raise UsageError(f"{path.name} does not fit the method {name}: {misfit}. Build it again, or fix the class")
        present |= set() if misfit else {name}
    return _standing_for(trial, binary, path), present


def _standing_for(trial: Trial, binary: bytes, path: Path) -> Trial:
    """The module takes the binary's name, by which a run.sh imports its functions."""
    with mlir.parsed(trial.module) as module:
        name = rt.VmModule.copy_buffer(rt.VmInstance(), binary).name
        module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
        return replace(trial, module=mlir.to_text(module), artifact=Artifact(binary, origin=path.name))


def _read(path: Path, describe: Callable[[bytes], Described]) -> tuple[bytes, Described]:
    try:
        return (binary := path.read_bytes()), describe(binary)
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot use the artifact {path}: {getattr(error, 'strerror', None) or error}") from None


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
