"""The worker that runs the user's Python, and how a function travels to it with all that it depends on."""

import ctypes
import enum
import io
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle
import jax

from harness.backends.process import wire
from harness.sources.case_files import MODULE_PREFIX, import_case_file
from harness.sources.helpers import HELPERS, is_installed

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LIBRARIES = ("harness", "jax", "jaxlib", "numpy")  # even if they run from a checkout
_WORKERS_OWN = ("jax_platforms", "jax_platform_name", "jax_default_device", "JAX_PLATFORMS")


@dataclass(frozen=True)
class _Surroundings:
    """What a function may depend on without naming it."""

    folder: Path
    path: list[str]
    environment: Mapping[str, str]
    jax_config: Mapping[str, Any]
    case_file: Path | None
    case_folders: set[Path]

    @classmethod
    def here(cls) -> Self:
        switches = {
            name: value
            for name, value in jax.config.values.items()
            if name not in _WORKERS_OWN and isinstance(value, int | float | str | enum.Enum | None)
        }
        environment = {name: value for name, value in os.environ.items() if name not in _WORKERS_OWN}
        return cls(Path.cwd(), sys.path, environment, switches, HELPERS.file, HELPERS.folders)

    def adopt(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        os.environ.update(self.environment)
        own = jax.config.values
        for name in own.keys() & self.jax_config.keys():
            if own[name] != self.jax_config[name]:
                jax.config.update(name, self.jax_config[name])
        HELPERS.folders = self.case_folders
        if self.case_file:
            HELPERS.turn_to(self.case_file)


def _users_modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if _is_users(name, module)]


def _is_users(name: str, module: object) -> bool:
    if type(module) is not ModuleType or name != module.__name__ or name.partition(".")[0] in _LIBRARIES:
        return False
    file = vars(module).get("__file__") or ""
    is_library = is_installed(file) or file.startswith(_STANDARD_LIBRARY)
    return name.startswith(MODULE_PREFIX) or (file.endswith(".py") and not is_library)


def _global_of(file: Path, name: str) -> Any:
    return getattr(_imported(file), name)


def _imported(file: Path) -> ModuleType:
    """Once only, or a class would no longer be the class of its instances."""
    loaded = (module for module in _users_modules() if module.__file__ == str(file))
    return next(loaded, None) or import_case_file(file)


class _Pickler(cloudpickle.Pickler):
    """Copies the user's modules as they are now: a second import could draw other random weights."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules = _users_modules()

    def reducer_override(self, obj: Any) -> Any:
        """A native library, and a class that JAX has been told about, only come from an import of their file."""
        is_pytree_class = isinstance(obj, type) and not issubclass(obj, tuple) and jax.tree_util.is_tree_node(obj)
        if is_pytree_class and sys.modules.get(obj.__module__) in self.modules:
            return self._by_import(obj, [sys.modules[obj.__module__]])
        if isinstance(obj, ctypes.CDLL) or isinstance(type(obj), type(ctypes.CFUNCTYPE(None))):
            return self._by_import(obj, self.modules)
        return super().reducer_override(obj)

    def _by_import(self, obj: object, modules: list[ModuleType]) -> Any:
        for module in modules:
            for name, value in vars(module).items():
                if value is obj:
                    return _global_of, (Path(str(module.__file__)), name)
        raise pickle.PicklingError(f"{obj!r} is not a module's global")


def packed(function: Callable[[], Any]) -> dict[str, bytes]:
    """The arguments for PythonService.call."""
    pickler = _Pickler(stream := io.BytesIO())
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in pickler.modules if module.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(function)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return {"surroundings": pickle.dumps(_Surroundings.here()), "function": stream.getvalue()}


class PythonService:
    def call(self, surroundings: bytes, function: bytes) -> bytes:
        pickle.loads(surroundings).adopt()
        try:
            return pickle.dumps(pickle.loads(function)())
        except BaseException as error:  # sys.exit and pytest.skip too: the parent repeats the call, and gets them
            raise RuntimeError(repr(error)) from error


if __name__ == "__main__":
    wire.serve(PythonService())
