"""Finds the ops that IREE carries out in their operand's buffer, and keeps the compiler from joining values."""

from dataclasses import dataclass
from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import _edit
from harness.ir.rewrites._linalg import dynamic_sizes, with_sizes
from harness.ir.rewrites._tensor import Tensor, boolean

MARKS = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
GUARDS = ("overlapping-update", "overwritten-argument", "shared-destination")  # for a rewrite that emits such an op

BARRIERS = ("stablehlo.optimization_barrier", "util.optimization_barrier")
READ_ONLY_A_SIZE = ("stablehlo.get_dimension_size", "tensor.dim")
_FENCE, _COPY = "harness.fence", "harness.copy"

# Ops whose result may be their first operand's buffer, once the compiler has simplified them.
VIEWS = {
    *("stablehlo.reshape", "stablehlo.dynamic_reshape", "flow.tensor.reshape", "flow.tensor.tie_shape"),
    *("stablehlo.transpose", "stablehlo.convert", "stablehlo.bitcast_convert"),
    *("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim"),
}
# The same if they keep the type, and so may take the whole.
SLICES = {"stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.real_dynamic_slice", "tensor.extract_slice"}


@dataclass(frozen=True)
class Write:
    """An op, and the positions of its operands."""

    operation: Any
    destinations: range
    sources: range  # the updates, and a scatter's indices


def as_write(operation: Any) -> Write | None:
    match operation.name:
        case "stablehlo.scatter":
            count = len(operation.results)
            return Write(operation, range(count), range(count, len(operation.operands)))
        case "stablehlo.dynamic_update_slice":
            return Write(operation, range(1), range(1, 2))
        case "tensor.insert_slice":
            return Write(operation, range(1, 2), range(1))
    return None


def writes(module: Any) -> list[Write]:
    return [write for each in _edit.find(module, (*MARKS, "tensor.insert_slice")) if (write := as_write(each))]


def readers(value: Any) -> list[Any]:
    """The ops that read its elements, once for each operand that it is."""
    return [user for use in value.uses if (user := use.owner.operation).name not in READ_ONLY_A_SIZE]


def copied(tensor: Tensor, apart: bool = False) -> Tensor:
    """A copy that the compiler cannot remove, although it may fuse it with other ops.

    It takes two copies of one tensor for one, unless they are `apart`, which needs a barrier of IREE's own dialect.
    """
    truth = hidden_truth(True, apart)
    return _selected(tensor.signless(), truth, if_true=True).convert(tensor.element)


def fenced(tensor: Tensor) -> Tensor:
    """A copy in a buffer of its own, which is complete before anything reads it.

    A barrier alone may hand on its operand's buffer, even if that is overwritten afterwards.
    """
    # The other way round than in `copied`, so that the compiler cannot take the two for one.
    return behind_a_fence(_selected(tensor.signless(), hidden_truth(False), if_true=False)).convert(tensor.element)


def behind_a_fence(copy: Tensor) -> Tensor:
    """For a signless copy that nothing else reads."""
    name = BARRIERS[0] if copy.is_static else BARRIERS[1]
    barrier = ir.Operation.create(name, [copy.value.type], [copy.value], {_FENCE: ir.UnitAttr.get()})
    return with_sizes(Tensor(barrier.result), dynamic_sizes(copy))


def hidden(tensor: Tensor) -> Tensor:
    """Behind IREE's own barrier, which stays even if nothing reads it, and which it never takes for another."""
    plain = tensor.signless()
    barrier = ir.Operation.create(BARRIERS[1], [plain.value.type], [plain.value])
    return with_sizes(Tensor(barrier.result), dynamic_sizes(plain)).convert(tensor.element)


def hold(result: Any) -> None:
    """Puts that barrier between a result and its readers."""
    mlir.interpose(result, lambda value: hidden(Tensor(value)).value)


def is_a_copy(operation: Any) -> bool:
    return _COPY in operation.attributes


def is_a_fence(operation: Any) -> bool:
    """Whether its result has a buffer of its own."""
    return operation.name in BARRIERS and _FENCE in operation.attributes


def is_fenced(value: Any) -> bool:
    """Whether it comes from `fenced`, and has only one reader."""
    source = mlir.defining_op(value)
    if source is None or len(readers(value)) > 1:
        return False
    if source.name in ("stablehlo.convert", "flow.tensor.tie_shape"):
        return is_fenced(source.operands[0])
    return is_a_fence(source)


def hidden_truth(truth: bool, apart: bool = False) -> Tensor:
    """A boolean that the compiler may not look at."""
    value = boolean(truth).value
    return Tensor(ir.Operation.create(BARRIERS[apart], [value.type], [value], {_FENCE: ir.UnitAttr.get()}).result)


def _selected(tensor: Tensor, truth: Tensor, if_true: bool) -> Tensor:
    """A `select` that takes the tensor, on a hidden condition."""
    # The select would vanish if its choices could be equal. If copies shared a choice, O2 would move them together.
    other = ~tensor if isinstance(tensor.element, ir.IntegerType) else -tensor
    copy = tensor.lift(truth).where(*((tensor, other) if if_true else (other, tensor)))
    mlir.defining_op(copy.value).attributes[_COPY] = ir.UnitAttr.get()
    return copy
