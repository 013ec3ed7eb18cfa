"""Imports a case file, which may have any name and need not lie in a package."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import harness

_PACKAGE = Path(harness.__file__).parent
SHIPPED_CASES = _PACKAGE / "cases" if (_PACKAGE / "cases").is_dir() else _PACKAGE.parent / "cases"


def import_case_file(path: Path) -> ModuleType:
    # Appended, so that neighbours can be imported and a case file called random.py shadows nothing.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = f"harness_case_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
