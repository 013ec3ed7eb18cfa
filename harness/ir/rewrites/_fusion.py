"""Tells which values IREE may compute in one kernel, and keeps two apart."""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import _edit
from harness.ir.rewrites._in_place import BARRIERS, readers
from harness.ir.rewrites._origins import Origins
from harness.ir.rewrites._tensor import Tensor, tensor_type

VIEW = "flow.tensor.reshape"

_SPREADING = ("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim", "stablehlo.dynamic_iota")
_ENDS_A_KERNEL = {*_edit.PRODUCTS, *BARRIERS}


def apart(tensor: Tensor) -> Tensor:
    """Behind a barrier, across which nothing is fused. A rewrite that calls this needs `barrier`."""
    return Tensor(stablehlo.OptimizationBarrierOp([tensor.value]).results[0])


def is_of_static_floats(value: Any) -> bool:
    return Tensor(value).is_static and 0 not in value.type.shape and isinstance(value.type.element_type, ir.FloatType)


def behind_a_view(value: Any) -> Any:
    """The same buffer, through an op of IREE's own that nothing is fused across.

    An `optimization_barrier` would do that too, but the host then waits for the device at each one.
    """
    shape = value.type.shape
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, 0])}
    view = ir.Operation.create(VIEW, [tensor_type([1, *shape], value.type.element_type)], [value], segments)
    return Tensor(view.result).reshape(shape).value


def fused_into(value: Any, origins: Origins) -> set[Any]:
    """The values from which it is computed element by element, and which are so computed too. It is among them."""

    def behind(each: Any) -> list[Any]:
        if not _is_elementwise(each):
            return origins.passed_as(each)
        return [operand for operand in each.owner.operands if getattr(operand.type, "shape", None) == value.type.shape]

    return set(filter(_is_elementwise, _edit.reached([value], behind)))


def twins(value: Any) -> list[Any]:
    """The results of the other ops that do the same to the same operands, which IREE joins with it."""
    maker = mlir.defining_op(value)
    alike = [each for each in readers(maker.operands[0]) if each != maker and each.name == maker.name]
    return [each.results[0] for each in alike if list(each.operands) == list(maker.operands)]


def shifted_logits(exponential: Any) -> Any:
    """If that `exp` is of a softmax, the op that subtracts the largest logit before it. Otherwise None."""
    shift = mlir.defining_op(exponential.operands[0])
    if shift is None or shift.name != "stablehlo.subtract":
        return None
    is_normalised = {"stablehlo.reduce", "stablehlo.divide"} <= {each.name for each in readers(exponential.result)}
    is_shifted = any(each.name == "stablehlo.reduce" for each in readers(shift.operands[0]))
    return shift if is_normalised and is_shifted else None


def _is_elementwise(value: Any) -> bool:
    """A call is taken to be, as that of `jnp.where` is."""
    maker = mlir.defining_op(value)
    if maker is None or maker.regions or maker.name in _ENDS_A_KERNEL or maker.name in _SPREADING:
        return False
    return any(getattr(operand.type, "shape", None) == value.type.shape for operand in maker.operands)
