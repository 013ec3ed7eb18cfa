"""Reads what the compiler's flags say of the CPU."""

from collections.abc import Sequence

from harness.core.machine import architecture_named

CPU_FLAG, FEATURES_FLAG = "--iree-llvmcpu-target-cpu", "--iree-llvmcpu-target-cpu-features"
TRIPLE_FLAG = "--iree-llvmcpu-target-triple"
HOST_FLAGS = (f"{CPU_FLAG}=host", f"{FEATURES_FLAG}=host")


def value_of(name: str, flags: Sequence[str]) -> str:
    """Empty if the flag is not given."""
    return next((flag.partition("=")[2] for flag in reversed(flags) if flag.partition("=")[0] == name), "")


def is_for_a_cpu(flags: Sequence[str]) -> bool:
    return any(flag.endswith("=llvm-cpu") for flag in flags)


def architecture_of(flags: Sequence[str]) -> str:
    """Empty if they leave it to the machine that compiles."""
    return architecture_named(value_of(TRIPLE_FLAG, flags).partition("-")[0]) if is_for_a_cpu(flags) else ""


def names_the_host(flags: Sequence[str]) -> bool:
    """Whether they leave the CPU to be found out."""
    return any(flag.endswith("=host") for flag in flags)


def leaves_the_cpu_open(flags: Sequence[str]) -> bool:
    """Whether a compiler would fill in the CPU or the triple of the machine that it runs on."""
    return is_for_a_cpu(flags) and (names_the_host(flags) or not value_of(TRIPLE_FLAG, flags))
