import argparse
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from harness.backends.iree.releases import list_releases, require_uv
from harness.cli import finding
from harness.cli.shared_options import remembered, tell
from harness.core.config import Config
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage
from harness.core.target import Target
from harness.core.trial import Trial
from harness.plugin.items import BrokenItem
from harness.plugin.only_collecting import Collected
from harness.run.engine import Engine
from harness.run.options import Options, positive
from harness.run.reproducer import target_here
from harness.run.settings import Settings
from harness.statistics.regressions import MIN_EFFECT
from harness.store.failures import FAILURE_FILE, read_failure
from harness.store.project import compiler_path
from harness.tools.bisect.bisection import Prober, Turn, find_changes, find_flags
from harness.tools.bisect.builds import Build


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version, such as 3.10.0") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    finding.add_selection_arguments(parser, "a failure's folder, or a case")
    parser.usage = "harness bisect (FOLDER | FILE::CASE [pytest's arguments]) [options]"
    parser.epilog = "Give a failure's folder, or pytest's arguments that select one variant on one device."
    over = parser.add_mutually_exclusive_group()
    over.add_argument(
        "--releases",
        type=lambda text: [_version(each) for each in text.split(",") if each.strip() or not text.strip()],
        metavar="A,B,...",
        help="only these releases (default: all that uv can find)",
    )
    over.add_argument("--compilers", nargs="+", metavar="PATH", help="your own builds instead, oldest first")
    over.add_argument("--flags", action="store_true", help="find which of the compile flags matters instead")
    parser.add_argument("--from", dest="oldest", type=_version, metavar="VERSION", help="the oldest release to try")
    parser.add_argument("--to", dest="newest", type=_version, metavar="VERSION", help="the newest release to try")
    parser.add_argument(
        "--pre", action="store_true", help="try the release candidates too, as when --from or --to names one"
    )
    parser.add_argument("--every", action="store_true", help="try them all, to find a change that was undone later")
    parser.add_argument("--metric", choices=("run_seconds", "compile_seconds"), help="look for a slowdown in this")
    parser.add_argument(
        "--min-effect", type=positive, default=MIN_EFFECT, metavar="X", help="the least slowdown (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> int:
    words, options = arguments.paths, Options.parsed(arguments)
    if not (words or options.suite or arguments.k):
        raise UsageError("name a failure's folder, or a case, as in cases/mine.py::softmax")
    if options.compile and not arguments.flags:
        raise UsageError("--iree-compile is for --flags; to bisect your own builds, list them after --compilers")
    first = Path(words[0] if words else "")
    if (first / FAILURE_FILE).is_file() or first.parent.name == "failures":
        if words[1:] or options.device or options.config or arguments.k:
            raise UsageError("a failure's folder remembers its case, its device and its config; name no others")
        return _bisect_folder(first, options, arguments)
    options = replace(options, device=options.device or ["cpu"], no_batch=True)
    return finding.with_selected(arguments, options, lambda collected: _bisect_case(collected, arguments))


def _bisect_case(collected: Collected, arguments: argparse.Namespace) -> int:
    first, *others = items = collected.items
    if isinstance(first, BrokenItem):
        raise UsageError(first.message)
    if others:
        listing = ", ".join(each.nodeid for each in items[:5]) + (", ..." if len(items) > 5 else "")
        raise UsageError(f"bisect takes one variant on one target, and {len(items)} are selected: {listing}")
    engine = collected.setup.engine
    trial = engine.trial(first.subject, first.target)
    if trial.obstacle:
        raise StageError.of(trial.obstacle)
    return _bisect(engine.oracle.settled(trial, trial.calls), first.target, engine.settings, arguments)


def _bisect_folder(folder: Path, options: Options, arguments: argparse.Namespace) -> int:
    failure = read_failure(folder)
    is_compile_only = failure.outcome.stage in (Stage.COMPILE, Stage.IR)
    if not (failure.trial.module and (is_compile_only or failure.trial.calls)):
        raise UsageError(f"there is nothing to bisect in {folder}: the failure came before IREE was at fault")
    settings, stored = remembered(failure.conditions, options)
    with Engine(settings) as engine:
        target = target_here(engine, stored, needs_device=not is_compile_only)
    return _bisect(failure.trial, target, settings, arguments)


def _bisect(trial: Trial, target: Target, settings: Settings, arguments: argparse.Namespace) -> int:
    config, trial = target.config, replace(trial, refusal=None)
    if target.device.control:
        raise UsageError(f"bisect tries builds of IREE, which {target.device_name} does not use; choose another device")
    is_elsewhere = target.present and (target.device.runner or target.is_emulated)
    if is_elsewhere and not (arguments.flags or arguments.compilers):
        raise UsageError(
            f"each release needs its own runtime, and {target.device_name} has only one. "
            "Bisect your own builds with --compilers, or run this on that machine"
        )
    if arguments.metric == "run_seconds":
        target.check_can_be_timed()
        if not trial.calls:
            raise UsageError(f"there is no run to time on {target.name}: the case has no inputs")
    if arguments.flags and not config.flags:
        raise UsageError("there are no flags to choose from; give each with --compile-flag")
    with Prober(trial, target, settings, arguments.metric, arguments.min_effect, tell) as prober:
        if arguments.flags:
            change = find_flags(config, prober.state)
            changes = [change] if change else []
            tell(f"what matters: {change.after.name} ({_states(change)})" if change else "the flags make no difference")
        else:
            changes = find_changes(_builds(config, arguments), prober.state, arguments.every)
            hint = "" if arguments.every else " between the oldest and the newest; --every tries those between too"
            tell("\n".join(map(_describe, changes)) or f"no change{hint}")
    return int(any(change.new.is_bad for change in changes))


def _builds(config: Config, arguments: argparse.Namespace) -> list[Build]:
    if arguments.compilers:
        return [Build(path, replace(config, compiler=compiler_path(path, Path.cwd()))) for path in arguments.compilers]
    require_uv()
    oldest, newest = arguments.oldest, arguments.newest
    candidates = arguments.pre or any(each and each.is_prerelease for each in (oldest, newest))
    versions = sorted(set(arguments.releases or map(Version, list_releases(oldest, newest, candidates))))
    if arguments.pre and not any(each.is_prerelease for each in versions):
        raise UsageError("uv finds no release candidate; set UV_FIND_LINKS to the page on which IREE lists them")
    chosen = [each for each in versions if (oldest or each) <= each <= (newest or each)]
    return [Build(str(each), config, str(each)) for each in chosen]


def _states(change: Turn) -> str:
    return f"{change.old.name} -> {change.new.name}"


def _describe(change: Turn) -> str:
    unknown = ", ".join(build.name for build in change.untestable)
    doubt = f", or at one of the untestable {unknown}" if unknown else ""
    return f"changed at {change.after.name}{doubt}: {_states(change)} (last unchanged: {change.before.name})"
