"""What the commands share that time some cases on one target."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.backends.base import RecordsDispatches
from harness.cli import finding
from harness.core.errors import UsageError
from harness.core.progress import showing_progress
from harness.plugin.items import BrokenItem
from harness.plugin.only_collecting import Collected, skip_reason
from harness.run.listing import Listing
from harness.run.options import Options
from harness.run.setup import Setup
from harness.store.runs import RunWriter, new_run_id, run_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    finding.add_selection_arguments(parser, "files, folders or node ids of cases", stored="the run")
    parser.epilog = "It measures one target: cpu, unless you name another."


def with_listings(arguments: argparse.Namespace, work: Callable[[Setup, list[Listing]], int]) -> int:
    options = Options.parsed(arguments)
    if not (arguments.paths or options.suite):
        raise UsageError(f"name the cases, as in: harness {arguments.command} cases/mine.py::my_case")

    def on_collected(collected: Collected) -> int:
        with showing_progress(sys.stderr):
            return work(collected.setup, _listings(collected))

    options = replace(options, device=options.device or ["cpu"], no_batch=True)
    return finding.with_selected(arguments, options, on_collected)


def _listings(collected: Collected) -> list[Listing]:
    target, listings, left_out = collected.setup.only_target("calls are timed"), [], []
    target.check_can_be_timed()
    if not isinstance(collected.setup.engine.backends.of(target), RecordsDispatches):
        raise UsageError(f"{target.device_name} is none of IREE's devices; choose another --device")
    for item in collected.items:
        if isinstance(item, BrokenItem):
            raise UsageError(item.message)
        is_for_another = not item.subject.is_for(target)
        reason = (
            f"it is only for --device {', '.join(item.subject.devices or ())}" if is_for_another else skip_reason(item)
        )
        if reason:
            left_out.append(f"{item.nodeid} is left out: {reason}")
        else:
            listings.append(item.listing)
    if not listings:
        raise UsageError("\n".join(left_out))
    for line in left_out:
        print(line, file=sys.stderr)
    return listings


@contextlib.contextmanager
def new_run(setup: Setup, arguments: argparse.Namespace, kind: str) -> Iterator[RunWriter]:
    """A run that holds no verdicts, and so changes no history of them."""
    record = setup.record(sys.argv[1:], arguments.paths, partial=[f"harness {arguments.command}"])
    record = replace(record, kind=kind, devices=[setup.targets[0].to_json()])
    writer = RunWriter(run_folder(arguments.results, new_run_id()), record)
    try:
        yield writer
    except BaseException:
        writer.finish("interrupted")
        raise
    writer.finish()
