"""Runs iree-compile in a child process."""

import functools
import os
import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from harness.backends.cache import content_key
from harness.backends.iree.diagnostics import MODULE_FILE, compile_failure
from harness.backends.iree.identity import Ingredients, fingerprint, ingredients_of
from harness.backends.iree.rows import DEVICES
from harness.backends.iree.tools import find_executable, stock_tool
from harness.backends.process.child import Limits, run_tool
from harness.core.artifact import Artifact
from harness.core.config import overridden
from harness.core.cpu_flags import names_the_host
from harness.core.errors import StageError, UsageError
from harness.core.large_constants import write_module
from harness.core.machine import host_cpu
from harness.core.outcome import Stage, Verdict
from harness.core.target import Target

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"  # IREE would otherwise turn f64 into f32 without a word
BASE_FLAGS = ("--iree-input-type=stablehlo", KEEP_F64)
PHASES = (
    "input",
    "abi",
    "preprocessing",
    "global-optimization",
    "dispatch-creation",
    "flow",
    "stream",
    "executable-sources",
    "executable-configurations",
    "executable-targets",
    "hal",
    "vm",
    "asm",
)

_TARGET_CODE = ("*.s", "*.ptx", "*.rocmasm", "*.spirv.mlir", "*.metal")
_OTHER_FRONT_ENDS = ('"tosa.', '"torch.', '"tm_tensor.')
_LEAN_ALLOCATOR = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=4000:glibc.malloc.hugetlb=1"}


class Compiler:
    """One build of iree-compile, with the user's extra flags."""

    def __init__(self, path: str | Path | None = None, extra_flags: Sequence[str] = ()) -> None:
        self.path = stock_tool("iree-compile") if path is None else find_executable(path)
        self.extra_flags = tuple(extra_flags)
        self._identities: dict[tuple[str, ...], tuple[Ingredients, str]] = {}  # by the flags of a user's own device

    def flags(self, target: Target, module: str = "") -> list[str]:
        """Every flag that shapes the artifact. One of the user's replaces ours of the same name."""
        return list(overridden((*overridden(BASE_FLAGS, _input_flags(module)), *target.flags), self.extra_flags))

    def compile(
        self,
        module: str,
        target: Target,
        limits: Limits,
        phases: Collection[str] = (),
        more_flags: Sequence[str] = (),
        lean: bool = False,
    ) -> Artifact:
        """Always really compiles. The IR of all the given phases comes from this one compile.

        A `lean` one gives the same artifact for less CPU time, and its cost is not what a user would see.
        """
        with tempfile.TemporaryDirectory(prefix="harness-") as name:
            folder = Path(name)
            source, output = folder / MODULE_FILE, folder / "module.vmfb"
            write_module(source, module)
            command = [str(self.path), str(source), *self.flags(target, module), *more_flags, "-o", str(output)]
            command += phase_flags(phases, name)
            if lean and not any("mlir-disable-threading" in flag for flag in self.extra_flags):
                command.append("--mlir-disable-threading")
            ending, log = run_tool("the compiler", command, Stage.COMPILE, limits, _LEAN_ALLOCATOR if lean else None)
            log = log.replace(name + os.sep, "")
            if ending.status != 0:
                raise compile_failure(ending, log)
            binary = output.read_bytes() if output.is_file() else b""
            if b"IREE" not in binary[:4096]:  # the identifier of a module's FlatBuffer
                raise StageError(
                    Verdict.ERROR, Stage.COMPILE, "the compiler exited with 0 but wrote no IREE module", log
                )
            figures = {
                "compile_seconds": ending.wall_seconds,
                "compile_cpu_seconds": ending.cpu_seconds,
                "compile_peak_bytes": ending.peak_bytes,
                "artifact_bytes": len(binary),
            }
            return Artifact(binary, {phase: _read_phase(folder, phase) for phase in phases}, figures, log)

    @functools.cached_property
    def _banner(self) -> str:
        command = [str(self.path), *self.extra_flags, "--version"]
        try:
            return run_tool("the compiler", command, Stage.COMPILE, Limits(15))[1]
        except StageError:
            return ""

    def check_flags(self) -> None:
        """A mistyped flag is the user's mistake, not a failure of every case."""
        refusal = self.extra_flags and re.search(r"Unknown command line argument.*|for the -\S+ option.*", self._banner)
        if refusal:
            raise UsageError(f"the compiler refuses a flag: {refusal[0]}")

    @functools.cached_property
    def version(self) -> str:
        found = re.search(r"IREE compiler version (\d[\w.]*)", self._banner)
        return found[1] if found else "unknown"

    def ingredients(self, target: Target) -> Ingredients:
        return self._identified(target)[0]

    def _identified(self, target: Target) -> tuple[Ingredients, str]:
        """Ingredients that are not whole get a digest that no other run has."""
        device_flags = () if DEVICES.get(target.device.name) == target.device else tuple(target.flags)
        if device_flags not in self._identities:
            found = ingredients_of(self.path, (*device_flags, *self.extra_flags))
            settings = found.settings if found.is_whole else [os.urandom(16).hex()]
            digest = content_key(self.version, *settings, list(filter(None, map(fingerprint, found.files))))
            self._identities.setdefault(device_flags, (found, digest))
        return self._identities[device_flags]

    def identity(self, module: str, target: Target) -> str:
        """Equal for two targets that give the same artifact for a module, as cpu and cpu-sync do."""
        flags = self.flags(target, module)
        host = host_cpu() if names_the_host(flags) else ""
        return content_key(self._identified(target)[1], flags, host)

    @property
    def has_side_effects(self) -> bool:
        """Whether the user's flags ask for what a reused or shared compile would not give.

        A substitution goes by an executable's name, which is another in a batch.
        """
        return any(re.search(r"dump|-print-|timing|substitute", flag.partition("=")[0]) for flag in self.extra_flags)


def _input_flags(module: str) -> tuple[str, ...]:
    """The input type stablehlo refuses tuples in a signature, and the dialects of other front ends."""
    has_tuples = "tuple<" in module and re.search(r"func\.func .*tuple<", module)
    return ("--iree-input-type=auto",) if has_tuples or any(each in module for each in _OTHER_FRONT_ENDS) else ()


def phase_flags(phases: Collection[str], folder: str) -> list[str]:
    """Has the compiler write the IR of these phases into a folder."""
    flags = [f"--dump-compilation-phases-to={folder}/phases"] if set(phases) - {"asm"} else []
    if "asm" in phases:
        flags += [f"--iree-hal-dump-executable-{kind}-to={folder}/asm" for kind in ("binaries", "intermediates")]
    return flags


def phase_files(phase: str) -> list[str]:
    """Globs for that IR, within the folder."""
    return [f"asm/{pattern}" for pattern in _TARGET_CODE] if phase == "asm" else [f"phases/*.{phase}.mlir"]


def _read_phase(folder: Path, phase: str) -> str:
    files = [file for pattern in phase_files(phase) for file in sorted(folder.glob(pattern))]
    return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)
