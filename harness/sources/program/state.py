"""A Program's state by name: the globals that its methods store to, and the functions that get and set them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from harness.core.errors import UsageError, unknown_name
from harness.core.npy import with_lost_type
from harness.ir.interface import as_array
from harness.sources.program.layout import Slot
from harness.sources.tracing.skeleton import without_key_type


@dataclass(frozen=True, eq=False)
class Group:
    """Globals that are read and written together. No exported method can have such private names."""

    slots: Sequence[Slot]
    getter: str
    setter: str


def by_function(name: str, slots: Sequence[Slot]) -> dict[str, list[Slot]]:
    """A global of open size may never get a value, so each has a function of its own."""
    functions: dict[str, list[Slot]] = {}
    for number, slot in enumerate(slots):
        functions.setdefault(name + (f"_{number}" if slot.initial is None else ""), []).append(slot)
    return functions


def groups_of(slots: Sequence[Slot]) -> list[Group]:
    return [Group(group, f"_get{name}", f"_set{name}") for name, group in by_function("_state", slots).items()]


class Holder(Protocol):
    """Holds one instance's state."""

    def has_value(self, slot: Slot) -> bool: ...

    def get(self, group: Group) -> list[np.ndarray]: ...

    def set(self, group: Group, arrays: Sequence[np.ndarray]) -> None: ...


def get_state(holder: Holder, groups: Sequence[Group]) -> dict[str, np.ndarray]:
    held = [group for group in groups if holder.has_value(group.slots[0])]
    return {slot.name: each for group in held for slot, each in zip(group.slots, holder.get(group), strict=True)}


def set_state(holder: Holder, groups: Sequence[Group], values: Mapping[str, Any], is_whole: bool = False) -> None:
    """Nothing is changed unless every value fits."""
    slots = {slot.name: slot for group in groups for slot in group.slots}
    for name in (name for name in values if name not in slots):
        raise UsageError(f"{unknown_name('state', name, slots)}. Only a global that a method stores to is state")
    for name in (name for name, slot in slots.items() if is_whole and name not in values and slot.initial is not None):
        raise UsageError(f"it lacks the state {name!r}, which is {slots[name].declared}")
    arrays = {name: _fitted(value, slots[name]) for name, value in values.items()}
    for group in (group for group in groups if any(slot.name in arrays for slot in group.slots)):
        kept = {} if all(slot.name in arrays for slot in group.slots) else get_state(holder, [group])
        holder.set(group, [{**kept, **arrays}[slot.name] for slot in group.slots])


def _fitted(value: Any, slot: Slot) -> np.ndarray:
    value = with_lost_type(value, slot.dtype) if isinstance(value, np.ndarray) else without_key_type(value)
    return as_array(value, slot.declared, f"the state {slot.name!r}").copy()
