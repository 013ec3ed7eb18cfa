import argparse
from dataclasses import replace
from pathlib import Path

from harness.cli.shared_options import remembered, tell
from harness.run.engine import Engine
from harness.run.options import Options, add_run_options, positive
from harness.store.failures import read_failure
from harness.tools.reduce.reduction import reduce_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a failure's folder; reduced.mlir and report.md are written into it")
    parser.add_argument("--seconds", type=positive, default=600, metavar="N", help="the time budget (default: 600)")
    add_run_options(parser, ["compile", "case-timeout"])


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.parent if arguments.folder.name == "run.sh" else arguments.folder
    failure = read_failure(folder)
    settings, target = remembered(failure.conditions, Options.parsed(arguments))
    failure = replace(failure, conditions=replace(failure.conditions, target=target))
    with Engine(settings) as engine:
        ending = reduce_folder(folder, failure, engine, arguments.seconds, tell)
    return 130 if ending.interrupted else 0
