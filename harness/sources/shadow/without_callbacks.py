"""Takes the calls back into Python out of a jaxpr. Only jax_adapter imports this, once it has found JAX's modules."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import core

_CALLBACKS = ("debug_print", "debug_callback", "io_callback", "pure_callback")


@dataclass
class CallbackRemoval:
    """A callback whose results are read gives zeros instead. That is the same program only where it is not reached."""

    removed_any: bool = False
    has_stand_ins: bool = False
    _effects: set[Any] = field(default_factory=set)
    _done: dict[int, Any] = field(default_factory=dict)

    def of(self, value: Any) -> Any:
        """Of a jaxpr, or of any parameter of one of its steps."""
        if type(value) is tuple:
            members = tuple(map(self.of, value))
            return value if all(new is old for new, old in zip(members, value, strict=True)) else members
        if not isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = self._of_open(value) if isinstance(value, core.Jaxpr) else self._of_closed(value)
        return self._done[id(value)]

    def _of_closed(self, closed: Any) -> Any:
        inner = self.of(closed.jaxpr)
        return closed if inner is closed.jaxpr else core.ClosedJaxpr(inner, closed.consts)

    def _of_open(self, jaxpr: Any) -> Any:
        read = {id(each) for step in jaxpr.eqns for each in step.invars} | set(map(id, jaxpr.outvars))
        steps = [self._of_step(step, read) for step in jaxpr.eqns]
        if all(new is old for new, old in zip(steps, jaxpr.eqns, strict=True)):
            return jaxpr
        return jaxpr.replace(eqns=[each for each in steps if each is not None], effects=jaxpr.effects - self._effects)

    def _of_step(self, step: Any, read: set[int]) -> Any:
        if step.primitive.name not in _CALLBACKS:
            params = {name: self.of(value) for name, value in step.params.items()}
            is_same = all(params[name] is value for name, value in step.params.items())
            return step if is_same else step.replace(params=params, effects=step.effects - self._effects)
        self.removed_any = True
        self._effects.update(step.effects)
        if read.isdisjoint(map(id, step.outvars)):
            return None
        self.has_stand_ins = True
        zeros = jax.make_jaxpr(lambda: [jnp.zeros(each.aval.shape, each.aval.dtype) for each in step.outvars])()
        return step.replace(primitive=core.closed_call_p, invars=[], params={"call_jaxpr": zeros}, effects=set())
