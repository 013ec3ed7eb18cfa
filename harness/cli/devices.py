import argparse

from harness.core.target import Target
from harness.run.options import Options, add_run_options
from harness.run.setup import Setup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flags", action="store_true", help="show the compiler's flags for each device too")
    add_run_options(parser, ["config"])


def run(arguments: argparse.Namespace) -> int:
    with Setup(Options.parsed(arguments)) as setup:
        table, engine = setup.project.devices, setup.engine
        width = max(map(len, table))
        for name, device in table.items():
            target = engine.probe(Target(device, config=setup.configs[0]))
            state = (
                f"available  {device.driver}: {target.description}"
                if target.present
                else f"absent     {target.absence}"
            )
            print(f"{name:{width}}  {state}")
            if arguments.flags:
                print(" " * (width + 1), *engine.backends.of(target).flags(target))
    return 0
