"""IREE's runtime for aarch64 under qemu-user: Debian's own Python, and the wheels of the runtime and of NumPy."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.machine import default_cache_folder

ARCHITECTURE = "aarch64"
INSTALL = "harness devices --install cpu-aarch64"
_QEMU = ("qemu-aarch64", "qemu-aarch64-static")
_DEBIAN_PACKAGES = ("python3-minimal", "libpython3-stdlib", "libstdc++6")
_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux_2_17_aarch64", "manylinux2014_aarch64")
_PACKAGES = "usr/lib/python3/dist-packages"
_TOOL = "tools/iree-run-module"
_THIS_MACHINES = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "LD_LIBRARY_PATH", "LD_PRELOAD")
_NO_QEMU = "qemu-aarch64 is not on PATH; install the system package qemu-user"
# For run.sh, which checks a binary with IREE's own tool.
_RUN_MODULE = f"""#!/bin/sh
root=$(cd "$(dirname "$0")/.." && pwd)
qemu=$(command -v {_QEMU[0]} || command -v {_QEMU[1]})
exec "$qemu" -cpu "${{QEMU_CPU:-max}}" -L "$root" "$root/{_PACKAGES}/iree/_runtime_libs/iree-run-module" "$@"
"""


def home() -> Path:
    """Each release of the runtime has its own, so an upgrade never meets an old one."""
    return default_cache_folder() / "emulated" / f"{ARCHITECTURE}-{version('iree-base-runtime')}"


def _qemu() -> str | None:
    return next(filter(None, map(shutil.which, _QEMU)), None)


def absence() -> str | None:
    reasons = [_NO_QEMU] * (not _qemu()) + [f"its runtime is not installed; run {INSTALL}"] * (not home().is_dir())
    return ", and ".join(reasons) or None


def command(cpu: str, root: Path | None = None) -> tuple[tuple[str, ...], str]:
    """The runner, and its Python. It is that very core if qemu has it, so that a foreign instruction is refused."""
    root, qemu = root or home(), _qemu() or _QEMU[0]
    unset = [word for name in _THIS_MACHINES for word in ("-U", name)]
    core = cpu if cpu in _cores(qemu) else "max"
    return (qemu, "-cpu", core, "-L", str(root), *unset, "-E", "PYTHONNOUSERSITE=1"), str(root / "usr/bin/python3")


@functools.cache
def _cores(qemu: str) -> list[str]:
    return subprocess.run([qemu, "-cpu", "help"], capture_output=True, text=True, check=False).stdout.split()


def choosing_run_module(architecture: str) -> list[str]:
    """Lines for a run.sh that has `fail`. They set $run_module to the iree-run-module that can run such a binary."""
    elsewhere = f"the binary is for {architecture}: run this script on such a machine"
    tool = '"${XDG_CACHE_HOME:-$HOME/.cache}"/harness/' + f"{home().relative_to(default_cache_folder())}/{_TOOL}"
    emulating = f"run_module={tool}; [ -x \"$run_module\" ] || fail '{elsewhere}, or after {INSTALL}' 127"
    otherwise = emulating if architecture == ARCHITECTURE else f"fail {shlex.quote(elsewhere)} 127"
    return [
        'case "$(uname -m | sed s/arm64/aarch64/)" in',
        f"  {shlex.quote(architecture)}) run_module=iree-run-module;;",
        f"  *) {otherwise};;",
        "esac",
    ]


def install(tell: Callable[[str], None]) -> None:
    """It needs no root. The folder appears whole, or not at all."""
    if not _qemu():
        raise UsageError(f"{_NO_QEMU}, and run this again")
    if home().is_dir():
        return
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise UsageError(
            "Debian's Python for ARM is fetched with the system packages apt and dpkg, which are not on PATH. "
            "Without them, give a device of your own a runner, such as an arm64 container"
        )
    home().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".installing-", dir=home().parent) as scratch:
        root = Path(scratch, "root")
        tell("fetching Python for arm64 with apt")
        _unpack_python(Path(scratch), root)
        tell(f"fetching IREE's runtime {version('iree-base-runtime')} and NumPy with pip")
        _add_wheels(root)
        tell("trying it")
        runner, python = command("max", root)
        _run([*runner, python, "-c", "import iree.runtime, hashlib, json, runpy, socket, statistics"], "start it")
        if not home().is_dir():  # or another process was quicker
            root.rename(home())


def _unpack_python(scratch: Path, root: Path) -> None:
    """apt uses this machine's sources and keys, with lists of its own, and installs nothing."""
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    # The system's hooks would clean its own cache, so they are cleared in a file that is read after them.
    hooks = ("APT::Update::Pre-Invoke", "APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success")
    (scratch / "apt.conf").write_text("".join(f"#clear {hook};\n" for hook in (*hooks, "APT::Architectures")))
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures::": "arm64",
        "APT::Sandbox::User": "root" if os.geteuid() == 0 else "_apt",
        "Dir::State::Lists": scratch / "lists",
        "Dir::State::status": scratch / "status",
        "Dir::Cache": scratch,
        "Dir::Cache::archives": scratch / "archives",
        "Debug::NoLocking": "true",
    }
    apt = ["apt-get", "-qq", "-c", str(scratch / "apt.conf"), *(f"-o{key}={each}" for key, each in settings.items())]
    # A source that has nothing for arm64 fails, and does no harm if another has the packages.
    updated = subprocess.run([*apt, "update"], capture_output=True, text=True, check=False)
    fetch = [*apt, "install", "--yes", "--download-only", "--no-install-recommends", *_DEBIAN_PACKAGES]
    _run(fetch, "fetch Python for arm64; apt needs a source that has it, as Debian's do", updated.stderr)
    for package in sorted((scratch / "archives").glob("*.deb")):
        _run(["dpkg-deb", "--extract", str(package), str(root)], f"unpack {package.name}")
    if not (root / "lib").exists():  # since Debian 13, no package makes this link
        (root / "lib").symlink_to("usr/lib")


def _add_wheels(root: Path) -> None:
    python = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    options = ["--quiet", "--only-binary=:all:", f"--python-version={python}", f"--target={root / _PACKAGES}"]
    wanted = [f"{name}=={version(name)}" for name in ("iree-base-runtime", "ml_dtypes")]
    platforms = [f"--platform={each}" for each in _PLATFORMS]
    _run([sys.executable, "-m", "pip", "install", *options, *platforms, *wanted], "fetch IREE's runtime for aarch64")
    (root / _TOOL).parent.mkdir()
    (root / _TOOL).write_text(_RUN_MODULE)
    (root / _TOOL).chmod(0o755)


def _run(words: Sequence[str], job: str, earlier: str = "") -> None:
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        said = " ".join(f"{earlier} {done.stderr}".split())[-600:]
        raise UsageError(f"cannot {job}. {Path(words[0]).name} says: {said}")
