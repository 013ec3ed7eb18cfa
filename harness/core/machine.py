"""Facts about this machine that decide whether code or timings carry over to another."""

import contextlib
import functools
import hashlib
import os
import platform
from array import array
from pathlib import Path
from typing import Any, NamedTuple

_OTHER_NAMES = {"arm64": "aarch64", "amd64": "x86_64"}
_EMULATORS = ("qemu", "rosetta", "box64", "FEX")
# By the entry of the auxiliary vector and its bit. An old qemu shows the host's /proc/cpuinfo, but these are its own.
_ARM_CAPABILITIES = {"asimdhp": (16, 10), "asimddp": (16, 20), "asimdfhm": (16, 23), "i8mm": (26, 13), "bf16": (26, 14)}
_ARM_LIMITED = 0x41


class Processor(NamedTuple):
    """What a compiler must know of a CPU that it does not run on."""

    architecture: str
    features: list[str]  # as Linux names them
    arm_parts: list[int]  # the kinds of core, by ARM's numbers; 0 stands for another maker's
    model: str
    is_emulated: bool
    cores: int = 1


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harness"


def architecture_named(name: str) -> str:
    return _OTHER_NAMES.get(name.lower(), name.lower())


def this_architecture() -> str:
    return architecture_named(platform.machine())


def this_processor() -> Processor:
    is_emulated, facts = False, _cpu_facts()
    with contextlib.suppress(OSError):  # an emulator hides itself in /proc/self, and not here
        is_emulated = Path("/proc/thread-self/exe").readlink().name.startswith(_EMULATORS)
    model = "" if is_emulated else facts.get("model name", "")
    if this_architecture() != "aarch64":
        return Processor(this_architecture(), facts.get("flags", "").split(), [], model, is_emulated, usable_cores())
    granted: dict[int, int] = {}
    with contextlib.suppress(OSError):
        vector = array("Q", Path("/proc/self/auxv").read_bytes())
        granted = dict(zip(vector[::2], vector[1::2], strict=True))
    features = [name for name, (entry, bit) in _ARM_CAPABILITIES.items() if granted.get(entry, 0) >> bit & 1]
    registers = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/regs/identification/midr_el1")
    identities = {int(each.read_text(), 16) for each in registers}
    parts = {each >> 4 & 0xFFF if each >> 24 == _ARM_LIMITED else 0 for each in identities}
    return Processor("aarch64", features, sorted(parts), model, is_emulated, usable_cores())


@functools.cache
def _cpu_facts() -> dict[str, str]:
    try:
        with Path("/proc/cpuinfo").open() as file:
            first = file.read(2**14).partition("\n\n")[0]
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}


def host_cpu() -> str:
    """What a target of "host" resolves to."""
    keys = ("vendor_id", "cpu family", "model", "model name", "flags", "Features", "CPU implementer", "CPU part")
    facts = _cpu_facts()
    return " ".join([platform.machine(), *(facts.get(key, "") for key in keys)]) if facts else str(platform.uname())


def cpu_features() -> list[str]:
    """The architecture, and those of its extensions that code for "host" may use."""
    listed = (_cpu_facts().get("flags") or _cpu_facts().get("Features") or "").split()
    used = ("sse", "ssse", "avx", "amx", "fma", "f16c", "bmi", "gfni", "asimd", "fphp", "sve", "i8mm", "bf16")
    return [platform.machine(), *(name for name in listed if name.startswith(used))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def describe_machine() -> dict[str, Any]:
    """The id leaves the host name out: CI runners of one kind get a new name every night."""
    facts = {
        "system": platform.system(),
        "cpu": _cpu_facts().get("model name") or platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(memory_bytes() / 2**30),
    }
    return {"id": hashlib.sha256(f"{facts}{host_cpu()}".encode()).hexdigest()[:12], "name": platform.node(), **facts}


def resident_bytes() -> int:
    """Of this process."""
    import psutil  # a bundle's host lacks it

    return int(psutil.Process().memory_info().rss)
