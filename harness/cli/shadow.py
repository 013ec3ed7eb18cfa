import argparse
import runpy

from harness.sources.shadow.jax_adapter import watching


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script")


def run(arguments: argparse.Namespace) -> int:
    with watching() as spy:
        runpy.run_path(arguments.script, run_name="__main__")
    print(f"{spy.call_count} programs seen, and none judged")
    return 1
