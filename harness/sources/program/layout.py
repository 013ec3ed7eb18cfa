"""Reads a Program class: its entry points, and the global that holds each leaf of its state."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from harness.core import dtypes
from harness.core.case import Lazy
from harness.core.spec import ElementType, Spec
from harness.core.weights import SCOPE, Weights, scoped
from harness.ir.mlir import TensorType
from harness.sources.program.declaring import NUMBERS, GlobalDeclaration, Kernel, ProgramError, has_type, loaded
from harness.sources.program.graphs import Graph, holds_objects, readable_names
from harness.sources.tracing.skeleton import Parts, is_key, split, without_key_type

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def default_export_name(class_name: str) -> str:
    """As iree.jax made it, down to FFT becoming f_f_t: callers look functions up by the module's name."""
    words = re.split(r"(?=[A-Z])", class_name.removesuffix("Program") or class_name)
    return "_".join(filter(None, words)).lower()


@dataclass(frozen=True)
class EntryPoint:
    """An exported function."""

    export_name: str
    callable: Callable[..., Any]
    is_method: bool
    signature: inspect.Signature  # of the run-time parameters; their defaults describe them
    static: Mapping[str, Any] = field(default_factory=dict)


def _is_description(default: Any) -> bool:
    leaves = jax.tree.leaves(default)
    return default is not None and all(has_type(leaf) or isinstance(leaf, Lazy) for leaf in leaves)


def is_described(kernel: Kernel) -> bool:
    """A public kernel that describes none of its parameters is only a helper, as every kernel was in iree.jax."""
    parameters = inspect.signature(kernel.function).parameters.values()
    return not parameters or any(_is_description(each.default) for each in parameters)


def entry_of(owner: str, name: str, member: Any) -> EntryPoint:
    is_method, function = inspect.isfunction(member), getattr(member, "__func__", member)
    whole = inspect.signature(function)
    parameters = list(whole.parameters.values())
    if is_method and not parameters:
        raise ProgramError(f"{owner}.{name} needs a self parameter, or else @Program.kernel above it")
    run_time, static = [], {}
    for parameter in parameters[is_method:]:
        is_static = parameter.name in getattr(member, "static", ()) or parameter.kind is parameter.KEYWORD_ONLY
        if is_static and parameter.default is not parameter.empty and not _is_description(parameter.default):
            static[parameter.name] = parameter.default
        elif parameter.kind not in _POSITIONAL:
            raise ProgramError(
                f"{owner}.{name} is exported, so it can only have positional parameters, and {parameter} is not one; "
                f"if it is a helper, call it _{name}"
            )
        elif not _is_description(parameter.default):
            raise ProgramError(
                f"the parameter {parameter.name!r} of {owner}.{name} needs a default that describes it. Write:\n"
                f"    {_line_to_write(name, parameters, is_method, getattr(member, 'static', ()))}\n"
                f"with its own dtype and shape, or an example array. If {name} is a helper, call it _{name}"
            )
        else:
            run_time.append(parameter)
    return EntryPoint(name, function, is_method, inspect.Signature(run_time), static)


def _line_to_write(name: str, parameters: list[inspect.Parameter], is_method: bool, static: Any) -> str:
    def written(parameter: inspect.Parameter) -> str:
        default = parameter.default
        if _is_description(default):
            return f"{parameter.name}=..."
        if parameter.name in static:
            return f"{parameter.name}={'...' if default is parameter.empty else repr(default)}"
        example = repr(default) if type(default) in NUMBERS else 'f32["3,4"]'
        if isinstance(default, ElementType):
            example = f'{default}["3,4"]'
        return f"{parameter.name}=Program.like({example})"

    words = [each.name for each in parameters[:is_method]] + [written(each) for each in parameters[is_method:]]
    return f"def {name}({', '.join(words)}):"


def members(cls: type) -> dict[str, Any]:
    """The user's attributes, with those of the user's base classes."""
    bases = [base for base in reversed(cls.__mro__) if not vars(base).get("_is_harness_base")]
    return {name: value for base in bases for name, value in vars(base).items() if not name.endswith("__")}


