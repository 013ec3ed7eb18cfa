"""The library: export, save, load, compile and call."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from harness.backends.base import HasCompiler
from harness.backends.devices import BUILT_IN
from harness.backends.registry import Backends
from harness.core.case import as_tuple
from harness.core.config import WORKAROUNDS, overridden, parse_configs
from harness.core.errors import UsageError, refusing_deep_trees
from harness.core.target import Target, parse_devices
from harness.core.trial import Trial
from harness.ir import constants, forms, platforms
from harness.ir.donation import paired_results
from harness.ir.interface import Interface
from harness.ir.parameters import declared, declared_weights, extract, with_weights
from harness.run.parameters import Parameters
from harness.run.session import Session
from harness.run.settings import DEFAULT_TIMEOUT
from harness.run.workarounds import as_compiled
from harness.sources.tracing import export as exporting
from harness.sources.tracing.naming import leaves_by_name
from harness.sources.tracing.results import is_plain, restored
from harness.sources.tracing.skeleton import (
    Parts,
    Skeleton,
    weight_parameters,
    with_places_for_weights,
    without_key_type,
)
from harness.sources.tracing.user_jit import bind_as_jitted
from harness.store.array_files import file_errors, save_archive
from harness.store.ownership import Written, replacing_own
from harness.store.project import read_project

OVERWRITE = "pass overwrite=True"
_MODULE_SUFFIXES = (".mlir", ".mlirbc", ".stablehlo", ".jax", ".jaxexport", ".exported")


class _NoConstraints(tuple[str, ...]):
    """A default that can be told from a () which is meant for the function's own parameter."""


_NO_CONSTRAINTS = _NoConstraints()


@refusing_deep_trees()
def export(
    function: Callable[..., object],
    /,
    *arguments: object,
    constraints: str | Iterable[str] = _NO_CONSTRAINTS,
    **static: object,
) -> "Module":
    """Exports a JAX function to StableHLO. The module is the one that a case with these arguments tests.

    Args:
        function: The function, with or without `jax.jit`.
        *arguments: One for each parameter that arrives at run time: a spec, an array, a number or a pytree of them. A
            named size, as in `f32["n,3"]`, is left open. One from `weights` becomes the module's parameters.
        constraints: What the named sizes must satisfy, as in `"n >= 2"`. If the function has a parameter of this name,
            it is that parameter's static value.
        **static: The values of the parameters that are fixed while tracing.

    Returns:
        The module. Once compiled, it takes and returns the same pytrees as the function, but for the weights.

    Raises:
        UsageError: If the arguments do not fit the function, or JAX needs the value of one that is not static.
    """
    if constraints is not _NO_CONSTRAINTS and "constraints" in inspect.signature(function).parameters:
        static, constraints = {**static, "constraints": constraints}, ()
    binding = bind_as_jitted(function, arguments, static)
    exported = exporting.export(binding, exporting.symbolic_sizes(binding.size_names, as_tuple(constraints), {}))
    calling, binding = _Calling(out_tree=exported.out_tree, skeleton=binding.skeleton), exported.binding
    if not binding.weights:
        return Module(exported.text, calling, _plain=exported.plain)
    text, read = with_weights(exported.text, binding.weights)
    values = {name: leaf for i, name in read.items() if isinstance(leaf := binding.leaves[i], np.ndarray)}
    calling = replace(calling, unused=frozenset(binding.weights.values()) - set(read.values()))
    return Module(
        text, calling, _plain=exported.plain and with_weights(exported.plain, binding.weights)[0], _weights=values
    )


