"""The first code that the other side runs. It arrives as text, and imports the rest from memory.

So nothing is installed there, and the worker is always of the host's own version.
"""

import importlib
import importlib.abc
import importlib.util
import os
import sys
import traceback
from collections.abc import Mapping
from importlib.machinery import ModuleSpec


class Carried(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]  # the stubs disagree
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources  # by path, such as harness/core/dtypes.py

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if self.get_filename(name) in self._sources else None

    def get_filename(self, name: str) -> str:
        stem = name.replace(".", "/")
        return f"{stem}/__init__.py" if f"{stem}/__init__.py" in self._sources else f"{stem}.py"

    def get_data(self, path: str) -> bytes:
        return self._sources[path].encode()


def main(sources: Mapping[str, str], module: str, environment: Mapping[str, str]) -> None:
    """It never returns, or Python would take what follows on the pipe for code."""
    try:
        sys.path[:] = filter(None, sys.path)  # a file in the working directory must not hide a library
        sys.meta_path.insert(0, Carried(sources))
        os.environ.update(environment)
        importlib.import_module("harness.backends.remote.agent").serve(module)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
