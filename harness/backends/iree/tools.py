"""Where the IREE executables are."""

import importlib.util
import os
import shutil
from pathlib import Path

from harness.core.errors import UsageError


def stock_tool(name: str) -> Path:
    """The real binary in the installed wheel. The one on PATH is a Python wrapper that adds 0.25 s."""
    package = importlib.util.find_spec("iree")
    for root in (package.submodule_search_locations or []) if package else []:
        for folder in ("compiler/_mlir_libs", "_runtime_libs"):
            if (tool := Path(root, folder, name)).is_file():
                return tool
    return find_executable(name)


def find_executable(name: str | Path) -> Path:
    path = Path(name).expanduser()
    found = path if path.is_file() else shutil.which(name)
    if found is None:
        raise UsageError(f"cannot find the executable {name}; check the path")
    if not os.access(found, os.X_OK):
        raise UsageError(f"{name} is not executable; run chmod +x on it")
    return Path(found).absolute()
