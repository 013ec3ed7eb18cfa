"""IREE's releases, each installed by uv into a cached folder of its own. uv's own settings choose the index."""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from harness.backends.cache import default_cache_folder
from harness.core.errors import UsageError, missing_extra

_COMPILER, _RUNTIME = "iree-base-compiler", "iree-base-runtime"
_TAG = sys.implementation.cache_tag
_UV_SECONDS = 900


def require_uv() -> None:
    if find_spec("uv") is None:
        raise missing_extra("bisecting IREE's releases", "uv", "bisect")


def _folder() -> Path:
    return default_cache_folder() / "releases" / str(_TAG)


def _uv(command: str, *arguments: str, given: str = "") -> str:
    """Raises UsageError with uv's own words."""
    fixed = ["--quiet", "--color=never", "--no-deps", "--only-binary=:all:", "--python", sys.executable]
    try:
        done = subprocess.run(
            [sys.executable, "-m", "uv", "pip", command, *fixed, *arguments],
            input=given,
            capture_output=True,
            text=True,
            timeout=_UV_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"uv did not finish within {_UV_SECONDS} s") from None
    if done.returncode:
        raise UsageError(" ".join(done.stderr.split())[:300])
    return done.stdout


def list_releases() -> list[str]:
    """Those of the index, and those that are installed already, in no order."""
    found: list[str] = []
    # uv cannot list versions, but it can name the newest one below another.
    while True:
        wanted = f"{_COMPILER}<{found[-1]}" if found else _COMPILER
        try:
            pinned = _uv("compile", "--no-header", "--no-annotate", "-", given=wanted)
        except UsageError:
            break
        if (version := pinned.strip().partition("==")[2]) in ("", *found):
            break
        found.append(version)
    return list({*found, *(path.name for path in _folder().glob("[0-9]*"))})


def install_release(version: str) -> Path:
    """The folder with that release's compiler and runtime. It appears whole, or not at all."""
    folder = _folder() / version
    if compiler_in(folder).is_file():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=folder.parent) as scratch:
        partial = Path(scratch) / version
        minor = ".".join(version.split(".")[:2])  # a patch release may be of the compiler alone
        _uv("install", "--target", str(partial), f"{_COMPILER}=={version}", f"{_RUNTIME}>={minor},<={version}")
        if not compiler_in(folder).is_file():  # or another process was quicker
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder


def compiler_in(folder: Path) -> Path:
    return folder / "iree" / "compiler" / "_mlir_libs" / "iree-compile"
