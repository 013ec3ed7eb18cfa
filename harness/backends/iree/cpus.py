"""The CPU that a binary is for. Code for `host` crashes on an older CPU, so what is shipped names its own."""

import re
from dataclasses import dataclass

from harness.core.cpu_flags import CPU_FLAG, FEATURES_FLAG, TRIPLE_FLAG

# A binary holds its target for the error that it raises when no device suits it.
_TARGET = re.compile(rb'#hal\.executable\.target<"llvm-cpu", [ -~]*?target_triple = "[^"]*"')
_SETTING = re.compile(r'(\w+) = "([^"]*)"')

# The instructions that a compiler may emit for arithmetic, by LLVM's name and by Linux's.
_SAME_NAMES = "ssse3 sse4a avx avx2 fma fma4 xop f16c bmi2 movbe popcnt adx gfni avx512f avx512cd avx512vl avx512dq"
LINUX_NAMES = {
    **{name: name for name in f"{_SAME_NAMES} avx512bw avx512ifma avx512vbmi i8mm bf16 sve sve2 sme".split()},
    **{f"avx512{name}": f"avx512_{name}" for name in ("vbmi2", "vnni", "bitalg", "vpopcntdq", "bf16", "fp16")},
    **{f"amx-{name}": f"amx_{name}" for name in ("tile", "int8", "bf16")},
    **{"sse3": "pni", "sse4.1": "sse4_1", "sse4.2": "sse4_2", "bmi": "bmi1", "lzcnt": "abm", "avxvnni": "avx_vnni"},
    **{"dotprod": "asimddp", "fullfp16": "asimdhp", "fp16fml": "asimdfhm", "rdm": "asimdrdm", "lse": "atomics"},
}


@dataclass(frozen=True)
class Cpu:
    name: str
    triple: str
    features: tuple[str, ...]  # as LLVM takes them: +avx2 or -avx512f

    @property
    def enabled(self) -> list[str]:
        return [each[1:] for each in self.features if each.startswith("+")]

    @property
    def needs(self) -> list[str]:
        """What /proc/cpuinfo must list."""
        return [LINUX_NAMES[name] for name in self.enabled if name in LINUX_NAMES]


def cpu_of(binary: bytes) -> Cpu | None:
    """None unless it has code for a CPU."""
    if not (found := _TARGET.search(binary)):
        return None
    settings = dict(_SETTING.findall(found[0].decode()))
    last_word = {each[1:]: each for each in settings.get("cpu_features", "").split(",") if each}
    return Cpu(settings.get("cpu") or "generic", settings["target_triple"], tuple(last_word.values()))


def stating_flags(cpu: Cpu) -> tuple[str, ...]:
    return f"{CPU_FLAG}={cpu.name}", f"{FEATURES_FLAG}={','.join(cpu.features)}", f"{TRIPLE_FLAG}={cpu.triple}"