def entries(cls: type) -> dict[str, EntryPoint]:
    found = {}
    for name, member in members(cls).items():
        is_function = inspect.isfunction(member) or isinstance(member, staticmethod)
        if not name.startswith("_") and (is_function or (isinstance(member, Kernel) and is_described(member))):
            found[name] = entry_of(cls.__name__, name, member)
    return found


def global_declarations(cls: type) -> dict[str, GlobalDeclaration]:
    """Arrays, numbers and the trees that hold them. Anything else, such as an optimizer, stays in Python."""
    found = {}
    for name, member in members(cls).items():
        if isinstance(member, GlobalDeclaration):
            found[name] = member
        elif any(_can_be_state(leaf) or isinstance(leaf, Lazy | Weights) for leaf in jax.tree.leaves(member)):
            found[name] = GlobalDeclaration(member)
    return found


def _can_be_state(leaf: Any) -> bool:
    return has_type(leaf) or type(leaf) in NUMBERS


def dtype_of(leaf: Any, title: str) -> np.dtype:
    """A spec means its dtype exactly. An array is narrowed to 32 bits wherever JAX would narrow it."""
    dtype = leaf.dtype if has_type(leaf) else np.asarray(leaf).dtype
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise ProgramError(f"{title} is a typed key; pass jax.random.key_data(key), and wrap it where it is used")
    if not dtypes.is_supported(np.dtype(dtype)):
        raise ProgramError(f"{title} has the dtype {dtype}, which cannot cross the runtime boundary")
    return np.dtype(dtype if isinstance(leaf, Spec) else jax.dtypes.canonicalize_dtype(dtype))


def dims_of(leaf: Any) -> tuple[Any, ...]:
    """Each a number, a spec's size expression, one of JAX's symbolic sizes, or -1 for any size."""
    return leaf.dims if isinstance(leaf, Spec) else tuple(getattr(leaf, "shape", ()))


@dataclass(eq=False)
class Slot:
    """One global of the module."""

    symbol: str
    path: str  # as the user knows it: _params['w']
    example: Any
    dtype: np.dtype
    mutable: bool
    initial: np.ndarray | None  # None: its size is open, so it has no value until one is stored
    # A Python number stays one, so that it can serve as a size, unless a method stores to it.
    is_number: bool
    name: str = ""  # as a file of state has it: params.w
    key_impl: Any = None  # of a typed key, which is held as its data
    weight: str | None = None  # the parameter that gives its value

    @property
    def declared(self) -> TensorType:
        return TensorType(self.dtype, _fixed_sizes(self.example))


def _fixed_sizes(leaf: Any) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in dims_of(leaf))


