"""Turns a rewritten module back into plain StableHLO of static sizes, so that something other than IREE can run it.

StableHLO clamps an access that is out of range, and the ops that rewrites emit do not. Such an access spoils the op's
whole result here, so that it shows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir, refine_polymorphic_shapes
from jax.extend.mlir.dialects import func, stablehlo

from harness.core.errors import UsageError
from harness.ir import dialects, edits, folding, mlir, resizing
from harness.ir.rewrites import _edit
from harness.ir.rewrites._gathers import take
from harness.ir.rewrites._tensor import (
    Size,
    Tensor,
    as_tensor,
    boolean,
    concatenate,
    index_type,
    iota,
    padded_size,
    product,
    scalar,
    tensor_type,
    vector,
)

_ARITHMETIC = {
    **dict.fromkeys(("arith.addi", "arith.addf", "complex.add"), stablehlo.add),
    **dict.fromkeys(("arith.muli", "arith.mulf", "complex.mul"), stablehlo.multiply),
    "arith.subi": stablehlo.subtract,
    "arith.minsi": stablehlo.minimum,
    "arith.maxsi": stablehlo.maximum,
    "arith.andi": stablehlo.and_,
    "arith.ori": stablehlo.or_,
}


class MisfitError(Exception):
    """The module's sizes do not add up for these arguments, as when it takes a row of a matrix that has none."""


def at_static_sizes(text: str, function: str, shapes: Sequence[Sequence[int]]) -> str:
    """The function as @main, for arguments of these shapes. Raises MisfitError, or UsageError if it cannot be done."""
    with mlir.parsed(text) as module:
        _Translation().of_module(module)
        if foreign := dialects.foreign_dialects(module):
            raise UsageError(f"it has ops of {', '.join(foreign)}, which XLA does not know")
        plain = edits.as_main(mlir.to_text(module), function)
    with edits.opened(plain) as (module, main):
        _call_with_shapes(module, main, shapes)
        folding.inline_calls(module)  # One function may be called with several sizes.
        plain = edits.verified(module)
    if not resizing.is_dynamic(plain):
        return edits.without_locations(plain)
    try:
        refine_polymorphic_shapes(plain.encode(), enable_shape_assertions=False, validate_static_shapes=False)
    except RuntimeError as error:
        raise MisfitError(str(error)) from None
    return edits.without_locations(resizing.specialised(plain, shapes))


def _call_with_shapes(module: Any, inner: Any, shapes: Sequence[Sequence[int]]) -> None:
    """A new @main takes static arguments, and calls the old one. It donates nothing."""
    declared = mlir.function_type(inner)
    ir.SymbolTable.set_symbol_name(inner, "harness.former_main")
    mlir.set_visibility(inner, "private")
    static = [tensor_type(shape, each.element_type) for shape, each in zip(shapes, declared.inputs, strict=True)]
    main = mlir.add_function(module, "main", static, "public")
    with ir.InsertionPoint(mlir.entry_block(main)):
        given = map(stablehlo.convert, declared.inputs, mlir.entry_block(main).arguments)
        call = func.CallOp(list(declared.results), "harness.former_main", list(given))
    mlir.finish_function(main, call.results)


