"""What a run ran with, for run.json."""

import functools
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import harness

_PACKAGES = {
    "jax": "jax",
    "jaxlib": "jaxlib",
    "numpy": "numpy",
    "iree_compiler": "iree-base-compiler",
    "iree_runtime": "iree-base-runtime",
}


@functools.cache
def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def versions(own_compiler: str | None = None) -> dict[str, str | None]:
    """`own_compiler` is the version of the user's compiler build, if one replaces the installed one."""
    found = {name: _installed(package) for name, package in _PACKAGES.items()}
    found["iree_compiler"] = own_compiler or found["iree_compiler"]
    return {"harness": harness.__version__, "python": platform.python_version(), **found}


def commit(folder: Path) -> str | None:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None
