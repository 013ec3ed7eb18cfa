"""Makes the target that is shipped for: with a config fit for use, and a CPU that is stated."""

from dataclasses import replace
from typing import Any

from harness.backends.devices import BUILT_IN
from harness.backends.iree.cpus import Cpu, cpu_of, stating_flags
from harness.backends.iree.devices import SMALLEST_KERNEL
from harness.backends.iree.rows import runtime_flags
from harness.core.artifact import Artifact
from harness.core.config import BUILT_IN_CONFIGS, WORKAROUNDS, Config
from harness.core.cpu_flags import CPU_FLAG, FEATURES_FLAG, names_the_host
from harness.core.errors import StageError, UsageError
from harness.core.target import Target
from harness.core.trial import Trial
from harness.run.engine import Engine
from harness.run.setup import Setup
from harness.shipped.loader import architecture, check_machine

_USUAL = BUILT_IN_CONFIGS["O2"].then(BUILT_IN_CONFIGS[WORKAROUNDS])


def shipping_target(setup: Setup, cpu_name: str | None) -> Target:
    """Raises UsageError unless the options name one of IREE's devices, and one config."""
    target = setup.only_target("ship")
    if target.device.backend != BUILT_IN["cpu"].backend:
        raise UsageError(f"{target.device_name} makes no binary that IREE's runtime could load; choose an IREE device")
    if not setup.options.config:
        target = replace(target, config=_USUAL.then(target.config))
    if cpu_name == "host" and (target.device.runner or target.is_emulated):
        cpu_name = None  # that is the device's own CPU, which its flags state already
    if cpu_name:
        # A board's flags list the features that it was found to have, which an older CPU may lack.
        flags = tuple(each for each in target.device.flags if not each.startswith(FEATURES_FLAG))
        target = _with_flags(replace(target, device=replace(target.device, flags=flags)), f"{CPU_FLAG}={cpu_name}")
    elif not names_the_host(setup.engine.backends.flags(target)):
        return target
    cpu = _cpu_for(setup.engine, target)
    if cpu is None:
        raise UsageError(f"--cpu is for a device that runs a CPU's own code, and {target.device_name} does not")
    if cpu_name and not (target.device.runner or target.is_emulated):
        try:
            check_machine(target_entry(target, cpu))
        except UsageError as error:
            cause = str(error).partition(";")[0]
            raise UsageError(f"--cpu {cpu_name} cannot be judged here: {cause}. Ship on such a machine") from None
    return (
        _with_flags(target, *stating_flags(cpu)[:2]) if names_the_host(setup.engine.backends.flags(target)) else target
    )


def check_cpu(engine: Engine, target: Target, artifact: Artifact) -> None:
    """--cpu cannot change a binary that was built elsewhere, so that must need no more than the CPU has."""
    own, wanted = cpu_of(artifact.binary), _cpu_for(engine, target)
    if own and wanted and (lacking := [name for name in own.needs if name not in wanted.needs]):
        raise UsageError(
            f"{artifact.origin} was built for {own.name}, and {wanted.name} lacks {', '.join(lacking)}. "
            "Build it again for that CPU, or leave out --cpu"
        )


def _with_flags(target: Target, *flags: str) -> Target:
    return replace(target, config=target.config.then(Config(flags=flags)))


def _cpu_for(engine: Engine, target: Target) -> Cpu | None:
    """As IREE's own compiler resolves the flags, so that a fault in the user's shows in the cases."""
    flags = tuple(each for each in target.config.flags if each.startswith((CPU_FLAG, FEATURES_FLAG)))
    try:
        return cpu_of(engine.build(Trial(SMALLEST_KERNEL), replace(target, config=Config(flags=flags))).artifact.binary)
    except StageError as error:
        raise UsageError(
            f"the compiler refuses that CPU for {target.device_name}: {error.outcome.message:.500}\n"
            "Give --cpu one of LLVM's names, such as x86-64-v3. Another architecture needs another --device"
        ) from None


def checking_target(cpu: Cpu | None) -> Target:
    """For the small programs that run.sh compares with. They run on the CPU, and IREE's own compiler makes them."""
    flags = stating_flags(cpu) if cpu else (f"{CPU_FLAG}=generic",)
    return Target(BUILT_IN["cpu-sync"], config=Config(flags=flags))


def target_entry(target: Target, cpu: Cpu | None) -> dict[str, Any]:
    """For the manifest."""
    return {
        "device": target.device_name,
        "driver": target.device.driver,
        "chip": target.chip or None,
        "judged_on": target.description,
        "emulated": target.is_emulated,
        "config": target.config.name,
        "threads": target.config.threads if runtime_flags(target) else None,
        "architecture": architecture(cpu.triple.partition("-")[0]) if cpu else None,
        "triple": cpu and cpu.triple,
        "cpu": cpu and cpu.name,
        "cpu_features": cpu.enabled if cpu else [],
        "needs": cpu.needs if cpu else [],
    }
