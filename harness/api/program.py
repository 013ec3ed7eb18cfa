"""Program: the interface of iree.jax.Program."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import jax
import numpy as np

from harness.api.library import OVERWRITE
from harness.core.errors import UsageError, unknown_name
from harness.ir import mlir
from harness.ir.parameters import declared
from harness.run.parameters import Parameters
from harness.run.session import Session
from harness.run.settings import DEFAULT_TIMEOUT
from harness.sources.program import declaring, layout, state, tracing
from harness.sources.program.declaring import ProgramError
from harness.sources.program.instances import CLASS_INFO, INFO, ClassInfo, InstanceInfo, class_info_of, instance_of
from harness.sources.program.traced import Method, Traced
from harness.store.array_files import file_errors, read_arrays, save_arrays
from harness.store.ownership import Written, replacing_own

_BACKENDS = {"llvm-cpu": "cpu", "vulkan-spirv": "vulkan", "rocm": "hip", "metal-spirv": "metal"}

SomeProgram = TypeVar("SomeProgram", bound="Program")


class _OnDevice:
    def __init__(self, traced: Traced, *options: Any) -> None:
        text = traced.with_parameters(traced.with_accessors())
        needed, values = declared(text), {str(slot.weight): slot.initial for slot in traced.weights.values()}
        parameters = Parameters(
            needed, {name: each for name in needed if (each := values[name]) is not None}, list(needed)
        )
        self.session = Session(text, *options, parameters=parameters, stateful=True)
        built = self.session.built
        self.compiled_artifact = CompiledArtifact(built.artifact.binary, built.rewrites, built.flags)
        self._shapes, self._lock = traced.initial_state(), threading.Lock()

    def call(self, method: Method, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[np.ndarray]:
        with self._lock:
            inputs, shapes = method.accept(arguments, keywords, self._shapes)
            outputs = self.session.call(method.name, inputs, method.results)
            self._shapes.update(method.stored_shapes(shapes))
        return outputs

    def has_value(self, slot: layout.Slot) -> bool:
        return slot in self._shapes

    def get(self, group: state.Group) -> list[np.ndarray]:
        with self._lock:
            return self.session.call(group.getter, [], [slot.declared for slot in group.slots])

    def set(self, group: state.Group, arrays: Sequence[np.ndarray]) -> None:
        with self._lock:
            self.session.call(group.setter, arrays, [])
            self._shapes.update(
                (slot, jax.ShapeDtypeStruct(each.shape, each.dtype))
                for slot, each in zip(group.slots, arrays, strict=True)
            )


@dataclass(frozen=True)
class CompiledArtifact:
    """A Program's binary, as `Program.get_compiled_artifact` returns it.

    Attributes:
        vm_binary: The bytes of the `.vmfb`.
        rewrites: The names of the workarounds that were applied.
        flags: All that the compiler was told.
    """

    vm_binary: bytes
    rewrites: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Writes the binary to a file.

        Args:
            path: Where to write it.
            overwrite: Whether to replace a file whose name does not end in `.vmfb`.
        """
        insist = None if overwrite or Path(path).suffix.lower() == ".vmfb" else OVERWRITE
        with file_errors("write", path), replacing_own(Path(path), Written.BINARY, insist) as partial:
            partial.write_bytes(self.vm_binary)


