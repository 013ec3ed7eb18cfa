"""The pipeline as a library: export, save, load, compile and call."""

import inspect
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from harness.frontend import constants, forms
from harness.frontend import export as exporting
from harness.frontend.binding import bind
from harness.frontend.interface import Interface
from harness.frontend.naming import leaves_by_name
from harness.history.atomic import write_atomically
from harness.model.case import as_tuple
from harness.model.device import Target, parse_devices
from harness.model.errors import StageError, UsageError
from harness.model.result import Stage, Verdict
from harness.pipeline.runner import Pipeline
from harness.pipeline.settings import DEFAULT_TIMEOUT, Settings, device_table
from harness.toolchain.runtime import turn_on


def export(function: Callable[..., Any], /, *arguments: Any, **static: Any) -> "Module":
    """Exports a function for specs or arrays. Named sizes are symbolic, and keywords are static values.

    `constraints=` holds constraints on the sizes, unless the function has a parameter of that name.
    """
    is_ours = "constraints" in static and "constraints" not in inspect.signature(function).parameters
    constraints = as_tuple(static.pop("constraints")) if is_ours else ()
    binding = bind(function, arguments, static)
    exported = exporting.export(binding, exporting.symbolic_sizes(binding.size_names, constraints, {}))
    return Module(exported.text, binding.tree, exported.out_tree)


@dataclass(frozen=True)
class Module:
    """A StableHLO module. One that was loaded from a file takes and returns flat arrays, not pytrees."""

    text: str = field(repr=False)
    _in_tree: Any = field(default=None, repr=False, compare=False)
    _out_tree: Any = field(default=None, repr=False, compare=False)
    _origin: forms.Origin = field(default_factory=forms.Origin, repr=False, compare=False)

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The named constants, and the results of jitted functions with no arguments."""
        return constants.read(self.text)

    def substitute(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Self:
        """A new module, in which the given constants have other values."""
        return replace(self, text=constants.substitute(self.text, leaves_by_name({**(values or {}), **named})))

    def save(self, path: str | Path, form: str | None = None) -> None:
        """Without a form, writes bytecode if the name ends in .mlirbc, and otherwise text."""
        form = form or ("bytecode" if Path(path).suffix.lower() == ".mlirbc" else "text")
        try:
            write_atomically(Path(path), forms.encode(self.text, form, self._origin))
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads text, MLIR bytecode, a StableHLO portable artifact or a serialized jax.export.Exported."""
        try:
            text, origin = forms.decode(Path(path).read_bytes())
        except (OSError, UsageError) as error:
            raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        return cls(text, _origin=origin)

    def compile(
        self,
        device: str = "cpu",
        *,
        flags: Sequence[str] = (),
        compiler: str | Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> "Executable":
        """Raises StageError if it does not compile. For an absent device it compiles, and calls are refused."""
        settings = Settings(None if compiler is None else Path(compiler), as_tuple(flags), timeout)
        chosen = parse_devices([device], device_table(Path.cwd()))
        if len(chosen) > 1:
            raise UsageError(f"compile for one device at a time, not {device!r}")
        pipeline = Pipeline(settings)
        try:
            pipeline.compiler.check_flags()
            target = pipeline.target(*chosen[0])
            return Executable(
                self, pipeline, target, pipeline.compiler.compile(self.text, target, settings.limits()).binary
            )
        except BaseException:
            pipeline.close()
            raise


class Executable:
    """A compiled module, called with NumPy arrays. It runs in a worker process, so a crash is a StageError."""

    def __init__(self, module: Module, pipeline: Pipeline, target: Target, artifact: bytes) -> None:
        self.artifact = artifact
        self._module, self._pipeline, self._target = module, pipeline, target
        self._interface = Interface(module.text)
        self._lock = threading.Lock()
        weakref.finalize(self, pipeline.close)

    def __call__(self, *arguments: Any) -> Any:
        inputs = self._interface.accept(self._flatten(arguments))
        target, runtime, limits = self._target, self._pipeline.runtime, self._pipeline.settings.limits()
        if not target.present:
            raise StageError(Verdict.ERROR, Stage.LOAD, f"cannot run: {target.name} is absent ({target.absence})")
        with self._lock, turn_on(target):
            try:
                runtime.load(target, self.artifact, limits, reuse=True)
                outputs = runtime.call("main", inputs, limits)
            except StageError:
                runtime.close()
                raise
        for output, declared in zip(outputs, self._interface.outputs, strict=True):
            if output.dtype != declared.dtype:
                raise StageError(
                    Verdict.MISMATCH, Stage.RUN, f"IREE returned {output.dtype} for a result of {declared}"
                )
        if self._module._out_tree is not None:
            return self._module._out_tree.unflatten(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _flatten(self, arguments: tuple[Any, ...]) -> list[Any]:
        tree = self._module._in_tree
        if tree is None:
            leaves = jax.tree.leaves(arguments)
            return leaves if len(leaves) == len(self._interface.inputs) else list(arguments)
        try:
            return list(tree.flatten_up_to(arguments))
        except (TypeError, ValueError):
            given = jax.tree.structure(arguments)
            raise UsageError(f"the module takes arguments of the structure {tree}, and was given {given}") from None

    def close(self) -> None:
        """Stops the worker. This also happens when the executable is collected."""
        self._pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
