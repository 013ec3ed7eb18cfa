import argparse
from pathlib import Path

from harness.run.engine import Engine
from harness.run.settings import Settings, device_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flags", action="store_true", help="show the compiler's flags for each device too")


def run(arguments: argparse.Namespace) -> int:
    table = device_table(Path.cwd())
    width = max(map(len, table))
    with Engine(Settings()) as engine:
        for name, device in table.items():
            target = engine.target(device)
            state = (
                f"available  {device.driver}: {target.description}"
                if target.present
                else f"absent     {target.absence}"
            )
            print(f"{name:{width}}  {state}")
            if arguments.flags:
                print(" " * (width + 1), *engine.compiler.flags(target))
    return 0
