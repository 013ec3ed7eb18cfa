import argparse
import functools
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from harness.backends.iree.releases import list_releases
from harness.cli.shared_options import add_compiler_options, remembered_settings, tell
from harness.core.errors import UsageError
from harness.core.outcome import Stage
from harness.core.target import Target
from harness.core.trial import Trial
from harness.oracle.regressions import MIN_EFFECT
from harness.plugin.items import BrokenItem, CaseItem, RecordedItem
from harness.plugin.options import positive
from harness.plugin.state import RunState
from harness.plugin.visiting import visit_cases
from harness.run.engine import Engine
from harness.run.reproducer import target_of
from harness.run.settings import Settings
from harness.store.failures import FAILURE_FILE, read_failure
from harness.tools.bisect.bisection import Change, Prober, find_changes, find_flags
from harness.tools.bisect.builds import Build

TAKES_PYTEST_ARGUMENTS = True


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version, such as 3.10.0") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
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
    parser.add_argument("--every", action="store_true", help="try them all, to find a change that was undone later")
    parser.add_argument("--metric", choices=("run_seconds", "compile_seconds"), help="look for a slowdown in this")
    parser.add_argument(
        "--min-effect", type=positive, default=MIN_EFFECT, metavar="X", help="the least slowdown (default: %(default)s)"
    )
    parser.add_argument("--compile-flag", action="append", default=[], metavar="FLAG", help="an extra flag; repeatable")
    add_compiler_options(parser)


def run(arguments: argparse.Namespace) -> int:
    words = arguments.pytest_arguments
    if not words:
        raise UsageError("name a failure's folder, or a case, as in cases/mine.py::softmax")
    if arguments.iree_compile and not arguments.flags:
        raise UsageError("--iree-compile is for --flags; to bisect your own builds, list them after --compilers")
    if (Path(words[0]) / FAILURE_FILE).is_file() or "failures" in Path(words[0]).parent.parts[-1:]:
        if words[1:]:
            raise UsageError(f"{words[1]} does not apply to a failure's folder, which remembers its case and device")
        return _bisect_folder(Path(words[0]), arguments)
    has_device = any(word.startswith(("--device", "--iree-device")) for word in words)
    return visit_cases(words if has_device else [*words, "--iree-device=cpu"], functools.partial(_visit, arguments))


def _bisect_folder(folder: Path, arguments: argparse.Namespace) -> int:
    failure = read_failure(folder)
    trial, stage = failure.trial, failure.outcome.stage
    is_compile_only = stage in (Stage.COMPILE, Stage.IR)
    if trial is None or not (is_compile_only or trial.calls()):
        raise UsageError(f"there is nothing to bisect in {folder}: the failure came before IREE was at fault")
    with Engine(Settings()) as engine:
        target = target_of(engine, failure.origin, needs_device=not is_compile_only)
    target = replace(target, absence="only the compile failed") if is_compile_only else target
    return _bisect(trial, target, remembered_settings(failure.origin, arguments), arguments)


def _visit(arguments: argparse.Namespace, state: RunState, items: list[RecordedItem]) -> int:
    item = items[0]
    if isinstance(item, BrokenItem):
        raise UsageError(item.message)
    if len(items) > 1 or not isinstance(item, CaseItem):
        listing = ", ".join(each.nodeid for each in items[:5]) + (", ..." if len(items) > 5 else "")
        raise UsageError(f"bisect takes one variant on one device, and {len(items)} are selected: {listing}")
    compiler = Path(arguments.iree_compile) if arguments.iree_compile else None
    settings = replace(state.engine.settings, compiler=compiler, batch=False)
    settings = replace(settings, timeout=arguments.case_timeout or settings.timeout)
    return _bisect(state.engine.trial(item.subject), item.target, settings, arguments)


def _bisect(trial: Trial, target: Target, settings: Settings, arguments: argparse.Namespace) -> int:
    settings = replace(settings, flags=(*settings.flags, *arguments.compile_flag))
    if arguments.metric == "run_seconds" and not (target.present and trial.calls()):
        raise UsageError(f"there is no run to time on {target.name}: {target.absence or 'the case has no inputs'}")
    if arguments.flags and not settings.flags:
        raise UsageError("there are no flags to choose from; give each with --compile-flag")
    with Prober(trial, target, arguments.metric, arguments.min_effect, tell) as prober:
        if arguments.flags:
            change = find_flags(settings, prober.state)
            changes = [change] if change else []
            tell(f"what matters: {change.after.name} ({_states(change)})" if change else "the flags make no difference")
        else:
            changes = find_changes(_builds(settings, arguments), prober.state, arguments.every)
            hint = "" if arguments.every else " between the oldest and the newest; --every tries those between too"
            tell("\n".join(map(_describe, changes)) or f"no change{hint}")
    return int(any(change.new.is_bad for change in changes))


def _builds(settings: Settings, arguments: argparse.Namespace) -> list[Build]:
    if arguments.compilers:
        return [Build(path, replace(settings, compiler=Path(path))) for path in arguments.compilers]
    versions = sorted(set(arguments.releases or map(Version, list_releases())))
    if not versions:
        raise UsageError("uv finds no release of IREE; check the network and its index, or use --compilers")
    chosen = [each for each in versions if (arguments.oldest or each) <= each <= (arguments.newest or each)]
    return [Build(str(each), settings, str(each)) for each in chosen]


def _states(change: Change) -> str:
    return f"{change.old.name} -> {change.new.name}"


def _describe(change: Change) -> str:
    unknown = ", ".join(build.name for build in change.untestable)
    doubt = f", or at one of the untestable {unknown}" if unknown else ""
    return f"changed at {change.after.name}{doubt}: {_states(change)} (last unchanged: {change.before.name})"