class _Translation:
    """A number becomes a scalar tensor. In the body of a loop nest, it becomes a tensor with an axis for each loop."""

    def __init__(self) -> None:
        self._numbers: dict[Any, Tensor] = {}
        self._loops: Sequence[Size] = ()
        self._went_outside: list[Tensor] = []

    def of_module(self, module: Any) -> None:
        translated = []
        for operation in list(mlir.walk(module.operation)):
            if operation.parent.name.startswith("linalg."):
                continue
            with ir.InsertionPoint(operation), operation.location:
                results = self._results(operation)
                if results is None:
                    continue
                for old, new in zip(operation.results, results, strict=True):
                    if isinstance(old.type, ir.RankedTensorType):
                        old.replace_all_uses_with(stablehlo.convert(old.type, self._spoiled_if_outside(new).value))
                    else:
                        self._numbers[old] = new
                self._went_outside.clear()
            translated.append(operation)
        for operation in reversed(translated):
            if all(not list(result.uses) for result in operation.results):
                operation.erase()

    def _results(self, operation: Any) -> Sequence[Tensor] | None:
        given = [self._numbers[each] if each in self._numbers else Tensor(each) for each in operation.operands]
        match operation.name:
            case name if name in _ARITHMETIC:
                return [self._everywhere(given[0]).apply(_ARITHMETIC[name], given[1])]
            case "arith.constant":
                return [as_tensor(operation.attributes["value"].value)]
            case "arith.index_cast":
                return [given[0].convert(index_type())]
            case "linalg.index":
                return [iota(self._loops, operation.attributes["dim"].value)]
            case "tensor.dim":
                return [as_tensor(given[0].size(mlir.defining_op(operation.operands[1]).attributes["value"].value))]
            case "tensor.extract":
                return [self._elements(given[0], given[1:])]
            case "tensor.empty":
                return [scalar(0, operation.result.type.element_type).broadcast(_result_shape(operation, given), [])]
            case "linalg.fill":
                return [given[1].lift(given[0])]
            case "linalg.generic":
                return [self._loop_nest(operation, given)]
            case "tensor.extract_slice":
                return [_extracted(given[0], *_slice_of(operation, given[1:]))]
            case "tensor.insert_slice":
                return [self._inserted(given[0], given[1], *_slice_of(operation, given[2:]))]
            case "flow.tensor.reshape" | "flow.tensor.tie_shape":
                shape = vector(_result_shape(operation, given)).value
                return [Tensor(stablehlo.dynamic_reshape(operation.result.type, given[0].value, shape))]
            case "util.optimization_barrier":
                return given
        return None

    def _everywhere(self, number: Tensor) -> Tensor:
        return number.broadcast(self._loops, []) if number.rank < len(self._loops) else number

    def _elements(self, source: Tensor, position: Sequence[Tensor]) -> Tensor:
        if not position:
            return source
        place, shape = self._everywhere(as_tensor(0)), source.shape
        for at, size in zip(map(self._everywhere, position), shape, strict=True):
            self._went_outside.append(_reduced((at < 0) | (at >= size), range(at.rank), stablehlo.or_, boolean(False)))
            place = place * size + at
        # With one more element, an empty source is no special case.
        flat = concatenate([source.reshape([product(shape)]), scalar(0, source.element).reshape([1])])
        return take(flat, place.reshape([product(self._loops)])).reshape(self._loops)

    def _loop_nest(self, generic: Any, tensors: Sequence[Tensor]) -> Tensor:
        maps = [ir.AffineMapAttr(each).value for each in generic.attributes["indexing_maps"]]
        sizes = {
            place.position: size
            for found, each in zip(maps, tensors, strict=True)
            for place, size in zip(found.results, each.shape, strict=True)
            if isinstance(place, ir.AffineDimExpr)
        }
        self._loops = [sizes[loop] for loop in range(len(sizes))]
        summed = sorted(sizes.keys() - {place.position for place in maps[-1].results})
        *body, end = mlir.children(generic)
        arguments = generic.regions[0].blocks[0].arguments
        for argument, tensor, found in zip(arguments, tensors, maps, strict=True):
            if all(isinstance(place, ir.AffineDimExpr) for place in found.results):
                self._numbers[argument] = tensor.broadcast(self._loops, [place.position for place in found.results])
            else:
                self._numbers[argument] = self._elements(tensor, list(map(self._position, found.results)))
        if summed and not (
            body and body[-1].name in _ARITHMETIC and body[-1].operands[0] == arguments[len(tensors) - 1]
        ):
            raise UsageError("it has a loop nest that is no plain sum")
        for operation in body[:-1] if summed else body:
            if (results := self._results(operation)) is None:
                raise UsageError(f"it has a loop nest with {operation.name} in it")
            self._numbers[operation.result] = results[0]
        each = self._everywhere(self._numbers[body[-1].operands[1] if summed else end.operands[0]])
        self._loops = ()
        if not summed:
            return each
        add = _ARITHMETIC[body[-1].name]
        return tensors[-1].apply(add, _reduced(each, summed, add, scalar(0, each.element)))

    def _position(self, place: Any) -> Tensor:
        """The value of an affine expression in each turn of the loops."""
        if isinstance(place, ir.AffineDimExpr):
            return iota(self._loops, place.position)
        if isinstance(place, ir.AffineConstantExpr):
            return self._everywhere(as_tensor(place.value))
        combine = {ir.AffineAddExpr: stablehlo.add, ir.AffineMulExpr: stablehlo.multiply}[type(place)]
        return self._position(place.lhs).apply(combine, self._position(place.rhs))

    def _inserted(
        self, part: Tensor, whole: Tensor, starts: Sequence[Size], shape: Sequence[Size], strides: Sequence[Size]
    ) -> Tensor:
        extents = [padded_size(size, 0, 0, stride - 1) for size, stride in zip(shape, strides, strict=True)]
        for start, extent, size in zip(map(as_tensor, starts), extents, whole.shape, strict=True):
            self._went_outside.append((start < 0) | (start + extent > size))

        def placed(values: Tensor, background: Tensor) -> Tensor:
            amounts = [vector(each).value for each in ([0] * part.rank, [0] * part.rank, [n - 1 for n in strides])]
            spread_type, zero = tensor_type(extents, values.element), scalar(0, values.element)
            spread = stablehlo.dynamic_pad(spread_type, values.value, zero.value, *amounts)
            return Tensor(
                stablehlo.dynamic_update_slice(background.value, spread, [as_tensor(n).value for n in starts])
            )

        return placed(part.lift(boolean(True)), whole.lift(boolean(False))).where(placed(part, whole), whole)

    def _spoiled_if_outside(self, result: Tensor) -> Tensor:
        if not self._went_outside:
            return result
        is_outside = functools.reduce(Tensor.__or__, self._went_outside)
        spoiled = ~result if isinstance(result.element, ir.IntegerType) else result.lift(np.nan)
        return result.lift(is_outside).where(spoiled, result)


