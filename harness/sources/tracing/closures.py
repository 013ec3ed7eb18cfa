"""The arrays that a traced function closes over. Each becomes a constant of its module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from harness.core import dtypes
from harness.core.large_constants import held
from harness.core.size_limits import CONSTANT_COPIES, check_size
from harness.ir.hoisting import LEAST_HOISTED_ELEMENTS
from harness.sources.tracing.binding import Binding

_LEAST_LIFTED_BYTES = 2**24


def check_constants(traced: ClosedJaxpr, memory_limit: int) -> None:
    """Before the lowering, which is where they are first copied."""
    sizes = {id(each): getattr(each, "nbytes", 0) for each in _constants(traced, set())}
    what = "the constants that the function closes over"
    check_size(what, sum(sizes.values()), CONSTANT_COPIES, memory_limit, "Pass them as arguments")


@dataclass(frozen=True, eq=False)
class Lifted(Binding):
    """Takes the function's large constants as its last leaves."""

    original: Binding | None = None

    def call(self, leaves: Sequence[Any]) -> Any:
        assert self.original
        count = len(self.original.leaves)
        given = {self.weights[position]: leaves[position] for position in range(count, len(leaves))}
        traced, shapes = jax.make_jaxpr(self.original.call, return_shape=True)(list(leaves[:count]))
        body = _body(traced)
        values = [given.get(held(np.asarray(each))[0], each) if _is_large(each) else each for each in body.consts]
        return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(body.jaxpr, values, *leaves[:count]))


def with_constants_lifted(binding: Binding, traced: ClosedJaxpr) -> Lifted | None:
    """None unless they are large. One that only an inner jit closes over stays where it is."""
    large = [each for each in _body(traced).consts if _is_large(each)]
    if sum(each.nbytes for each in large) < _LEAST_LIFTED_BYTES:
        return None
    arrays = dict(held(np.asarray(each)) for each in large)
    changes = {
        "leaves": (*binding.leaves, *arrays.values()),
        "leaf_names": (
            *binding.leaf_names,
            *(f"a constant {dtypes.describe(a.dtype, a.shape)}" for a in arrays.values()),
        ),
        "weights": {**binding.weights, **dict(enumerate(arrays, len(binding.leaves)))},
    }
    return Lifted(**{**vars(binding), **changes}, original=binding)


def _body(traced: ClosedJaxpr) -> ClosedJaxpr:
    """That of the user's own jit, if the function only calls that."""
    steps, whole = traced.eqns, traced.jaxpr
    if len(steps) != 1 or "donated_invars" not in steps[0].params:
        return traced
    is_whole = (list(steps[0].invars), list(steps[0].outvars)) == (list(whole.invars), list(whole.outvars))
    return steps[0].params["jaxpr"] if is_whole else traced


def _is_large(constant: Any) -> bool:
    """A broadcast one is small in a module, and one of booleans or narrow integers is packed there."""
    dtype = getattr(constant, "dtype", None)
    if not (
        isinstance(dtype, np.dtype) and dtypes.is_supported(dtype) and dtype.kind != "b" and dtypes.bits(dtype) >= 8
    ):
        return False
    is_concrete = not isinstance(constant, jax.core.Tracer)
    return is_concrete and constant.size >= LEAST_HOISTED_ELEMENTS and 0 not in np.asarray(constant).strides


def _constants(traced: ClosedJaxpr | Jaxpr, seen: set[int]) -> Iterator[Any]:
    seen.add(id(traced))
    yield from getattr(traced, "consts", ())
    for step in traced.eqns:
        yield from (operand.val for operand in step.invars if isinstance(operand, Literal))
        for inner in jax.tree.leaves(list(step.params.values())):
            if isinstance(inner, ClosedJaxpr | Jaxpr) and id(inner) not in seen:
                yield from _constants(inner, seen)
