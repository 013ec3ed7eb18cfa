"""The data that @case records."""

import itertools
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import UsageError
from harness.core.trial import Pattern, Refusal
from harness.core.variant import Variant, value_labels

Axes = Mapping[str, tuple[Any, ...]]
Together = Sequence[Mapping[str, int]]  # the only combinations of some sizes


def choices_of(axes: Axes, together: Sequence[Together]) -> list[list[dict[str, int]]]:
    """What can be chosen independently. A choice gives the position of the value of one name, or of several."""
    groups = {name: rows for rows in together if rows[0].keys() <= axes.keys() for name in rows[0]}
    choices = []
    for name, values in axes.items():
        if name not in groups:
            choices.append([{name: position} for position in range(len(values))])
        elif name == next(iter(groups[name][0])):
            choices.append([{each: axes[each].index(size) for each, size in row.items()} for row in groups[name]])
    return choices


@dataclass(frozen=True)
class Lazy:
    load: Callable[[], Any]


def lazy(load: Callable[[], object]) -> Lazy:
    """Makes an argument that is loaded only when its case runs, such as downloaded weights.

    Args:
        load: A function with no arguments that returns the value: an array, or a pytree of arrays.

    Returns:
        A placeholder to pass to `case` or `export`, or to assign in the body of a `Program`.
    """
    return Lazy(load)


@dataclass(frozen=True, eq=False)
class Case:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    sizes: Axes = field(default_factory=dict)
    dynamic: Axes = field(default_factory=dict)
    static: Axes = field(default_factory=dict)
    substitute: Axes = field(default_factory=dict)
    constraints: tuple[str, ...] = ()
    reference: Callable[..., Any] | None = None
    patterns: tuple[Pattern, ...] = ()
    grad: bool = False
    rtol: float | None = None
    atol: float | None = None
    devices: tuple[str, ...] | None = None
    timeout: float | None = None
    refusal: Refusal | None = None
    marks: tuple[Any, ...] = ()
    mask: str | None = None  # the argument that tells real elements from padding
    piecewise: bool = False
    latency: float | None = None  # the seconds that a call may take in a benchmark
    artifact: Path | None = None  # a binary to check, in place of a compile
    nan: bool | tuple[str, ...] | None = None  # the outputs that are meant to be all NaN; None: not a user's case
    together: Sequence[Together] = ()
    inputs: Callable[..., Any] | None = None

    @property
    def named_devices(self) -> tuple[str, ...]:
        return (*(self.devices or ()), *(pattern.device for pattern in self.patterns if pattern.device))

    def variants(self) -> list[Variant]:
        """One for each compile."""
        groups = {"sizes": self.sizes, "static": self.static, "substitute": self.substitute}
        labels = {(group, name): value_labels(name, each) for group in groups for name, each in groups[group].items()}
        axes = [
            [
                [(group, name, members[name][at], labels[group, name][at]) for name, at in each.items()]
                for each in choices
            ]
            for group, members in groups.items()
            for choices in choices_of(members, self.together if group == "sizes" else ())
        ]
        return [
            Variant(
                "-".join(label for *_, label in choice),
                **{group: {name: value for of, name, value, _ in choice if of == group} for group in groups},
            )
            for choice in (list(itertools.chain(*parts)) for parts in itertools.product(*axes))
        ]

    def dynamic_sizes(self) -> list[dict[str, int]]:
        """Every combination at which one artifact is run."""
        combinations = itertools.product(*choices_of(self.dynamic, self.together))
        return [{name: self.dynamic[name][at] for each in parts for name, at in each.items()} for parts in combinations]


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def checked_number(keyword: str, value: Any, positive: bool = False) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or value < 0 or not value <= sys.float_info.max or (positive and value == 0):
        raise UsageError(f"{keyword} must be a finite number, {'above 0' if positive else '0 or more'}, not {value!r}")
    return float(value)
