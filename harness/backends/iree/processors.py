"""Chooses what to compile for on the CPU of another machine, from what its kernel says."""

import re
from collections.abc import Sequence
from dataclasses import replace

from harness.backends.iree.cpus import LINUX_NAMES
from harness.core.config import overridden
from harness.core.cpu_flags import CPU_FLAG, FEATURES_FLAG, HOST_FLAGS, TRIPLE_FLAG, is_for_a_cpu, value_of
from harness.core.machine import Processor
from harness.core.target import Target

# By the part number in ARM's own identity register. LLVM takes a later core to have SVE, which a vendor may leave out,
# so that is compiled for as a generic one with the features that the kernel grants.
_ARM_CORES = {
    0xD03: "cortex-a53",
    0xD04: "cortex-a35",
    0xD05: "cortex-a55",
    0xD07: "cortex-a57",
    0xD08: "cortex-a72",
    0xD09: "cortex-a73",
    0xD0A: "cortex-a75",
    0xD0B: "cortex-a76",
    0xD0C: "neoverse-n1",
    0xD0D: "cortex-a77",
    0xD41: "cortex-a78",
    0xD44: "cortex-x1",
}
# What the name of a core or a level does not imply, as LLVM calls it.
_ARM_FEATURES = ("fullfp16", "dotprod", "fp16fml", "i8mm", "bf16")
_X86_FEATURES = ("avx512vnni", "avx512bf16", "avx512fp16", "avx512vbmi", "avxvnni")
_X86_LEVELS = {  # what each needs beyond the one before
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def other_release(runtime: str, compiler: str) -> str | None:
    """A module may load on a runtime of another release and go wrong there, through no fault of either."""
    theirs, ours = (re.match(r"\d+\.\d+", each) for each in (runtime, compiler))
    if not (theirs and ours) or theirs[0] == ours[0]:
        return None
    return (
        f"its runtime is of IREE {theirs[0]}, and the compiler of {ours[0]}. "
        f"Run this there: pip install 'iree-base-runtime=={ours[0]}.*'"
    )


def on_processor(target: Target, processor: Processor, has_our_emulator: bool) -> Target:
    """The target as it is compiled for there. Our emulator plays the CPU that the flags name, so it is not asked."""
    device, is_emulated = target.device, target.device.emulated or processor.is_emulated or has_our_emulator
    target = replace(target, cores=processor.cores)
    device = replace(device, architecture=processor.architecture, emulated=is_emulated)
    if device.runner or is_emulated:  # XLA would run on another CPU
        device = replace(device, baseline=None)
    if not is_for_a_cpu(device.flags):
        return replace(target, device=device)
    is_native = not (device.runner or has_our_emulator)
    flags = overridden(device.flags, HOST_FLAGS[:1] * is_native)
    try:
        flags = _flags_for(processor, flags)
    except LookupError as error:
        return replace(target, absence=str(error))
    chip = value_of(CPU_FLAG, flags)
    words = [processor.architecture, processor.model or chip, "emulated" * is_emulated]
    target = replace(target, found_flags=tuple(flag for flag in flags if flag not in device.flags))
    return replace(target, device=replace(device, flags=flags), chip=chip, description=", ".join(filter(None, words)))


def with_the_configs_cpu(target: Target) -> Target:
    """For another machine than the compiler's. There `host` is the device's CPU, which its flags already state.

    A config that names another CPU gets that one, without the features that the device's own was found to have.
    """
    config = replace(target.config, flags=tuple(flag for flag in target.config.flags if flag not in HOST_FLAGS))
    if not value_of(CPU_FLAG, config.flags):
        return replace(target, config=config)
    found = [flag for flag in target.found_flags if flag.startswith(FEATURES_FLAG)]
    device = replace(target.device, flags=tuple(flag for flag in target.device.flags if flag not in found))
    return replace(target, device=device, config=config)


def _flags_for(processor: Processor, flags: Sequence[str]) -> tuple[str, ...]:
    """With its triple, and with its own CPU in place of `host`."""
    triple = [f"{TRIPLE_FLAG}={processor.architecture}-linux-gnu"] * (not value_of(TRIPLE_FLAG, flags))
    stated = [flag for flag in flags if flag not in HOST_FLAGS]
    if len(stated) == len(flags):
        return (*flags, *triple)
    name, features = _llvm_names(processor)
    asked = [f"{CPU_FLAG}={name}", *[f"{FEATURES_FLAG}={','.join(features)}"] * bool(features)]
    return (*stated, *triple, *(flag for flag in asked if not value_of(flag.partition("=")[0], stated)))


def _llvm_names(processor: Processor) -> tuple[str, list[str]]:
    def among(names: Sequence[str]) -> list[str]:
        return [f"+{name}" for name in names if LINUX_NAMES[name] in processor.features]

    if processor.architecture == "aarch64":
        # Where cores differ, a thread may move between them, and the features are those that all have.
        core = _ARM_CORES.get(processor.arm_parts[0]) if len(processor.arm_parts) == 1 else None
        return core or "generic", among(_ARM_FEATURES)
    if processor.architecture == "x86_64":
        level = "x86-64"
        for name, needed in _X86_LEVELS.items():
            if not set(needed.split()) <= set(processor.features):
                break
            level = name
        return level, among(_X86_FEATURES)
    raise LookupError(f"its {processor.architecture} CPU cannot be asked; give it {TRIPLE_FLAG} and {CPU_FLAG}")
