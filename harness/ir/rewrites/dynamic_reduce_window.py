"""IREE cannot lower `reduce_window` at a dynamic size, which is what `cumsum` and its kin become.

The windows are reduced along one axis at a time, by doubling: blocks of 1, 2, 4, ... elements are combined, and each
window is made of the blocks that the bits of its length name. That takes time n log(window). Only a window
of dynamic length needs a loop for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.mlir.dialects import stablehlo

from harness.ir import mlir
from harness.ir.rewrites import Fault, _edit
from harness.ir.rewrites._gathers import take
from harness.ir.rewrites._tensor import Size, Tensor, as_tensor, entries, iota, window_count

MENDS = Fault.REFUSAL
MARKS = ("stablehlo.reduce_window", "stablehlo.dynamic_reduce_window")
NEEDS = ("dynamic-control-flow", "dynamic-gather", "dynamic-pad", "gather-clamp")

_SIZES = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
_POOLS = ("stablehlo.add", "stablehlo.maximum", "stablehlo.minimum")


def rewrite(module: Any) -> bool:
    return _edit.replace_each(module, ("stablehlo.reduce_window", "stablehlo.custom_call"), _by_doubling)


@dataclass(frozen=True)
class _Window:
    axis: int
    length: Size
    stride: Size
    base_dilation: Size
    dilation: Size
    low: Size
    high: Size

    @property
    def is_trivial(self) -> bool:
        return (self.length, self.stride, self.base_dilation, self.low, self.high) == (1, 1, 1, 0, 0)


def _by_doubling(operation: Any) -> list[Tensor] | None:
    if mlir.custom_call_target(operation) == "stablehlo.dynamic_reduce_window":
        reducer = _edit.function_body(operation, operation.attributes["called_computations"][0].value)
    elif operation.name == "stablehlo.reduce_window" and _edit.is_dynamic(operation) and not _is_pooling(operation):
        reducer = operation.regions[0]
    else:
        return None
    if not _edit.is_elementwise(reducer):
        return None
    count, given = len(operation.results), _edit.operands(operation)
    elements = [result.element for result in _edit.results(operation)] * 2
    signless = [each.convert(element).signless() for each, element in zip(given, elements, strict=False)]
    values, initial = signless[:count], signless[count:]
    for window in _windows(operation, given[2 * count :], given[0].rank):
        if not window.is_trivial:
            values = _reduced(values, initial, window, reducer)
    return [value.convert(element) for value, element in zip(values, elements, strict=False)]


def _is_pooling(operation: Any) -> bool:
    """Whether it pools a dynamic batch of NHWC images with no padding, for which IREE has a lowering."""
    images, body = _edit.operands(operation)[0], mlir.children(operation)
    if images.rank != 4 or None in images.declared_shape[1:] or str(images.element) != "f32":
        return False
    batch, height, width, channels = _windows(operation, [], images.rank)
    is_unpadded = all((each.low, each.high, each.base_dilation) == (0, 0, 1) for each in (height, width))
    return batch.is_trivial and channels.is_trivial and is_unpadded and len(body) == 2 and body[0].name in _POOLS


def _windows(operation: Any, dynamic: Sequence[Tensor], rank: int) -> list[_Window]:
    lists: list[Sequence[Size]] = [entries(each) for each in dynamic]
    if not lists:
        lists = [_edit.integers(operation, name, [1] * rank) for name in _SIZES]
        lists.append(_edit.integers(operation, "padding", [0, 0] * rank))
    *sizes, padding = lists
    return [_Window(*fields) for fields in zip(range(rank), *sizes, padding[::2], padding[1::2], strict=True)]


def _reduced(values: Sequence[Tensor], initial: Sequence[Tensor], window: _Window, reducer: Any) -> list[Tensor]:
    axis, count = window.axis, len(values)
    amounts = {axis: (window.low, window.high, window.base_dilation - 1)}
    padded = [value.pad(filler, amounts) for value, filler in zip(values, initial, strict=True)]
    shape = padded[0].shape
    windows = window_count(shape[axis], window.length, window.stride, window.dilation)
    starts, everywhere = iota([windows], 0) * window.stride, iota([shape[axis]], 0)

    def followed_by(earlier: Sequence[Tensor], blocks: Sequence[Tensor], positions: Tensor) -> list[Tensor]:
        # A position past the end is clamped. Only blocks that no window uses have one.
        later = [take(block, positions, axis) for block in blocks]
        return list(_edit.on_bits(reducer)(*earlier, *later))

    def taken_in(totals: Sequence[Tensor], blocks: Sequence[Tensor], length: Size) -> list[Tensor]:
        """The totals, which cover the window's shorter blocks, with its block of this length."""
        covered = as_tensor(length - 1) & window.length
        return followed_by(totals, blocks, starts + covered * window.dilation)

    def doubled(blocks: Sequence[Tensor], length: Size) -> list[Tensor]:
        return followed_by(blocks, blocks, everywhere + length * window.dilation)

    def step(bit: Tensor, *state: Tensor) -> list[Tensor]:
        totals, blocks, length = state[:count], state[count:], as_tensor(1).apply(stablehlo.shift_left, bit)
        is_used = totals[0].lift((length & window.length) > 0)
        longer = [is_used.where(new, old) for new, old in zip(taken_in(totals, blocks, length), totals, strict=True)]
        return [bit + 1, *longer, *doubled(blocks, length)]

    totals = [filler.broadcast([*shape[:axis], windows, *shape[axis + 1 :]], []) for filler in initial]
    if isinstance(window.length, Tensor):
        bits = 32 - window.length.apply(stablehlo.count_leading_zeros)
        return _edit.while_loop(lambda bit, *_: bit < bits, step, [as_tensor(0), *totals, *padded])[1 : 1 + count]
    blocks = padded
    for length in (1 << bit for bit in range(window.length.bit_length())):
        totals = taken_in(totals, blocks, length) if length & window.length else totals
        blocks = doubled(blocks, length) if 2 * length <= window.length else blocks
    return totals
