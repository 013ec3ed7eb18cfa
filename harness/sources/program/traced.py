"""A Program class, traced once: its module, and what each exported function accepts and returns."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from harness.core.errors import UsageError
from harness.ir.interface import Interface, as_array
from harness.ir.mlir import TensorType
from harness.ir.parameters import with_weights
from harness.sources.program.assembly import Part, assemble, with_accessors
from harness.sources.program.declaring import Kernel
from harness.sources.program.layout import Layout, Slot, entries, entry_of, global_declarations, members
from harness.sources.program.state import Group, groups_of
from harness.sources.program.tracing import PureMethod, Retrace, trace_method
from harness.sources.tracing.export import export_as_bound, lower_for_cpu

Shapes = tuple[tuple[int, ...], ...]


class Method:
    def __init__(self, title: str, pure: PureMethod) -> None:
        self.title, self.pure, self.name = title, pure, pure.entry.export_name
        self.exported = export_as_bound(pure.binding, {})
        self.text = self.exported.text
        self._interface = Interface(self.text)
        self.results: list[TensorType] = self._interface.outputs[: pure.out_tree.num_leaves]
        self.stored_shapes = functools.lru_cache(maxsize=1024)(self._stored_shapes)
        self.module_for_xla = functools.cache(self._module_for_xla)

    def accept(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any], state: Mapping[Slot, Any]
    ) -> tuple[list[np.ndarray], Shapes]:
        """The flat arguments, and the shapes of all inputs. `state` has something with a shape for each set global."""
        pure = self.pure
        leaves, wanted = self._flatten(arguments, keywords), self._interface.inputs[len(pure.reads) :]
        arrays = [
            as_array(leaf.astype(typed.dtype) if wide and getattr(leaf, "dtype", None) == wide else leaf, typed, name)
            for leaf, typed, name, wide in zip(leaves, wanted, pure.argument_names, pure.narrowed, strict=True)
        ]
        for slot in pure.reads:
            if slot not in state:
                raise UsageError(f"{self.title} reads {slot.path}, whose size is open; store a value to it first")
        shapes = tuple(each.shape for each in (*(state[slot] for slot in pure.reads), *arrays))
        try:
            self._interface.check_shapes(shapes)
        except UsageError as error:
            order = ", ".join(
                [*(slot.path for slot in pure.reads), *(n.partition(" ")[2] for n in pure.argument_names)]
            )
            raise UsageError(f"{self.title}({order}) {error}") from None
        return arrays, shapes

    def _flatten(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        signature, tree = self.pure.entry.signature, self.pure.in_tree
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise UsageError(f"{self.title} takes ({', '.join(signature.parameters)}): {error}") from None
        for name in signature.parameters:
            if name not in given:
                raise UsageError(f"{self.title} needs a value for {name!r}; its default only describes it")
        try:
            return list(tree.flatten_up_to(tuple(given.values())))
        except (TypeError, ValueError):
            found = jax.tree.structure(tuple(given.values()))
            raise UsageError(f"{self.title} takes arguments of the structure {tree}, and was given {found}") from None

    def _at(self, shapes: Shapes) -> Any:
        binding = self.pure.binding
        pairs = zip(shapes, binding.leaves, strict=True)
        leaves: Any = tuple(jax.ShapeDtypeStruct(shape, leaf.dtype) for shape, leaf in pairs)
        return replace(binding, leaves=leaves)

    def _stored_shapes(self, shapes: Shapes) -> dict[Slot, Any]:
        """The new shapes of the globals whose size is open."""
        if not any(None in slot.declared.shape for slot in self.pure.writes):
            return {}
        binding = self._at(shapes)
        with binding.precision():
            return dict(zip(self.pure.writes, jax.eval_shape(binding.function, *binding.leaves)[1], strict=True))

    def _module_for_xla(self, shapes: Shapes) -> str:
        return lower_for_cpu(self._at(shapes), {})


@dataclass(frozen=True, eq=False)
class Traced:
    pure_text: str  # its functions take the weights as their first arguments
    slots: Sequence[Slot]
    methods: Mapping[str, Method]
    state_names: frozenset[str]  # the attributes that hold a global, and not just Python numbers

    @property
    def weights(self) -> dict[int, Slot]:
        return dict(enumerate(slot for slot in self.slots if slot.weight))

    @property
    def weight_names(self) -> dict[int, str]:
        return {position: str(slot.weight) for position, slot in self.weights.items()}

    @functools.cached_property
    def groups(self) -> list[Group]:
        """A global that no method stores to is a constant, and a function that set it would make it a slow one."""
        stored = {slot for method in self.methods.values() for slot in method.pure.writes}
        return groups_of([slot for slot in self.slots if slot in stored])

    def with_accessors(self, more_readers: Mapping[str, Sequence[Slot]] | None = None) -> str:
        """`pure_text`, with the functions that get and set the state."""
        readers = {**{group.getter: group.slots for group in self.groups}, **(more_readers or {})}
        writers = {group.setter: group.slots for group in self.groups}
        return with_accessors(self.pure_text, list(self.weights.values()), readers, writers)

    def located(self, export_name: str) -> "Traced":
        """The same, with each op's line of Python in its module."""
        parts = [
            Part(name, each.exported.located, each.pure.reads, each.pure.writes, is_located=True)
            for name, each in self.methods.items()
        ]
        return replace(self, pure_text=assemble(export_name, self.slots, parts))

    def with_parameters(self, text: str) -> str:
        return with_weights(text, self.weight_names)[0] if self.weights else text

    @functools.cached_property
    def text(self) -> str:
        return self.with_parameters(self.pure_text)

    def initial_state(self) -> dict[Slot, Any]:
        return {slot: slot.initial for slot in self.slots if slot.initial is not None}


def trace_class(cls: type, export_name: str) -> Traced:
    layout = Layout(global_declarations(cls))
    pures = None
    while pures is None:
        try:
            pures = {name: trace_method(cls, layout, entry) for name, entry in entries(cls).items()}
        except Retrace:
            continue
    used = set(pures).union(*(pure.touched for pure in pures.values()))
    for name, member in members(cls).items():
        if isinstance(member, Kernel) and not name.startswith("_") and name not in used:
            entry_of(
                cls.__name__, name, member
            )  # nobody's helper, so it was meant as an entry point: says what it lacks
    methods = {name: Method(f"{cls.__name__}.{name}", pure) for name, pure in pures.items()}
    parts = [Part(name, each.text, each.pure.reads, each.pure.writes) for name, each in methods.items()]
    return Traced(assemble(export_name, layout.globals, parts), layout.globals, methods, layout.state_names)
