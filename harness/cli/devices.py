import argparse
from dataclasses import replace

from harness.backends.devices import install_device
from harness.cli.shared_options import TARGET_OPTIONS, tell
from harness.core.outcome import Verdict
from harness.core.target import Target, parse_devices
from harness.run.engine import Engine
from harness.run.options import Options, add_run_options
from harness.run.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flags", action="store_true", help="show the compiler's flags for each device too")
    parser.add_argument("--check", action="store_true", help="run a few small programs on each device that is present")
    parser.add_argument(
        "--install", choices=["cpu-aarch64"], type=str.lower, help="fetch what this device needs into your cache"
    )
    add_run_options(parser, TARGET_OPTIONS)


def run(arguments: argparse.Namespace) -> int:
    """With --check or --install, 1 if a program goes wrong or a device that was named is absent."""
    options, is_sound = Options.parsed(arguments), True
    if arguments.install:
        install_device(arguments.install, tell)
        options = replace(options, device=options.device or [arguments.install])
    with Setup(options) as setup:
        setup.check()
        table, engine = setup.project.devices, setup.engine
        devices = parse_devices(options.device or table, table)
        targets = [Target(*device, config=config) for device in devices for config in setup.configs]
        width = max(len(target.name) for target in targets)
        for target in targets:
            if target.device.control and target.device.exclusive and not options.device:
                tell(
                    f"{target.name:{width}}  not tried  JAX would open the card; ask with --device {target.device_name}"
                )
                continue
            target = setup.under(target.config, engine.probe(target))
            tell(f"{target.name:{width}}  {_state(target)}")
            details = [" ".join(engine.backends.flags(target))] if arguments.flags else []
            if arguments.check and target.present:
                is_right, lines = _checked(engine, target)
                is_sound, details = is_sound and is_right, details + lines
            elif (arguments.check or arguments.install) and options.device and not target.present:
                is_sound = False
            for line in filter(None, details):
                tell(f"{'':{width}}  {line}")
    return 0 if is_sound else 1


def _state(target: Target) -> str:
    if not target.present:
        return "absent     " + ": ".join(str(target.absence).splitlines())
    compiled_for = f"; compiled for {target.chip}" if target.chip else ""
    return f"available  {target.device.driver}: {target.description}{compiled_for}"


def _checked(engine: Engine, target: Target) -> tuple[bool, list[str]]:
    from harness.tools.device_check import check_device  # imports JAX

    outcomes = check_device(engine, target)
    right = [name for name, outcome in outcomes.items() if outcome.verdict is Verdict.PASS]
    lines = [f"right      {', '.join(right)}"] if right else []
    for name, outcome in outcomes.items():
        if name not in right:
            first, *rest = f"{name}: {outcome.verdict} at {outcome.stage}: {outcome.message}".splitlines()[:2]
            lines += [f"WRONG      {first:.200}", *(f"             {line:.200}" for line in rest)]
    return len(right) == len(outcomes), lines