class Program:
    """A module with several entry points and state, with the interface of `iree.jax.Program`.

    Subclass it: public methods become exported functions, and arrays in the class body become state. The class keyword
    `export_name` names the module. An instance runs on the CPU, in a worker process of its own, and `Program.compile`
    makes one for another device.

    Its own functions are all static, and are called on Program itself, so that a subclass may use any name.

    Args:
        import_only: Changes nothing, since nothing is compiled before the first call. iree.jax takes it.
    """

    _is_harness_base = True

    get_class_info = staticmethod(class_info_of)
    like = staticmethod(declaring.like)
    kernel = staticmethod(declaring.kernel)
    export_global = staticmethod(declaring.export_global)
    store_global = staticmethod(tracing.store_global)

    def __init_subclass__(cls, export_name: str | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        if not isinstance(export_name, str | None):
            raise ProgramError(f"export_name must be a string, not {export_name!r}")
        setattr(cls, CLASS_INFO, ClassInfo(cls, export_name or layout.default_export_name(cls.__name__)))

    def __init__(self, *, import_only: bool = False) -> None:
        pass

    if not TYPE_CHECKING:  # a type checker would take any argument and any attribute for a valid one

        def __new__(cls, *_: Any, **__: Any) -> Self:
            return _on_the_cpu(cls)

        def __getattribute__(self, name: str) -> Any:
            return object.__getattribute__(self, name) if name.endswith("__") else _attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if tracing.FRAME not in vars(self):
            raise AttributeError(f"only a Program's exported methods can assign to {name}; call one that stores it")
        vars(self)[tracing.FRAME].assign(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError("a Program's state lives in its worker, so it cannot be copied or pickled; make a new instance")

    @staticmethod
    def get_info(program: "Program | type[Program]") -> InstanceInfo:
        """Returns what an instance carries: its `class_info` and its `compiled_artifact`.

        Args:
            program: An instance, or a class, which stands for a new instance.
        """
        Program.get_class_info(program)
        info: InstanceInfo = vars(_on_the_cpu(program) if isinstance(program, type) else program)[INFO]
        return info

    @staticmethod
    def get_mlir_module(program: "Program | type[Program]") -> Any:
        """Returns the module before any rewrite, as an object of the MLIR bindings. `str` gives its text.

        Args:
            program: A subclass of Program, or an instance of one.
        """
        with mlir.parsed(Program.get_class_info(program).traced.text) as module:
            return module

    @staticmethod
    def get_compiled_artifact(program: "Program | type[Program]") -> CompiledArtifact:
        """Returns the binary, and compiles it if that has not been done.

        Args:
            program: An instance, or a class, which is compiled for the CPU.

        Raises:
            StageError: If the compiler refuses the module, crashes or hangs.
        """
        return Program.get_info(program).compiled_artifact

    @staticmethod
    def get_state(program: "Program") -> dict[str, np.ndarray]:
        """Returns every global that a method stores to, under a name such as `model.norm.mean`.

        Args:
            program: An instance. A random key is given as its data.
        """
        return state.get_state(*_holder_of(program))

    @staticmethod
    def set_state(program: "Program", values: Mapping[str, object]) -> None:
        """Gives the state new values. Names that are not given stay as they are.

        Args:
            program: An instance.
            values: By the names that `get_state` gives.

        Raises:
            UsageError: If a name is unknown, or a value has another shape or dtype. Nothing is changed then.
        """
        state.set_state(*_holder_of(program), values)

    @staticmethod
    def save_state(program: "Program", path: str | Path, *, overwrite: bool = False) -> None:
        """Writes what `get_state` gives to a file.

        Args:
            program: An instance.
            path: A `.safetensors`, `.npz` or `.irpa` file.
            overwrite: Whether to replace a file that came from elsewhere, which may hold trained weights.

        Raises:
            UsageError: If the file cannot be written, or its format lacks one of the dtypes.
        """
        save_arrays(Path(path), Program.get_state(program), Written.STATE, None if overwrite else OVERWRITE)

    @staticmethod
    def load_state(program: "Program", path: str | Path) -> None:
        """Sets the whole state from a file, as `save_state` writes one.

        Args:
            program: An instance, on any device.
            path: A `.safetensors`, `.npz` or `.irpa` file.

        Raises:
            UsageError: If a name is missing or unknown, or a value does not fit. Nothing is changed then.
        """
        holder, arrays = _holder_of(program), read_arrays(Path(path))
        with file_errors("use", path):
            state.set_state(*holder, arrays, is_whole=True)

    @staticmethod
    def compile(
        program: type[SomeProgram] | SomeProgram,
        device: str = "cpu",
        *,
        config: str | None = None,
        flags: Sequence[str] = (),
        compiler: str | Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache: bool = True,
    ) -> SomeProgram:
        """Returns a new instance, in its first state, whose methods run on a device.

        Args:
            program: A subclass of Program, or an instance of one.
            device: The device's name, such as `cpu` or `cuda:1`. One that is absent compiles, and refuses calls.
            config: A config's name, such as `O2+workarounds`. With none, what IREE is known to get wrong is rewritten.
                `"default"` gives IREE as it is.
            flags: More flags for the compiler.
            compiler: The path of your own `iree-compile`.
            timeout: The seconds that the compile, and each call, may take.
            cache: Whether the compile is looked for and kept in the cache that pytest runs use too.

        Raises:
            StageError: If the compiler refuses the module, crashes or hangs.
            UsageError: If the class is written wrongly, or a name or a flag is unknown.
        """
        class_info = Program.get_class_info(program)
        runner = _OnDevice(class_info.traced, device, config, flags, compiler, timeout, cache)
        return instance_of(
            program if isinstance(program, type) else type(program), InstanceInfo(class_info, lambda: runner)
        )


def _holder_of(program: Program) -> tuple[state.Holder, Sequence[state.Group]]:
    if isinstance(program, type) or INFO not in getattr(program, "__dict__", ()):
        raise ProgramError(
            f"state belongs to an instance of a Program, outside its methods, and not to {program!r:.60}"
        )
    info = vars(program)[INFO]
    return info.runner, info.class_info.traced.groups


def _attribute(program: Program, name: str) -> Any:
    class_info, frame = class_info_of(type(program)), vars(program).get(tracing.FRAME)
    if frame:
        frame.touched.add(name)
        return frame.read(name) if name in class_info.globals else object.__getattribute__(program, name)
    if name in class_info.functions:
        return vars(program)[INFO].caller(name)
    if name in vars(program)[INFO].class_info.traced.state_names:
        raise AttributeError(f"{name} lives in the compiled module; read it with a method that returns self.{name}")
    return object.__getattribute__(program, name)


def _on_the_cpu(cls: type) -> Any:
    """An instance that compiles at its first call."""
    class_info = class_info_of(cls)
    return instance_of(cls, InstanceInfo(class_info, lambda: _OnDevice(class_info.traced)))


class _HostArray(np.ndarray):
    def to_host(self) -> np.ndarray:
        return np.asarray(self)


class IREE:
    """iree.jax's other way to compile a Program. Make one with `IREE.compile_program`.

    It has the Program's methods. Their results are flat, and have `to_host()`, as those of IREE's runtime do.

    Attributes:
        compiled_artifact: The bytes of the `.vmfb`.
    """

    def __init__(self, instance: Program) -> None:
        self._instance = instance
        self.compiled_artifact = Program.get_compiled_artifact(instance).vm_binary

    @classmethod
    def compile_program(
        cls, program: Program | type[Program], backends: Sequence[str] = ("cpu",), runtime: str | None = None
    ) -> Self:
        """Compiles a Program, and returns a new instance of it in its first state.

        Args:
            program: A subclass of Program, or an instance of one.
            backends: A list of one name: a device's, or that of IREE's backend for it, such as `llvm-cpu`.
            runtime: `local-sync` runs CPU code on one thread.

        Raises:
            StageError: If the compiler refuses the module, crashes or hangs.
            UsageError: If `backends` is not a list of one known name.
        """
        if isinstance(backends, str) or len(backends) != 1:
            raise UsageError(f'backends takes a list of one name, such as ["vmvx"], not {backends!r}')
        device = _BACKENDS.get(backends[0], backends[0])
        return cls(Program.compile(program, "cpu-sync" if (device, runtime) == ("cpu", "local-sync") else device))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        functions = () if name.startswith("_") else Program.get_class_info(self._instance).functions
        if name not in functions:
            raise AttributeError(str(unknown_name("function", name, functions)))

        def call(*arguments: Any) -> Any:
            results = [leaf.view(_HostArray) for leaf in jax.tree.leaves(getattr(self._instance, name)(*arguments))]
            return tuple(results) if len(results) > 1 else next(iter(results), None)

        return call