@dataclass(frozen=True)
class _Calling:
    """How a caller's arguments and results map to the flat arrays of @main."""

    in_tree: Any = None
    out_tree: Any = None
    convention: forms.Convention | None = None
    leading: tuple[int, ...] = ()  # what comes before the arguments
    skeleton: Skeleton | None = None  # in place of in_tree, for our own export
    unused: frozenset[str] = frozenset()  # the weights that the module does not read

    @classmethod
    def of(cls, provenance: forms.Provenance) -> Self:
        """An Exported whose pytree types are not registered takes the same arrays, but flat."""
        convention, exported = provenance.convention, provenance.exported
        if convention is None:
            return cls()
        leading = () if convention.platform_index is None else (convention.platform_index,)
        if exported is None:
            return cls(None, None, convention, leading)
        positional, keywords = exported.in_tree.children()
        return cls(None if keywords.num_leaves else positional, exported.out_tree, convention, leading)

    @refusing_deep_trees()
    def split(self, arguments: tuple[Any, ...], count: int) -> Parts:
        if self.skeleton is None:
            return Parts(list(map(without_key_type, self._flatten(arguments, count))))
        self.skeleton.take(with_places_for_weights(self.skeleton, arguments), "", parts := Parts())
        return parts

    def _flatten(self, arguments: tuple[Any, ...], count: int) -> list[Any]:
        if self.in_tree is None:
            leaves = jax.tree.leaves(arguments)
            if self.convention and len(leaves) == self.convention.count:
                return self._kept(leaves)
            return [*self.leading, *(leaves if len(self.leading) + len(leaves) == count else arguments)]
        try:
            leaves = self.in_tree.flatten_up_to(arguments)
        except (TypeError, ValueError):
            wanted, given = self.in_tree, jax.tree.structure(arguments)
            raise UsageError(f"the module takes arguments of the structure {wanted}, and was given {given}") from None
        return self._kept(leaves)

    def _kept(self, leaves: list[Any]) -> list[Any]:
        assert self.convention
        return [*self.leading, *(leaves[position] for position in self.convention.kept)]

    def unflatten(self, outputs: list[np.ndarray]) -> Any:
        if self.out_tree is not None:
            return self.out_tree.unflatten(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclass(frozen=True)
class Module:
    """A StableHLO module, from `export`, from `Module.load` or from its text. It never changes.

    One from a file takes and returns flat arrays, unless the file is a serialized `jax.export.Exported`.

    Args:
        text: The module as MLIR text.
        rewrites: The names of the workarounds that have been applied to it.
    """

    text: str = field(repr=False)
    _calling: _Calling = field(default_factory=_Calling, repr=False, compare=False)
    _provenance: forms.Provenance = field(default_factory=forms.Provenance, repr=False, compare=False)
    _plain: str | None = field(default=None, repr=False, compare=False)  # what jax.export gives, if that differs
    rewrites: tuple[str, ...] = ()
    _flags: tuple[str, ...] = ()  # what the rewrites need the compiler to be told
    _file: Path | None = field(default=None, repr=False, compare=False)  # that it was loaded from
    _weights: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @property
    def flags(self) -> tuple[str, ...]:
        """What a plain iree-compile must be told, beside the device, to get this module right."""
        return overridden(needed_flags(self.text), self._flags)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The values of the named constants, and of jitted functions with no arguments, by name."""
        return constants.read(self.text)

    @property
    def form(self) -> str:
        """The form that it was loaded from: text, bytecode, portable or exported."""
        return self._provenance.form

    @property
    def platform_index(self) -> int | None:
        """For an Exported of several platforms, what its @main must be given first. `compile` sees to that."""
        return self._provenance.convention.platform_index if self._provenance.convention else None

    def _compilable(self, text: str) -> str:
        return text if self.platform_index is None else platforms.without_foreign_calls(text, self.platform_index)

    def substitute(self, values: Mapping[str, object] | None = None, /, **named: object) -> Self:
        """Returns a new module, in which the given constants have other values.

        Args:
            values: The new values by name, for names such as `mlp.w` that cannot be keywords.
            **named: The new values. Each must have its constant's shape, and fit its dtype without loss. A pytree sets
                its leaves.

        Raises:
            UsageError: If there is no such constant, or a value does not fit.
        """
        given = _by_name(values, named)
        plain = self._plain and constants.substitute(self._plain, given)
        return replace(self, text=constants.substitute(self.text, given), _plain=plain)

    def with_workarounds(self, device: str = "cpu", *, config: str = WORKAROUNDS) -> Self:
        """Returns a new module, rewritten where IREE would refuse it or get it wrong.

        A plain `iree-compile` takes the new module, given its `flags`. Its `rewrites` name what was done.

        Args:
            device: The device that it will be compiled for.
            config: The config that chooses the rewrites.

        Raises:
            UsageError: If the device or the config is unknown.
        """
        project = read_project(Path.cwd())
        (row, _), *other_devices = parse_devices([device], project.devices)
        chosen, *other_configs = parse_configs([config], project.configs)
        if other_devices or other_configs:
            raise UsageError(f"rewrite for one device at a time, and one config, not {device}, {config}")
        compiled = as_compiled(Trial(self._compilable(self.text)), Target(row, config=chosen))
        flags, rewrites = overridden(self._flags, compiled.target.config.flags), {*self.rewrites, *compiled.rewrites}
        return replace(self, text=compiled.trial.module, _plain=None, rewrites=tuple(sorted(rewrites)), _flags=flags)

    def without_constants(self) -> tuple[Self, dict[str, np.ndarray]]:
        """Returns a module that reads the named constants as IREE parameters, and their values by name.

        Raises:
            UsageError: If the module has no named constants.
        """
        text, values = _extracted(self.text)
        return replace(self, text=text, _plain=self._plain and extract(self._plain)[0]), values

    def extract_parameters(self, archive: str | Path, *, overwrite: bool = False) -> Self:
        """Writes the named constants to a file, and returns a module that reads them as IREE parameters.

        Args:
            archive: The path of the `.irpa` file.
            overwrite: Whether to replace an archive that came from elsewhere, which may hold trained weights.

        Raises:
            UsageError: If the module has no named constants, or the file cannot be written.
        """
        bare, values = self.without_constants()
        save_archive(Path(archive), values, Written.EXTRACTED_ARCHIVE, None if overwrite else OVERWRITE)
        return bare

    def encoded(self, form: str = "text") -> bytes:
        """Returns the bytes that `save` would write.

        Args:
            form: `text`, `bytecode`, `portable` or `exported`.
        """
        return forms.encode(self.text, form, self._provenance)

    def save(self, path: str | Path, form: str | None = None, *, overwrite: bool = False) -> None:
        """Writes the module to a file.

        Args:
            path: Where to write it.
            form: `text`, `bytecode`, `portable`, or `exported` for a module that was loaded from an Exported. The
                default is bytecode if the name ends in `.mlirbc`, and otherwise text.
            overwrite: Whether to replace a file that is not named as a module, such as `train.py`.

        Raises:
            UsageError: If the module cannot take that form, or the file cannot be written.
        """
        file = Path(path)
        is_meant = overwrite or file.suffix.lower() in _MODULE_SUFFIXES or file.resolve() == self._file
        with (
            file_errors("write", path),
            replacing_own(file, Written.MODULE, None if is_meant else OVERWRITE) as partial,
        ):
            partial.write_bytes(self.encoded(form or form_by_name(path)))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads a module from a file.

        Args:
            path: A file of MLIR text, MLIR bytecode, a StableHLO portable artifact or a serialized
                `jax.export.Exported`. Its content tells which it is.

        Raises:
            UsageError: If the file cannot be read, or holds none of these.
        """
        with file_errors("read", path):
            text, provenance = forms.decode(Path(path).read_bytes())
        return cls(
            text,
            _Calling.of(provenance),
            provenance,
            _file=Path(path).resolve(),
        )

    def compile(
        self,
        device: str = "cpu",
        *,
        config: str | None = None,
        parameters: bool | str | Path = False,
        flags: Sequence[str] = (),
        compiler: str | Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache: bool = True,
        resident: bool | None = None,
    ) -> "Executable":
        """Compiles the module for a device, or takes the same compile from the cache.

        Args:
            device: The device's name, such as `cpu` or `cuda:1`. One that is absent compiles, and refuses calls.
            config: A config's name, such as `O2+workarounds`. With none, what IREE is known to get wrong is rewritten.
                `"default"` gives IREE as it is.
            parameters: True makes the named constants parameters, which `Executable.swap` replaces with no new
                compile. The path of a file does so too, and gives their first values. For a module with
                `weights`, the file holds those.
            flags: More flags for the compiler.
            compiler: The path of your own `iree-compile`.
            timeout: The seconds that the compile, and each call, may take.
            cache: Whether the compile is looked for and kept in the cache that pytest runs use too.
            resident: Which results stay on an IREE device, as a `DeviceArray`: all if True, and none if False. By
                default, a module with `weights` keeps those that take the place of a donated argument.

        Returns:
            The compiled module, which is called like the function.

        Raises:
            StageError: If the compiler refuses the module, crashes or hangs.
            UsageError: If a name or a flag is unknown, or a parameter has no value.
        """
        weights = declared_weights(self.text)
        wants_constants = parameters is True if weights else bool(parameters)
        extracts = wants_constants and declared(self.text).keys() <= weights
        text, values = (extract if weights else _extracted)(self.text) if extracts else (self.text, {})
        given = Parameters(declared(text), {**self._weights, **values}, weights)
        if not isinstance(parameters, bool):
            given = given.with_file(Path(parameters))
        given.check_complete()
        plain = self._plain and (self._plain if text is self.text else extract(self._plain)[0])
        flags = overridden(self._flags, as_tuple(flags))
        interface = Interface(text)
        session = Session(
            self._compilable(text), device, config, flags, compiler, timeout, cache, parameters=given, plain_text=plain
        )
        # A variable or a key is put together again by JAX, which takes only its own arrays and NumPy's.
        staying = (
            range(len(interface.outputs)) if resident else paired_results(text) * (resident is None and bool(weights))
        )
        return Executable(session, interface, self._calling, staying if is_plain(self._calling.out_tree) else ())


def form_by_name(path: str | Path) -> str:
    return "bytecode" if Path(path).suffix.lower() == ".mlirbc" else "text"


def needed_flags(module_text: str) -> tuple[str, ...]:
    backend = Backends().of(Target(BUILT_IN["cpu"]))
    assert isinstance(backend, HasCompiler)
    return backend.needed_flags(module_text)


def _extracted(module_text: str) -> tuple[str, dict[str, np.ndarray]]:
    text, values = extract(module_text)
    if not values:
        raise UsageError("the module has no named constants to make parameters of; name some with named_constant")
    return text, values


def _by_name(values: Mapping[str, Any] | None, named: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise UsageError("give new values by name, as in scale=3.0, or in a dictionary")
    return leaves_by_name({**(values or {}), **named})


class Executable:
    """A compiled module, as `Module.compile` returns it. Close it, or use it in a with statement.

    It runs in a worker process, so a crash in the runtime is an exception, and the next call works.

    Attributes:
        artifact: The bytes of the `.vmfb`.
        rewrites: The names of the workarounds that were applied.
        flags: All that the compiler was told.
    """

    def __init__(self, session: Session, interface: Interface, calling: _Calling, staying: Sequence[int] = ()) -> None:
        built = session.built
        self.artifact, self.rewrites, self.flags = built.artifact.binary, built.rewrites, built.flags
        self._session, self._interface, self._calling = session, interface, calling
        self._staying = staying

    def __call__(self, *arguments: object) -> Any:
        """Runs the module on its device.

        Args:
            *arguments: As the function takes them, but for the static ones and the weights. An array must have the
                dtype that the module was exported with. Python numbers and lists are converted.

        Returns:
            The function's results, as NumPy arrays. `Module.compile` says which of them stay on the device.

        Raises:
            UsageError: If an argument has the wrong shape, dtype or structure, or breaks a constraint.
            StageError: If the device is absent, or the runtime fails, crashes or hangs.
        """
        parts = self._calling.split(arguments, len(self._interface.inputs))
        held = {i: each for i, each in enumerate(parts.leaves) if self._session.holds(each)}
        # Only the shape and the dtype of a resident array are checked, so it need not be read.
        stand_ins = {i: np.broadcast_to(np.zeros((), each.dtype), each.shape) for i, each in held.items()}
        arrays = self._interface.accept([stand_ins.get(*each) for each in enumerate(parts.leaves)], parts.paths)
        inputs = [held.get(*each) for each in enumerate(arrays)]
        outputs = self._session.call("main", inputs, self._interface.outputs, self._staying)
        return restored(self._calling.unflatten(outputs), parts.variables)

    def swap(self, values: Any = None, /, **named: object) -> None:
        """Gives parameters other values, with no new compile. Those that are not given stay as they are.

        Args:
            values: The new values by name, or the path of an `.irpa`, `.safetensors` or `.npz` file that holds them.
                For a module with `weights`, it is whatever `weights` takes. A file must hold them all.
            **named: More new values. Each must have its constant's shape, and fit its dtype without loss. The name of
                a parameter that was given `weights` sets those.

        Raises:
            UsageError: If it was compiled without `parameters`, or a value does not fit. Nothing is changed then.
        """
        parameters = self._session.parameters
        if not parameters.declared:
            raise UsageError("the constants were compiled in; to swap them, compile with parameters=True")
        scopes, called, unused = parameters.scopes, weight_parameters(self._calling.skeleton), self._calling.unused
        if isinstance(values, str | os.PathLike):
            parameters, values = parameters.with_file(Path(values)), None
        elif values is not None and len(scopes) == 1:
            parameters, values = parameters.with_weights(scopes[0], values, "".join(called), unused), None
        for name in [name for name in named if scopes and name in (*scopes, *called)]:
            parameters = parameters.with_weights(name if name in scopes else scopes[0], named.pop(name), name, unused)
        self._session.load(parameters.with_values(_by_name(values, named)))

    def close(self) -> None:
        """Stops the worker. This also happens when the executable is collected."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
