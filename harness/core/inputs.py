"""Seeded input arrays for specs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.size_limits import INPUT_COPIES, check_size
from harness.core.spec import Spec

_MAX_EDGE_ROUNDS = 48
_DRAWN_AT_ONCE = 2**22


def input_bytes(leaves: Sequence[Any], sizes: Mapping[str, int]) -> int:
    return sum(
        math.prod(leaf.shape_at(sizes)) * leaf.dtype.itemsize if isinstance(leaf, Spec) else getattr(leaf, "nbytes", 0)
        for leaf in leaves
    )


def check_input_size(leaves: Sequence[Any], sizes: Mapping[str, int], memory_limit: int) -> None:
    check_size("the inputs of one call", input_bytes(leaves, sizes), INPUT_COPIES, memory_limit, "Use smaller sizes")


def draw(spec: Spec, sizes: Mapping[str, int], rng: np.random.Generator) -> np.ndarray:
    """Ordinary values: uniform within the spec's bounds, or else typical for its type."""
    shape, dtype = spec.shape_at(sizes), spec.dtype
    if not dtypes.is_inexact(dtype):
        low, high = spec.bounds or _integer_bounds(dtype)
        drawn_as = dtype if dtypes.is_numpys_own(dtype) else np.dtype(np.int8)
        return np.asarray(rng.integers(int(low), int(high), shape, drawn_as, endpoint=True)).astype(dtype, copy=False)

    def reals(count: int) -> np.ndarray:
        if spec.bounds:
            return rng.uniform(*spec.bounds, count)
        has_sign = dtypes.float_info(dtype).min < 0
        return rng.standard_normal(count) if has_sign else rng.lognormal(size=count)

    values = np.empty(math.prod(shape), dtype)
    for part in (values.real, values.imag) if dtype.kind == "c" else (values,):
        for start in range(0, part.size, _DRAWN_AT_ONCE):  # they come as float64, several times their final size
            piece = part[start : start + _DRAWN_AT_ONCE]
            piece[:] = reals(piece.size).astype(part.dtype)
    return values.reshape(shape)


def _integer_bounds(dtype: np.dtype) -> tuple[int, int]:
    low, high = dtypes.integer_limits(dtype)
    reach = 2**40 if dtype.itemsize == 8 else 100  # past 32 bits, so that a narrowing shows
    return max(low, -reach), min(high, reach)


def edge_values(spec: Spec) -> np.ndarray:
    dtype = spec.dtype
    if spec.edge_values:
        return np.array(spec.edge_values, dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtypes.kind(dtype) in "iu":
        low, high = dtypes.integer_limits(dtype)
        outside = [int(spec.bounds[0]) - 1, int(spec.bounds[1]) + 1] if spec.bounds else []
        values = [0, 1, -1, 2, low, low + 1, high, high - 1, *outside]
        return np.array(list(dict.fromkeys(v for v in values if low <= v <= high)), dtype)
    # No subnormals: XLA flushes them to zero, so it is no reference for them.
    info = dtypes.float_info(dtype)
    magnitudes = [0.0, 0.5, 1.0, 2.0, 3.0, float(info.smallest_normal), float(info.max), math.inf]
    reals = np.array([math.nan, *magnitudes, *(-m for m in magnitudes)])
    if dtype.kind != "c":
        return reals.astype(dtype)
    pairs = np.zeros(2 * len(reals), dtype)
    pairs.real[: len(reals)], pairs.imag[len(reals) :] = reals, reals
    return pairs


def input_sets(leaves: Sequence[Any], sizes: Mapping[str, int], seed: int) -> list[list[Any]]:
    """The inputs of each call: one of ordinary values, then as many as the edge values need.

    The first two specs that ask for edges meet in every pair of values, as far as the limit on calls allows.
    """

    def ordinary(round_: int) -> list[Any]:
        return [
            draw(leaf, sizes, np.random.default_rng([seed, round_, position])) if isinstance(leaf, Spec) else leaf
            for position, leaf in enumerate(leaves)
        ]

    sets = [ordinary(0)]
    edged = {
        position: edge_values(leaf)
        for position, leaf in enumerate(leaves)
        if isinstance(leaf, Spec) and leaf.edge_values is not None and sets[0][position].size
    }
    if not edged:
        return sets
    counts = [len(values) for values in edged.values()]
    cycle = max(counts)
    combinations = cycle ** min(len(counts), 2)
    step = min(combinations, *(sets[0][position].size for position in edged))
    for round_ in range(min(math.ceil(combinations / step), max(_MAX_EDGE_ROUNDS, cycle))):
        arrays = ordinary(round_ + 1)
        index = np.arange(round_ * step, (round_ + 1) * step)
        for order, (position, values) in enumerate(edged.items()):
            # Each later argument slips one place per cycle, so every value is seen early and every pair in the end.
            arrays[position].flat[:step] = values[(index + order * (index // cycle)) % cycle % len(values)]
        sets.append(arrays)
    return sets
