"""The arguments with which a command selects cases. They are pytest's, and pytest applies them."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.core.errors import UsageError
from harness.plugin.only_collecting import Collected, with_collected
from harness.run.options import Options, add_run_options

_SUITE = "suite-"
_PASSED_ON = {"-k": "EXPRESSION", "-m": "EXPRESSION", "--deselect": "ID", "--ignore": "PATH", "--rootdir": "DIR"}
_PASSED_ON |= {"-c": "FILE", "-p": "PLUGIN"}
# pytest's options that only shape its own run or output.
_IDLE_SWITCHES = ("-q", "--quiet", "-v", "--verbose", "-x", "--exitfirst", "-s", "--no-header", "--disable-warnings")
_IDLE_OPTIONS = ("-n", "--numprocesses", "-W", "-r", "--tb", "--color", "--maxfail")


def add_selection_arguments(parser: argparse.ArgumentParser, paths_help: str, stored: str = "") -> None:
    """A command that stores a run says which, and so gets --results."""
    parser.allow_abbrev = False
    parser.add_argument("paths", nargs="*", metavar="PATH", help=paths_help)
    for option, value in _PASSED_ON.items():
        parser.add_argument(option, action="append", default=[], metavar=value, help="as in pytest")
    parser.add_argument(*_IDLE_SWITCHES, action="count", help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_OPTIONS, help=argparse.SUPPRESS)
    results_help = f"where {stored} goes. Default: reports" if stored else argparse.SUPPRESS
    parser.add_argument("--results", type=Path, default="reports", metavar="DIR", help=results_help)
    add_run_options(parser)


def why_partial(arguments: argparse.Namespace) -> list[str]:
    reasons = [f"{option} {values[-1]}" for option, values in (("-k", arguments.k), ("-m", arguments.m)) if values]
    reasons += ["--deselect"] * bool(arguments.deselect)
    return reasons + ["single cases were named"] * any("::" in word for word in arguments.paths)


def pytests_options(arguments: argparse.Namespace) -> list[str]:
    return [word for name in _PASSED_ON for value in getattr(arguments, name.lstrip("-")) for word in (name, value)]


def with_selected(arguments: argparse.Namespace, options: Options, work: Callable[[Collected], int]) -> int:
    """With no path and no suite, the shipped cases are selected."""

    # pytest takes no node id of a suite as a path, so that suite is collected, and its other programs are dropped.
    ids = {word: word.partition("::")[0] for word in arguments.paths if word.startswith(_SUITE) and "::" in word}
    narrowed = [name for name in dict.fromkeys(ids.values()) if name.removeprefix(_SUITE) not in options.suite]
    options = replace(options, suite=[*options.suite, *(name.removeprefix(_SUITE) for name in narrowed)])

    def on_some(collected: Collected) -> int:
        names = {item: {item.nodeid, item.nodeid.partition("[")[0]} for item in collected.items}
        for word in ids.keys() - set().union(*names.values()):
            raise UsageError(f"there is no case {word}; pytest lists them with --suite and --collect-only")
        items = [item for item in names if names[item] & ids.keys() or item.nodeid.partition("::")[0] not in narrowed]
        if not items:
            raise UsageError("no case was selected; name a file or a folder of cases")
        return work(replace(collected, items=items))

    # Either is an option of ours, which starts the plugin before anything is collected.
    words = [f"--iree-suite={each}" for each in options.suite] or ["--iree-shipped-cases"]
    words += pytests_options(arguments)
    paths = [word for word in arguments.paths if word not in ids]
    if paths and all("::" in word for word in paths) and not arguments.m:
        words += ["-m", "download or not download"]  # to name a case is to ask for its download
    return with_collected([*words, *paths], options, on_some)
