"""The arrays that a traced function closes over. Each becomes a constant of its module."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from harness.core.size_limits import CONSTANT_COPIES, check_size


def check_constants(traced: ClosedJaxpr, memory_limit: int) -> None:
    """Before the lowering, which is where they are first copied."""
    sizes = {id(each): getattr(each, "nbytes", 0) for each in _constants(traced, set())}
    what = "the constants that the function closes over"
    check_size(what, sum(sizes.values()), CONSTANT_COPIES, memory_limit, "Pass them as arguments")


def _constants(traced: ClosedJaxpr | Jaxpr, seen: set[int]) -> Iterator[Any]:
    seen.add(id(traced))
    yield from getattr(traced, "consts", ())
    for step in traced.eqns:
        yield from (operand.val for operand in step.invars if isinstance(operand, Literal))
        for inner in jax.tree.leaves(list(step.params.values())):
            if isinstance(inner, ClosedJaxpr | Jaxpr) and id(inner) not in seen:
                yield from _constants(inner, seen)
