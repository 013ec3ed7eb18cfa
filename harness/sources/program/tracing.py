"""Turns a method into a pure function: of the globals that it reads and its arguments, to its result and its stores."""

import contextvars
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import find_top_trace, get_opaque_trace_state, set_current_trace

from harness.core import dtypes
from harness.core.errors import unknown_name
from harness.core.shape import size_names
from harness.core.spec import Spec
from harness.ir.interface import adapt
from harness.sources.program.declaring import NUMBERS, ProgramError, has_type, loaded
from harness.sources.program.layout import EntryPoint, Layout, Slot, dims_of, dtype_of
from harness.sources.tracing.binding import Binding
from harness.sources.tracing.skeleton import Parts, split_each, without_key_type

FRAME = "__harness_frame__"  # in the __dict__ of the instance that a method gets as self

_current: contextvars.ContextVar["Frame | None"] = contextvars.ContextVar("frame", default=None)


class Retrace(BaseException):
    """A Python number or a weight has turned out to be state, so whatever was traced before is wrong."""


class Frame:
    """The state as one run of one method sees it."""

    def __init__(self, title: str, layout: Layout, values: dict[Slot, Any]) -> None:
        values = {slot: _as_seen(slot, value) for slot, value in values.items()}
        self._title, self._layout, self._values = title, layout, values
        self._objects: dict[str, Any] | None = None  # NNX's, once the method has used one
        self.read_first: dict[Slot, None] = {}
        self.stored: dict[Slot, Any] = {}
        self.touched: set[str] = set()
        self._handles = {id(value): (slot, value) for slot, value in values.items()}
        self._lent: list[tuple[str, Any, list[Any]]] = []
        self._trace, self._own_trace = get_opaque_trace_state(), find_top_trace(())

    def _graph_objects(self, name: str) -> dict[str, Any] | None:
        """The same objects each time, unless this attribute is none of them."""
        graph = self._layout.graph
        if graph is None or name not in graph.names:
            return None
        if self._objects is None:
            leaves = list(map(self._value_of, self._layout.graph_slots))
            # Made inside a scan or a grad, they would belong to it, and NNX would let nothing outside change them.
            with set_current_trace(self._own_trace):
                self._objects = graph.objects(leaves)
        return self._objects

    def _store_objects(self) -> None:
        """What the method has changed in them."""
        if self._objects is None or self._layout.graph is None:
            return
        leaves, self._objects = self._layout.graph.leaves(self._objects), None
        if leaves is None:
            raise ProgramError(
                f"{self._title} adds an array to {' or '.join(self._layout.graph.names)}, or takes one away, and a "
                "Program's globals are fixed. Make every variable, such as a cache, before the class is defined"
            )
        for slot, leaf in zip(self._layout.graph_slots, leaves, strict=True):
            if leaf is not self._values[slot]:
                if slot.weight:  # of a model, only what no method changes is a weight
                    slot.weight = None
                    raise Retrace
                self._store(slot, leaf)

    def read(self, name: str) -> Any:
        if objects := self._graph_objects(name):
            return objects[name]
        tree = jax.tree.map(self._value_of, self._layout.attributes[name])
        self._lent.append((name, tree, jax.tree.leaves(tree)))
        return tree

    def _value_of(self, leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        if leaf.is_number:
            return leaf.example
        if leaf not in self.stored:
            self.read_first[leaf] = None
        return self._values[leaf]

    def assign(self, name: str, value: Any) -> None:
        if name not in self._layout.attributes:
            raise ProgramError(
                f"{self._title} assigns to self.{name}, which is not a global; give it a first value in the class "
                f"body. {unknown_name('global', name, self._layout.attributes)}"
            )
        if objects := self._graph_objects(name):
            self._check_unconditional(name)
            objects[name] = value
            return
        self._store_tree(name, self._layout.attributes[name], value)
        self._lent = [each for each in self._lent if each[0] != name]

    def store_global(self, target: Any, value: Any) -> None:
        def slot_of(leaf: Any) -> Slot:
            if id(leaf) not in self._handles:
                raise ProgramError(
                    f"{self._title}: store_global needs a global first, such as self._x, and was given {leaf!r:.60}"
                )
            return self._handles[id(leaf)][0]

        slots = jax.tree.map(slot_of, target)
        if not set(self._layout.graph_slots).isdisjoint(jax.tree.leaves(slots)):
            self._store_objects()  # they are made anew from the globals
        self._store_tree(", ".join(slot.path for slot in jax.tree.leaves(slots)[:3]), slots, value)

    def _check_unconditional(self, name: str) -> None:
        if get_opaque_trace_state() != self._trace:
            raise ProgramError(
                f"{self._title} stores to {name} inside a kernel or a JAX transformation such as cond or scan, where "
                "the store would be lost or unconditional; return the value from there, and store it in the method"
            )

    def _store_tree(self, name: str, slots: Any, value: Any) -> None:
        self._check_unconditional(name)
        tree: Any = jax.tree.structure(slots)
        try:
            leaves = tree.flatten_up_to(value)
        except (TypeError, ValueError):
            raise ProgramError(
                f"{self._title} cannot store to {name}: its structure is {tree}, and the value's is "
                f"{jax.tree.structure(value)}"
            ) from None
        for target, leaf in zip(jax.tree.leaves(slots), leaves, strict=True):
            if isinstance(target, Slot):
                self._store(target, leaf)
            elif leaf is not target:
                raise ProgramError(f"{self._title} cannot store to {name}: its {target!r:.60} is not an array")

    def _store(self, slot: Slot, value: Any) -> None:
        if slot.weight:
            raise ProgramError(
                f"{self._title} cannot store to {slot.path}: weights never change. Make it a plain global"
            )
        if not slot.mutable:
            raise ProgramError(f"{self._title} cannot store to {slot.path}: it was exported with mutable=False")
        if slot.is_number:
            if value is slot.example:
                return
            slot.is_number = False
            raise Retrace
        # A copy is a new object, so that store_global can tell this global from wherever the value came from.
        self.stored[slot] = jnp.copy(self._fitted(slot, without_key_type(value) if slot.key_impl else value))
        handle = self._values[slot] = _as_seen(slot, self.stored[slot])
        self._handles[id(handle)] = slot, handle

    def _fitted(self, slot: Slot, value: Any) -> Any:
        refusal = f"{self._title} cannot store to {slot.path}, which is {slot.declared}"
        if type(value) in NUMBERS:
            value = adapt(value, slot.dtype)
            dtype = value.dtype
        elif not has_type(value):
            raise ProgramError(f"{refusal}: {value!r:.60} is not an array")
        else:
            typed = jax.typeof(value)
            adapts = typed.weak_type and jnp.result_type(value, slot.dtype) == slot.dtype
            dtype = slot.dtype if adapts else typed.dtype
        if dtype != slot.dtype or not slot.declared.admits(value.shape):
            what, fix = (
                ("dtype", f"convert it with .astype({slot.dtype.name!r})")
                if slot.declared.admits(value.shape)
                else ("shape", 'a global keeps its shape, unless it is declared with a named size, as in f32["n,4"]')
            )
            raise ProgramError(
                f"{refusal}: the value has the wrong {what}, {dtypes.describe(dtype, value.shape)}; {fix}"
            )
        return jnp.asarray(value, slot.dtype)

    def finish(self) -> None:
        self._store_objects()
        for name, tree, leaves in self._lent:
            if list(map(id, jax.tree.leaves(tree))) != list(map(id, leaves)):
                raise ProgramError(
                    f"{self._title} changes self.{name} in place, which stores nothing; assign the whole of it, "
                    f"as in self.{name} = {{**self.{name}, key: value}}"
                )


def _as_seen(slot: Slot, value: Any) -> Any:
    return jax.random.wrap_key_data(value, impl=slot.key_impl) if slot.key_impl else value


def store_global(global_value: object, new_value: object) -> None:
    """Stores to a global of a Program, or to any part of a tree of them. It works only inside a method.

    Args:
        global_value: What to store to, such as `self._w` or `self._w["b"]`.
        new_value: The new value, of the same shape, dtype and tree structure.

    Raises:
        UsageError: If the value does not fit, or the store is inside a kernel, `lax.cond` or `lax.scan`.
    """
    frame = _current.get()
    if frame is None:
        raise ProgramError("store_global works only inside a method of a Program")
    frame.store_global(global_value, new_value)


@dataclass(frozen=True, eq=False)
class PureMethod:
    """`binding` takes the values of `reads` and then the arguments, and gives the result and the values of `writes`."""

    entry: EntryPoint
    binding: Binding
    reads: tuple[Slot, ...]
    writes: tuple[Slot, ...]
    in_tree: Any
    out_tree: Any
    argument_names: tuple[str, ...]
    narrowed: tuple[np.dtype | None, ...]  # for each argument that was described by a 64-bit array, that dtype
    touched: frozenset[str]  # the class's attributes that it uses


def trace_method(cls: type, layout: Layout, entry: EntryPoint) -> PureMethod:
    title, names = f"{cls.__name__}.{entry.export_name}", list(entry.signature.parameters)
    defaults = loaded(tuple(each.default for each in entry.signature.parameters.values()))
    paths, in_tree = jax.tree_util.tree_flatten_with_path(defaults)
    examples = [leaf for _, leaf in paths]
    titles = [f"{title}: {names[path[0].idx]}{jax.tree_util.keystr(path[1:])}" for path, _ in paths]
    argument_dtypes = [dtype_of(*each) for each in zip(examples, titles, strict=True)]
    frames: list[Frame] = []

    def bound(reads: Sequence[Slot]) -> Binding:
        def pure(*leaves: Any) -> Any:
            frame = Frame(title, layout, dict(zip(reads, leaves, strict=False)))
            frames[:] = [frame]
            result = _run(
                cls, entry, frame, dict(zip(names, jax.tree.unflatten(in_tree, leaves[len(reads) :]), strict=True))
            )
            frame.finish()
            return result, list(frame.stored.values())

        shapes = _shapes([*(slot.example for slot in reads), *examples])
        typed = zip(shapes, [*(slot.dtype for slot in reads), *argument_dtypes], strict=True)
        leaves: Any = tuple(jax.ShapeDtypeStruct(*each) for each in typed)
        wide = any(dtypes.needs_x64(slot.dtype) for slot in layout.globals)
        paths = tuple(f"args[{position}]" for position in range(len(leaves)))
        return _Binding(pure, {}, split_each(leaves, paths, Parts()), leaves, paths, wide=wide)

    # A first trace, with all the state, finds which of it the method reads.
    survey = bound(layout.globals)
    with survey.precision():
        result, _ = jax.eval_shape(survey.function, *survey.leaves)
    (frame,) = frames
    narrowed = [
        each.dtype if each.dtype != dtype else None for each, dtype in zip(examples, argument_dtypes, strict=True)
    ]
    reads = tuple(frame.read_first)
    return PureMethod(
        entry,
        bound(reads),
        reads,
        tuple(frame.stored),
        in_tree,
        jax.tree.structure(result),
        tuple(titles),
        tuple(narrowed),
        frozenset(frame.touched),
    )


@dataclass(frozen=True, eq=False)
class _Binding(Binding):
    wide: bool = False  # 64-bit state needs JAX's 64-bit mode even in a method that only stores to it

    def call(self, leaves: Sequence[Any]) -> Any:
        return self.function(*leaves)

    def precision(self) -> Any:
        return jax.enable_x64(True) if self.wide else super().precision()


def _run(cls: type, entry: EntryPoint, frame: Frame, arguments: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    vars(instance)[FRAME] = frame
    parameters = entry.signature.parameters
    positional = [arguments.pop(name) for name, each in parameters.items() if each.kind is each.POSITIONAL_ONLY]
    token = _current.set(frame)
    try:
        return entry.callable(*[instance][: entry.is_method], *positional, **arguments, **entry.static)
    finally:
        _current.reset(token)


def _shapes(examples: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Within one method, a size's name means the same size in every argument and global."""
    every = [size for leaf in examples for size in dims_of(leaf)]
    scope = next((size.scope for size in every if jax.export.is_symbolic_dim(size)), jax.export.SymbolicScope())
    unnamed = (f"unnamed{number}" for number in itertools.count())

    def symbol(text: str) -> Any:
        return jax.export.symbolic_shape(text, scope=scope)[0]

    sizes = {name: symbol(name) for size in every for name in size_names(size)}

    def resolved(size: Any) -> Any:
        if jax.export.is_symbolic_dim(size):
            return symbol(str(size))
        return symbol(next(unnamed)) if size < 0 else size

    return [
        leaf.shape_at(sizes) if isinstance(leaf, Spec) else tuple(map(resolved, dims_of(leaf))) for leaf in examples
    ]
