"""Tells whether indices are sure to be in range, so that an op that takes them can be left as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from harness.ir import mlir
from harness.ir.rewrites._edit import integers
from harness.ir.rewrites._tensor import Tensor


def surely_within(indices: Tensor, vector_axis: int, largest: Sequence[int]) -> bool:
    """Whether the indices are known now, and each component is between 0 and its largest."""
    known = known_value(indices.value)
    if known is None:
        return False
    vectors = known[..., None] if vector_axis == known.ndim else np.moveaxis(known, vector_axis, -1)
    return bool(np.all((vectors >= 0) & (vectors <= np.array(largest))))


def known_value(value: Any) -> np.ndarray | None:
    """A constant, seen through the ops that only lay it out."""
    source = mlir.defining_op(value)
    if source is None or not value.type.has_static_shape:
        return None
    if source.name == "stablehlo.constant":
        return mlir.constant_array(source)
    if source.name not in ("stablehlo.broadcast_in_dim", "stablehlo.reshape"):
        return None
    inner, shape = known_value(source.operands[0]), value.type.shape
    if inner is None:
        return None
    if source.name == "stablehlo.reshape":
        return inner.reshape(shape)
    axes = integers(source, "broadcast_dimensions")
    added = [axis for axis in range(len(shape)) if axis not in axes]
    return np.broadcast_to(np.expand_dims(inner.transpose(np.argsort(axes)), added), shape)


def is_one_number(value: Any) -> bool:
    """At a static size, IREE fills a buffer with it for each user. It cannot do so with every complex number."""
    if isinstance(value.type.element_type, ir.ComplexType):
        return False
    known = known_value(value)
    return known is not None and (not known.size or bool((known == known.flat[0]).all()))
