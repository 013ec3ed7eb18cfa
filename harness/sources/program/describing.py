"""Describes a Program's functions for their callers."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from harness.core.calling import Accessors, Calling, Entry, Value, flat_entry
from harness.core.spec import Spec
from harness.sources.program.layout import Slot
from harness.sources.program.state import Group
from harness.sources.program.traced import Method, Traced
from harness.sources.tracing.results import output_paths, results_outline
from harness.sources.tracing.skeleton import Parts, argument_outlines, split_each


def calling_of(traced: Traced, groups: Sequence[Group]) -> Calling:
    """`groups` are those whose functions the binary has."""
    functions = {name: _entry(method) for name, method in traced.methods.items()}
    for group in groups:
        values = [Value(slot.name, slot.dtype, _named_sizes(slot)) for slot in group.slots]
        open_ones = _of_open_size(group.slots, values)
        functions[group.getter] = flat_entry([], values, reads=open_ones)
        functions[group.setter] = flat_entry(values, [], writes=open_ones)
    state = [
        Accessors([slot.name for slot in each.slots], *((each.getter, each.setter) if each.getter in functions else ()))
        for each in traced.groups
    ]
    has_specs = any(isinstance(slot.example, Spec | jax.ShapeDtypeStruct) for slot in traced.weights.values())
    return Calling(functions, state, has_specs)


def _named_sizes(slot: Slot) -> tuple[int | str, ...]:
    return tuple(f"size{axis}" if size is None else size for axis, size in enumerate(slot.declared.shape))


def _of_open_size(slots: Sequence[Slot], types: Iterable[Any]) -> list[Value]:
    return [
        Value.of(slot.name, typed) for slot, typed in zip(slots, types, strict=False) if None in slot.declared.shape
    ]


def _entry(method: Method) -> Entry:
    pure, outputs, inputs = method.pure, method.exported.out_types, method.pure.binding.leaves
    examples = pure.in_tree.unflatten([np.zeros(()) for _ in pure.argument_names])
    skeleton = split_each(examples, list(pure.entry.signature.parameters), parts := Parts())
    return Entry(
        list(map(Value.of, parts.paths, inputs[len(pure.reads) :])),
        list(map(Value.of, output_paths(pure.out_tree), outputs)),
        argument_outlines(skeleton),
        results_outline(pure.out_tree),
        _constraints(inputs),
        reads=_of_open_size(pure.reads, inputs),
        writes=_of_open_size(pure.writes, outputs[pure.out_tree.num_leaves :]),
    )


def _constraints(inputs: Sequence[Any]) -> list[str]:
    """A scope has no public way to give them back. It also holds those for sizes that this method does not have."""
    sizes = [size for each in inputs for size in each.shape if jax.export.is_symbolic_dim(size)]
    names = {name for size in sizes for name in size._get_vars()}
    constraints = sizes[0].scope._explicit_constraints if sizes else ()
    return [each.debug_str for each in constraints if each.diff._get_vars() <= names]
