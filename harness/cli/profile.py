import argparse
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from harness.cli import measuring, outputs
from harness.cli.shared_options import tell
from harness.core.atomic import write_atomically
from harness.core.config import DEFAULT_CONFIG, without_target
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Kind, Outcome, Verdict
from harness.core.progress import stage
from harness.core.trial import Call, Trial, working_calls
from harness.report.text.failure import failure_text
from harness.run.listing import Listing
from harness.run.options import count
from harness.run.setup import Setup
from harness.store.benchmarks import PROFILE_FILE, TRACE_FILE
from harness.store.ownership import NotOurs, holds_nothing
from harness.store.runs import RunWriter

# How a profile and a trace start.
_OUR_OWN = re.compile(rb'\{\s*"format": \d+,\s*"id": .*\s*"target":|\{"traceEvents": \[\{"ph": "M"')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the whole profile there too")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write the trace for ui.perfetto.dev there too")
    parser.add_argument("--lines", type=count, default=10, metavar="N", help="the most lines to show. Default: 10")
    parser.add_argument(
        "--call", metavar="NAME", help="only this size (n=8) or this method. Default: one call of each, added up"
    )
    outputs.add_force(parser)
    measuring.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    for file in filter(None, (arguments.json, arguments.trace)):
        if file.is_dir():
            raise UsageError(f"{file} is a folder; name a file")
        if not (arguments.force or holds_nothing(file) or _OUR_OWN.match(file.read_bytes())):
            raise NotOurs(file, outputs.FORCE)
    if arguments.json and arguments.trace and arguments.json.resolve() == arguments.trace.resolve():
        raise UsageError("--json and --trace need a file each")
    return measuring.with_listings(arguments, lambda setup, listings: _profile_each(setup, listings, arguments))


def _profile_each(setup: Setup, listings: list[Listing], arguments: argparse.Namespace) -> int:
    from harness.report import build_site

    if len(listings) > 1 and (arguments.json or arguments.trace):
        ids = "".join(f"\n  {shlex.quote(each.id)}" for each in listings[:20])
        raise UsageError(f"--json and --trace hold one profile, and {len(listings)} were chosen. Name one:{ids}")
    status = 0
    for listing in listings:
        with measuring.new_run(setup, arguments, "profile") as writer, stage(listing.id):
            status |= _profile(setup, listing, arguments, writer)
        setup.engine.forget([listing.subject])
    tell(f"report: {build_site(arguments.results)}")
    return status


def _profile(setup: Setup, listing: Listing, arguments: argparse.Namespace, writer: RunWriter) -> int:
    from harness.report.text.profile import profile_lines
    from harness.tools.profile.perfetto import trace_text
    from harness.tools.profile.profiler import Profiler

    engine, trial = setup.engine, setup.engine.trial(listing.subject, listing.target)
    if trial.artifact or trial.refusal:
        why = "checks a binary that was built elsewhere, which has no lines" if trial.artifact else "expects a refusal"
        print(f"{listing.id} cannot be profiled: it {why}", file=sys.stderr)
        return 2
    calls = _chosen_calls(trial, arguments.call)
    outcome = engine.judge_subject(listing.subject, listing.target)
    is_red, state = _told_verdict(setup, listing, outcome, writer)
    if not (outcome.calls and calls) or any(each.kind in (Kind.STOPPED, Kind.OUT_OF_MEMORY) for each in outcome.calls):
        tell(f"{listing.id} did not run to its end, so there is nothing to profile")
        return 1
    try:
        built = engine.build(engine.trials.with_locations(listing.subject, trial), listing.target)
        profile, timelines = Profiler(engine, trial, built).profile(listing.id, calls)
    except StageError as error:
        print(f"{listing.id} ran, but could not be profiled: {error}", file=sys.stderr)
        return 1
    profile = replace(profile, verdict=state)
    texts = {PROFILE_FILE: json.dumps(profile.to_json(), indent=1) + "\n", TRACE_FILE: trace_text(timelines)}
    writer.write_files(".", {name: text.encode() for name, text in texts.items()})
    for line in profile_lines(profile, arguments.lines):
        tell(line)
    if outcome.verdict is not Verdict.PASS:
        tell(f"  these are the times of a program that did not pass ({state})")
    for file, name in ((arguments.json, PROFILE_FILE), (arguments.trace, TRACE_FILE)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, texts[name])
    tell(f"  trace for ui.perfetto.dev: {arguments.trace or writer.folder / TRACE_FILE}")
    if listing.target.config.name == DEFAULT_CONFIG:
        device = [] if listing.target.device_name == "cpu" else ["--device", listing.target.device_name]
        case = listing.id if listing.subject.label else without_target(listing.id, listing.target.name)
        tell(f"  try: {shlex.join(['harness', 'tune', case, *device])}")
    return int(is_red)


def _chosen_calls(trial: Trial, name: str | None) -> list[Call]:
    calls = [trial.calls[number] for number in working_calls(trial)]
    names = {call: [call.function, *(f"{size}={value}" for size, value in call.sizes.items())] for call in calls}
    chosen = [call for call in calls if name is None or set(name.replace(" ", "").split(",")) <= set(names[call])]
    if calls and not chosen:
        known = dict.fromkeys(each for own in names.values() for each in own)
        raise UsageError(f"--call {name}: the case makes no such call. It has {', '.join(known)}")
    return chosen


def _told_verdict(setup: Setup, listing: Listing, outcome: Outcome, writer: RunWriter) -> tuple[bool, str]:
    """Whether it is a new failure, and its state."""
    from harness.oracle.worsening import state_of
    from harness.run.verdicts import recorded

    result, files = recorded(setup, listing, outcome)
    if result.failure:
        writer.write_files(result.failure, files)
    if result.verdict.is_failure:
        tell(failure_text(result, result.failure and str(writer.folder / result.failure), "run.sh" in files))
    if result.known:
        tell(f"  a known issue: {result.reason}" + f"; it passes with {result.workaround}" * bool(result.workaround))
    return result.is_red and not result.fixed, state_of(result)
