import argparse
from pathlib import Path

from harness.cli.shared_options import add_compiler_options, remembered_settings, tell
from harness.history.failures import read_failure
from harness.pipeline.runner import Pipeline
from harness.plugin.options import positive
from harness.triage.reduction import reduce_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a failure's folder; reduced.mlir and report.md are written into it")
    parser.add_argument("--seconds", type=positive, default=600, metavar="N", help="the time budget (default: 600)")
    add_compiler_options(parser)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.parent if arguments.folder.name == "run.sh" else arguments.folder
    failure = read_failure(folder)
    with Pipeline(remembered_settings(failure.origin, arguments)) as pipeline:
        ending = reduce_folder(folder, failure, pipeline, arguments.seconds, tell)
    return 130 if ending.interrupted else 0
