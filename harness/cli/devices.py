import argparse
from pathlib import Path

from harness.pipeline.runner import Pipeline
from harness.pipeline.settings import Settings, device_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flags", action="store_true", help="show the compiler's flags for each device too")


def run(arguments: argparse.Namespace) -> int:
    table = device_table(Path.cwd())
    width = max(map(len, table))
    with Pipeline(Settings()) as pipeline:
        for name, device in table.items():
            target = pipeline.target(device)
            state = (
                f"available  {device.driver}: {target.description}"
                if target.present
                else f"absent     {target.absence}"
            )
            print(f"{name:{width}}  {state}")
            if arguments.flags:
                print(" " * (width + 1), *pipeline.compiler.flags(target))
    return 0
