"""IREE's devices."""

from collections.abc import Mapping

from harness.core.target import Device, Target

_LOCAL = "--iree-hal-target-device=local"
_LLVM_CPU = (_LOCAL, "--iree-hal-local-target-device-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host")
_CORTEX_A76 = (*_LLVM_CPU[:2], "--iree-llvmcpu-target-triple=aarch64-linux-gnu", "--iree-llvmcpu-target-cpu=cortex-a76")
_CUDA = ("--iree-hal-target-device=cuda", "--iree-cuda-target={chip}")
_VULKAN = "--iree-hal-target-device=vulkan"
_VULKAN_PROFILE = "vp_android_baseline_2022"  # what IREE compiles for when it is told no target

DEVICES: Mapping[str, Device] = {
    device.name: device
    for device in (
        Device("cpu", "local-task", _LLVM_CPU),
        Device("cpu-sync", "local-sync", _LLVM_CPU),
        Device("cpu-aarch64", "local-task", _CORTEX_A76, named_only=True, architecture="aarch64"),
        Device("vmvx", "local-task", (_LOCAL, "--iree-hal-local-target-device-backends=vmvx")),
        Device("vulkan", "vulkan", (_VULKAN, "--iree-vulkan-target={chip}"), _VULKAN_PROFILE, exclusive=True),
        Device("vulkan-baseline", "vulkan", (_VULKAN,), _VULKAN_PROFILE, exclusive=True, named_only=True),
        Device("cuda", "cuda", _CUDA, "sm_80", exclusive=True, baseline="xla-cuda"),
        Device("hip", "hip", ("--iree-hal-target-device=hip", "--iree-rocm-target={chip}"), "gfx942", exclusive=True),
        Device("metal", "metal", ("--iree-hal-target-device=metal",), exclusive=True),
    )
}


def runtime_flags(target: Target) -> tuple[str, ...]:
    """What the runtime, or one of its tools, is told for the target's config. Only one driver has threads."""
    has_threads = target.config.threads and target.device.driver == "local-task"
    return (f"--task_topology_group_count={target.config.threads}",) if has_threads else ()