def _result_shape(operation: Any, given: Sequence[Tensor]) -> list[Size]:
    """Of an op whose last operands are its result's dynamic sizes."""
    declared = Tensor(operation.result).declared_shape
    dynamic = iter(given[len(given) - declared.count(None) :])
    return [next(dynamic) if size is None else size for size in declared]


def _slice_of(operation: Any, dynamic: Sequence[Tensor]) -> list[list[Size]]:
    """Its starts, sizes and strides."""
    given = iter(dynamic)
    lists = [_edit.integers(operation, name) for name in ("static_offsets", "static_sizes", "static_strides")]
    return [[next(given) if ir.ShapedType.is_dynamic_size(each) else each for each in listed] for listed in lists]


def _extracted(source: Tensor, starts: Sequence[Size], shape: Sequence[Size], strides: Sequence[Size]) -> Tensor:
    limits = [start + size * stride for start, size, stride in zip(starts, shape, strides, strict=True)]
    bounds = [vector(each).value for each in (starts, limits, strides)]
    return Tensor(stablehlo.real_dynamic_slice(tensor_type(shape, source.element), source.value, *bounds))


def _reduced(values: Tensor, axes: Sequence[int], combine: Callable[..., Any], initial: Tensor) -> Tensor:
    kept = [size for axis, size in enumerate(values.value.type.shape) if axis not in axes]
    result = ir.RankedTensorType.get(kept, values.element)
    reduction = stablehlo.ReduceOp([result], [values.value], [initial.value], list(axes))
    _edit.fill_region(reduction.body, _edit.scalar_types([values, values]), lambda a, b: [a.apply(combine, b)])
    return Tensor(reduction.result)
