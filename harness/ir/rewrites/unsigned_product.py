"""IREE takes the unsigned operands of a dot or a convolution for signed ones when it widens them.

It also folds a conversion into the product that follows. A `minimum` that changes no value keeps the two apart.
"""

from typing import Any

from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit, _in_place
from harness.ir.rewrites._tensor import Tensor

MENDS = Fault.WRONG_RESULT
MARKS = ("xui", "<ui", "i1>")

_HAND_ON = (*_edit.CALLS, "stablehlo.while", "stablehlo.return")
_MAY_CHANGE_NOTHING = {
    *_in_place.VIEWS,
    *_in_place.SLICES,
    *(f"stablehlo.{name}" for name in ("pad", "concatenate", "reverse", "gather", "select", "dynamic_update_slice")),
}
_HAVE_A_NEUTRAL_OPERAND = {
    f"stablehlo.{name}" for name in ("add", "subtract", "multiply", "divide", "and", "or", "xor")
}


def rewrite(module: Any) -> bool:
    products = _edit.find(module, _edit.PRODUCTS)
    mixed = list(filter(_converts_unsigned, products))
    for product in mixed:
        with ir.InsertionPoint(product), product.location:
            for position, operand in enumerate(_edit.operands(product)[:2]):
                product.operands[position] = operand.convert(product.result.type.element_type).value
    return bool(products) and (_edit.replace_each(module, ["stablehlo.convert"], _kept_apart) or bool(mixed))


def _converts_unsigned(product: Any) -> bool:
    (result,) = _edit.results(product)
    is_float = isinstance(result.element, ir.FloatType)
    return any(
        _widens_unsigned(each, result) or (each.is_unsigned and is_float) for each in _edit.operands(product)[:2]
    )


def _largest(tensor: Tensor) -> int | None:
    """Of an unsigned type. IREE takes a boolean for a signed integer too, so that true becomes -1."""
    is_boolean = isinstance(tensor.element, ir.IntegerType) and tensor.element.width == 1
    return 2**tensor.element.width - 1 if tensor.is_unsigned or is_boolean else None


def _widens_unsigned(source: Tensor, result: Tensor) -> bool:
    is_real = isinstance(result.element, ir.IntegerType | ir.FloatType)
    return _largest(source) is not None and is_real and source.element.width < result.element.width


def _kept_apart(convert: Any) -> list[Tensor] | None:
    (source,), (result,) = _edit.operands(convert), _edit.results(convert)
    if not (_widens_unsigned(source, result) and (largest := _largest(source)) and _may_reach_a_product(result.value)):
        return None
    widened = source.convert(result.element)
    _edit.mark_mended(widened.value.owner)
    return [widened.minimum(largest)]


def _may_reach_a_product(value: Any) -> bool:
    """As it is, once IREE has inlined the calls and removed each op that changes nothing."""
    seen, pending = {value}, [value]
    while pending:
        for user in (use.owner.operation for use in pending.pop().uses):
            if user.name in (*_edit.PRODUCTS, *_HAND_ON) or (
                user.name == "func.return" and not mlir.is_public(user.parent)
            ):
                return True
            if user.name in _MAY_CHANGE_NOTHING or (user.name in _HAVE_A_NEUTRAL_OPERAND and _has_a_constant(user)):
                pending += set(user.results) - seen
                seen.update(user.results)
    return False


def _has_a_constant(operation: Any) -> bool:
    return any(map(_is_constant, operation.operands))


def _is_constant(value: Any) -> bool:
    maker = mlir.defining_op(value)
    if maker is None:
        owner = value.owner.owner.operation  # a caller, or a loop, may give a constant
        return bool(owner.name != "func.func" or not mlir.is_public(owner))
    return bool(
        maker.name == "stablehlo.constant" or (maker.name in _in_place.VIEWS and _is_constant(maker.operands[0]))
    )
