import argparse
from pathlib import Path

from harness.cli.shared_options import add_compiler_options, remembered_settings, tell
from harness.plugin.options import positive
from harness.run.engine import Engine
from harness.store.failures import read_failure
from harness.tools.reduce.reduction import reduce_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a failure's folder; reduced.mlir and report.md are written into it")
    parser.add_argument("--seconds", type=positive, default=600, metavar="N", help="the time budget (default: 600)")
    add_compiler_options(parser)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.parent if arguments.folder.name == "run.sh" else arguments.folder
    failure = read_failure(folder)
    with Engine(remembered_settings(failure.origin, arguments)) as engine:
        ending = reduce_folder(folder, failure, engine, arguments.seconds, tell)
    return 130 if ending.interrupted else 0
