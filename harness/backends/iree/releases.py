"""IREE's releases, each installed by uv into a cached folder of its own. uv's own settings choose the index."""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from harness.core.errors import UsageError, missing_extra
from harness.core.machine import default_cache_folder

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


def list_releases(oldest: Version | None = None, newest: Version | None = None, candidates: bool = False) -> list[str]:
    """Those of the index between these two, the newest first. With `candidates`, the release candidates too."""
    bounds = [f">={oldest or '0.dev0'}", *([f"<={newest}"] if newest else [])]

    def resolve(end: str, *more_bounds: str) -> str:
        options = [f"--resolution={end}", f"--prerelease={'allow' if candidates else 'disallow'}"]
        wanted = _COMPILER + ",".join([*bounds, *more_bounds])
        return _uv("compile", "--no-header", "--no-annotate", *options, "-", given=wanted).strip().partition("==")[2]

    # uv cannot list versions, but it can name the newest one below another. The oldest says where that ends, so
    # that any failure on the way is a real one.
    try:
        last, found = resolve("lowest"), [resolve("highest")]
        while found[-1] != last:
            found.append(resolve("highest", f"<={found[-1]}", f"!={found[-1]}"))
    except UsageError as error:
        installed = ",".join(sorted((path.name for path in _folder().glob("[0-9]*")), key=Version))
        remedy = f"--releases, such as the installed {installed}" if installed else "--releases"
        raise UsageError(f"cannot list IREE's releases; name them with {remedy}. uv says: {error}") from None
    return found


def install_release(version: str) -> Path:
    """The folder with that release's compiler and runtime. It appears whole, or not at all."""
    folder = _folder() / version
    if compiler_in(folder).is_file():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=folder.parent) as scratch:
        partial = Path(scratch) / version
        _uv("install", "--target", str(partial), f"{_COMPILER}=={version}", _runtime_for(Version(version)))
        if not compiler_in(folder).is_file():  # or another process was quicker
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
    return folder


def _runtime_for(compiler: Version) -> str:
    """A patch release may be of the compiler alone. A candidate is built together with its runtime."""
    if compiler.is_prerelease:
        return f"{_RUNTIME}=={compiler}"
    return f"{_RUNTIME}>={compiler.major}.{compiler.minor},<={compiler}"


def compiler_in(folder: Path) -> Path:
    return folder / "iree" / "compiler" / "_mlir_libs" / "iree-compile"
