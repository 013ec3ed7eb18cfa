import argparse
import json
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

from harness.cli import finding, measuring
from harness.cli.shared_options import tell
from harness.core.config import parse_configs
from harness.core.tuning import Attempt, Tuning
from harness.report.text.failure import failure_text
from harness.run.listing import Listing
from harness.run.options import Options, positive
from harness.run.setup import Setup
from harness.store.benchmarks import TUNING_FILE
from harness.store.config_writer import check_can_write, table_text, write_config
from harness.store.project import project_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=positive,
        default=300,
        metavar="SECONDS",
        help="how long it may take. It ends sooner if nothing is left to try. Default: 300",
    )
    parser.add_argument("--write", metavar="NAME", help="add the best config to pyproject.toml, under this name")
    measuring.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    return measuring.with_listings(arguments, lambda setup, listings: _tune(setup, listings, arguments, started))


def _tune(setup: Setup, listings: list[Listing], arguments: argparse.Namespace, started: float) -> int:
    from harness.report import build_site
    from harness.report.text.tuning import attempt_line, tuning_lines
    from harness.tools.tune.tuner import NoStart, Progress, Tuner

    def timed(text: str) -> None:
        tell(f"[{time.monotonic() - started:4.0f} s] {text}")

    def ended(attempt: Attempt) -> None:
        timed(attempt_line(attempt))

    file = project_file(setup.root) or setup.root / "pyproject.toml"  # where the next run will look
    if arguments.write is not None:
        check_can_write(file, arguments.write)
    with measuring.new_run(setup, arguments, "tuning") as writer:
        try:
            tuning = Tuner(setup, writer, Progress(timed, ended), started, arguments.budget).tune(listings)
        except NoStart as stop:
            for result, has_script in stop.failures:
                tell(failure_text(result, result.failure and str(writer.folder / result.failure), has_script))
            print("harness tune: the cases must pass before they can be tuned; nothing was written", file=sys.stderr)
            return 1
        writer.write_files(".", {TUNING_FILE: (json.dumps(tuning.to_json(), indent=1) + "\n").encode()})
    print("", *tuning_lines(tuning, writer.folder), sep="\n")
    _hand_over(setup, tuning, arguments, file)
    if tuning.was_interrupted:
        return 130
    tell(f"report: {build_site(arguments.results)}")
    return 0


def _hand_over(setup: Setup, tuning: Tuning, arguments: argparse.Namespace, file: Path) -> None:
    """The table is shown first, so that a file which cannot be written loses nothing."""
    if tuning.was_interrupted and not tuning.has_gain and arguments.write in setup.project.configs:
        tell(f"the config {arguments.write} stays as it was, since the search was stopped before it had found a gain")
        return
    (row,) = parse_configs(setup.options.config or ["default"], setup.project.configs)
    compiler = row.compiler  # that of --iree-compile is this run's own choice, as in any other run
    if compiler and Path(compiler).is_relative_to(file.parent):
        compiler = f"./{Path(compiler).relative_to(file.parent)}"
    config = replace(tuning.config, name=arguments.write or "tuned", compiler=compiler)
    if arguments.write or tuning.has_gain:
        tell(f"\n{table_text(config)}")
    if arguments.write:
        if replaced := write_config(file, config):
            tell(f"it replaces {json.dumps(replaced)}")
        tell(f"written to {file}\nnext: {_ship_command(setup.options, tuning, arguments)}")
    elif tuning.has_gain:
        tell("add that to pyproject.toml, as --write NAME does")


def _ship_command(options: Options, tuning: Tuning, arguments: argparse.Namespace) -> str:
    """For the same cases, with the same compiler."""
    words = [*arguments.paths, *(f"--suite={each}" for each in Options.parsed(arguments).suite)]
    words += [*finding.pytests_options(arguments), "--config", arguments.write]
    words += ["--device", tuning.device] * (tuning.device != "cpu")
    words += ["--iree-compile", options.compile] if options.compile else []
    return shlex.join(["harness", "ship", *words, "-o", "dist"])
