"""Facts about this machine that decide whether code or timings carry over to another."""

import functools
import hashlib
import os
import platform
from pathlib import Path
from typing import Any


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
