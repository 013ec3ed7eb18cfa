"""Finds out which devices are present, and what to compile for on each."""

import re
from dataclasses import replace

from harness.backends.iree.compiler import Compiler
from harness.backends.process.child import Limits
from harness.backends.runtime import Runtime
from harness.core.errors import StageError
from harness.core.outcome import Stage
from harness.core.target import Device, Target

_PROBE = Limits(seconds=60)
_CUDA_CHIPS = (120, 100, 90, 89, 87, 86, 80, 75, 70, 60)
SMALLEST_KERNEL = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def probe_driver(device: Device, index: int | None, runtime: Runtime) -> Target:
    """Whether it is present. That needs no compiler."""
    runtime.select(device)
    try:
        description = runtime.worker.ask("probe", Stage.LOAD, _PROBE, driver=device.driver, index=index)
    except StageError as error:
        first_line = error.outcome.message.partition("\n")[0]
        return Target(device, index, absence=re.sub(r"^.*?:\d+: [A-Z_]+; ", "", first_line).rstrip(": "))
    return Target(device, index, description=description)


def probe(device: Device, index: int | None, runtime: Runtime, compiler: Compiler) -> Target:
    target = probe_driver(device, index, runtime)
    description = target.description
    if not target.present or not any("{chip}" in flag for flag in device.flags):
        return target
    try:
        chip = runtime.worker.ask("chip", Stage.LOAD, _PROBE, driver=device.driver, index=index)
    except StageError as error:
        return replace(target, absence=f"cannot read the chip of {description}: {error.outcome.message}")
    return with_known_chip(replace(target, description=f"{description} ({chip})"), chip, compiler)


def with_known_chip(target: Target, chip: str, compiler: Compiler) -> Target:
    """The chip itself or, for CUDA, the nearest lower one that IREE knows: it refuses an H100's sm_90."""
    if not chip.startswith("sm_"):
        return replace(target, chip=chip)
    own = int(chip.removeprefix("sm_"))
    for number in (own, *(lower for lower in _CUDA_CHIPS if lower < own)):
        candidate = replace(target, chip=f"sm_{number}")
        try:
            compiler.compile(SMALLEST_KERNEL, candidate, _PROBE)
        except StageError as error:
            if "GPU target" in error.outcome.log:
                continue
        return candidate  # any other failure will show in the cases
    return replace(target, chip=chip)