class Layout:
    """Each state attribute as a tree with slots for leaves. Attributes that share an array share its slot."""

    def __init__(self, declarations: Mapping[str, GlobalDeclaration]) -> None:
        self.slots: list[Slot] = []
        self.attributes: dict[str, Any] = {}
        self._by_identity: dict[int, list[Slot]] = {}
        values = {name: _resolved(name, each.value) for name, each in declarations.items()}
        weights = [name for name, each in declarations.items() if isinstance(each.value, Weights)]
        self._scopes = {name: SCOPE if len(weights) == 1 else name.lstrip("_") or name for name in weights}
        objects = {name: value for name, value in values.items() if holds_objects(value)}
        self.graph, self.graph_slots = Graph(objects) if objects else None, list[Slot]()
        for name, value in values.items():
            if name not in objects:
                self.attributes[name] = self._with_slots(name, declarations[name], value, may_share=name not in weights)
        if self.graph:
            # A copy of a model holds the very arrays of the original, and is no alias of it.
            state = self.graph.state
            self.attributes |= dict.fromkeys(objects, ())
            self.attributes |= {name: self._with_slots(name, declarations[name], state[name], False) for name in state}
            self.graph_slots = [slot for name in sorted(state) for slot in jax.tree.leaves(self.attributes[name])]
        for name in (name for name, count in Counter(slot.name for slot in self.slots).items() if count > 1):
            for slot in (slot for slot in self.slots if slot.name == name):
                slot.name = slot.path
        for symbol, count in Counter(slot.symbol for slot in self.slots).items():
            if count > 1:
                raise ProgramError(f"two globals are exported as {symbol.rpartition('$')[0]!r}; rename one")

    def _with_slots(self, name: str, declaration: GlobalDeclaration, value: Any, may_share: bool) -> Any:
        (paths, tree), first = jax.tree_util.tree_flatten_with_path(value), len(self.slots)
        leaves = list(self._leaves(name, declaration, paths, may_share))
        own, stem = set(self.slots[first:]), declaration.export_name or name.lstrip("_") or name
        for slot, key in zip(leaves, readable_names(value), strict=True):
            if isinstance(slot, Slot) and slot in own:
                slot.name = f"{stem}.{key}" if key else stem
                slot.is_number &= not (self.graph and name in self.graph.names)
                is_weight = name in self._scopes and not slot.is_number  # a Python number may be a setting
                slot.weight = scoped(self._scopes[name], key or stem) if is_weight else None
        return jax.tree.unflatten(tree, leaves)

    def _leaves(self, name: str, declaration: GlobalDeclaration, paths: list[Any], may_share: bool) -> Iterator[Any]:
        # Within one tree, an array that appears twice is two globals: Cache(zeros, zeros) means no alias.
        counts = Counter(id(leaf) for _, leaf in paths)
        earlier = {key: list(self._by_identity[key]) for key in counts if may_share and key in self._by_identity}
        for number, (path, leaf) in enumerate(paths):
            title = name + jax.tree_util.keystr(path)
            if not _can_be_state(leaf):
                yield leaf
            elif id(leaf) in earlier:
                shared = self._by_identity[id(leaf)]
                if len(shared) != counts[id(leaf)]:
                    raise ProgramError(
                        f"{title} is the same array as {' and '.join(slot.path for slot in shared)}, and it is "
                        "unclear which leaves are meant to be one global; give each its own array, with .copy()"
                    )
                yield earlier[id(leaf)].pop(0)
            else:
                self.slots.append(
                    slot := _slot(f"{declaration.export_name or name}${number}", title, leaf, declaration)
                )
                if may_share and isinstance(leaf, np.ndarray | jax.Array):
                    self._by_identity.setdefault(id(leaf), []).append(slot)
                yield slot

    @property
    def globals(self) -> list[Slot]:
        return [slot for slot in self.slots if not slot.is_number]

    @property
    def weights(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.weight]

    @property
    def state_names(self) -> frozenset[str]:
        held = set(self.globals)
        trees = self.attributes.items()
        return frozenset(
            name
            for name, tree in trees
            if any(isinstance(leaf, Slot) and leaf in held for leaf in jax.tree.leaves(tree))
        )


def _resolved(name: str, value: Any) -> Any:
    if isinstance(value, Weights):
        return split(value, name, parts := Parts()).build(iter(parts.leaves), {})
    value = loaded(value)
    if any(isinstance(leaf, Weights) for leaf in jax.tree.leaves(value)):
        raise ProgramError(f"{name} holds weights among other things; give them an attribute of their own")
    return value


def _slot(symbol: str, title: str, leaf: Any, declaration: GlobalDeclaration) -> Slot:
    if is_key(leaf):
        example = jax.numpy.zeros((), leaf.dtype) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf
        return replace(_slot(symbol, title, without_key_type(leaf), declaration), key_impl=jax.random.key_impl(example))
    dtype, shape = dtype_of(leaf, f"the global {title}"), _fixed_sizes(leaf)
    initial = None
    if declaration.initialize and (isinstance(leaf, np.ndarray | np.generic | jax.Array) or type(leaf) in NUMBERS):
        initial = np.array(leaf, dtype, copy=None if isinstance(declaration.value, Weights) else True)
    elif None not in shape:
        initial = np.zeros([size or 0 for size in shape], dtype)
    return Slot(
        symbol, title, leaf, dtype, declaration.mutable, initial, type(leaf) in NUMBERS and declaration.initialize
    )
