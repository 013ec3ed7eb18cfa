"""Selects cases for a command that does something other than run them, with the arguments that pytest takes."""

import argparse
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.cli.expressions import matcher
from harness.core.case import as_tuple
from harness.core.errors import UsageError
from harness.run.listing import Listing, chosen_units, listings
from harness.run.options import Options, add_run_options
from harness.run.setup import Setup
from harness.sources import case_files
from harness.sources.declared import declared_subjects, is_declared_here
from harness.sources.helpers import HELPERS
from harness.sources.suites import named_suites

_ROOT_FILES = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")
_NOT_SEARCHED = ("venv", "build", "dist", "node_modules", "site-packages")
# pytest's options that only shape its own run or output.
_IDLE_SWITCHES = ("-q", "--quiet", "-v", "--verbose", "-x", "--exitfirst", "-s", "--no-header", "--disable-warnings")
_IDLE_OPTIONS = ("-n", "--numprocesses", "-p", "-W", "-r", "--tb", "--color", "--maxfail", "--results")


@dataclass(frozen=True)
class Broken:
    """A file that cannot be imported, or a case that is declared wrongly."""

    id: str
    case: str
    message: str


def add_selection_arguments(parser: argparse.ArgumentParser, paths_help: str) -> None:
    parser.allow_abbrev = False
    parser.add_argument("paths", nargs="*", metavar="PATH", help=paths_help)
    parser.add_argument("-k", dest="keyword", default="", metavar="EXPRESSION", help="as in pytest")
    parser.add_argument("-m", dest="marks", default="", metavar="EXPRESSION", help="as in pytest")
    parser.add_argument("--deselect", action="append", default=[], metavar="ID", help="as in pytest")
    parser.add_argument("--ignore", action="append", default=[], type=Path, metavar="PATH", help="as in pytest")
    parser.add_argument("--rootdir", type=Path, metavar="DIR", help="as in pytest")
    parser.add_argument(*_IDLE_SWITCHES, action="count", help=argparse.SUPPRESS)
    parser.add_argument(*_IDLE_OPTIONS, help=argparse.SUPPRESS)
    add_run_options(parser)


def setup_for(arguments: argparse.Namespace, options: Options) -> Setup:
    """Its root is the one that pytest would choose, so that node ids are the same."""
    paths = [_path(word) for word in arguments.paths] or [Path.cwd()]
    common = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    marked = [folder for folder in (common, *common.parents) if any((folder / name).is_file() for name in _ROOT_FILES)]
    shared = Path(os.path.commonpath([common, Path.cwd()]))
    root = arguments.rootdir or next(iter(marked), common if shared == shared.parent else shared)
    return Setup(options, root=root.absolute())


def why_partial(arguments: argparse.Namespace) -> list[str]:
    reasons = {
        f"-k {arguments.keyword}": arguments.keyword,
        f"-m {arguments.marks}": arguments.marks,
        "--deselect": arguments.deselect,
        "single cases were named": any("::" in word for word in arguments.paths),
    }
    return [reason for reason, applies in reasons.items() if applies]


def find(setup: Setup, arguments: argparse.Namespace) -> list[Listing | Broken]:
    """With no path and no suite, the shipped cases."""
    setup.check()
    setup.start_probing()
    found: dict[str, Listing | Broken] = {}
    for word in arguments.paths or ([] if setup.options.suite else [str(case_files.SHIPPED_CASES)]):
        found |= {each.id: each for each in _found_at(setup, word, arguments.ignore)}
    for name, suite in named_suites(setup.options.suite, setup.start).items():
        rules_file = setup.rules_file(None) or suite.rules_file
        found |= {each.id: each for each in listings(setup, name, suite.subjects(), setup.targets, rules_file)}
    wanted = [each for each in found.values() if _is_wanted(each, arguments)]
    units = [(each.unit, each.subject.tags) if isinstance(each, Listing) else (each.id, {}) for each in wanted]
    chosen = chosen_units(dict(units), setup.options)
    if not chosen:
        raise UsageError("no case was selected; name a file or a folder of cases")
    return [each for each, (unit, _) in zip(wanted, units, strict=True) if unit in chosen]


def _path(word: str) -> Path:
    return Path(word.partition("::")[0]).resolve()


def _found_at(setup: Setup, word: str, ignored: Sequence[Path]) -> list[Listing | Broken]:
    path, name = _path(word), word.partition("::")[2]
    if not path.exists():
        raise UsageError(f"file or directory not found: {word}")
    files = [file for file in _files(path, setup.root) if not any(file.is_relative_to(p.resolve()) for p in ignored)]
    found = [each for file in files for each in _found_in(setup, file)]
    if not name:
        return found
    named = [e for e in found if isinstance(e, Broken) or name in (e.name, e.subject.case)]
    if not named:
        raise UsageError(f"not found: {word}")
    return named


def _files(path: Path, root: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        is_test_file = entry.match("test_*.py") or entry.match("*_test.py")
        if entry.is_dir() and not (entry.name.startswith(".") or entry.name in _NOT_SEARCHED):
            yield from _files(entry, root)
        elif case_files.is_case_file(entry, root) or (is_test_file and case_files.mentions_harness(entry)):
            yield entry


def _found_in(setup: Setup, file: Path) -> Iterator[Listing | Broken]:
    parent = case_files.shipped_id(file) or Path(os.path.relpath(file, setup.root)).as_posix()
    HELPERS.turn_to(file)  # its conftest.py may import helpers too
    try:
        for folder in reversed(file.parents):  # a conftest.py may set paths or JAX's switches
            if folder.is_relative_to(setup.root) and (folder / "conftest.py").is_file():
                case_files.import_case_file(folder / "conftest.py")
        module = case_files.import_case_file(file)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if type(error).__name__ != "Skipped":  # as by pytest.importorskip
            yield Broken(f"{parent}::{file.stem}", file.stem, case_files.import_problem(file, error))
        return
    shared = as_tuple(getattr(module, "pytestmark", ()))
    targets = setup.targets
    for name, obj in list(vars(module).items()):
        if is_declared_here(module, name, obj):
            try:
                subjects = [replace(each, marks=(*each.marks, *shared)) for each in declared_subjects(name, obj, file)]
                yield from listings(setup, parent, subjects, targets, setup.rules_file(file))
            except Exception as error:
                yield Broken(f"{parent}::{name}", name, case_files.declaration_problem(name, error))


def _is_wanted(found: Listing | Broken, arguments: argparse.Namespace) -> bool:
    marks = {getattr(mark, "name", mark) for mark in found.subject.marks} if isinstance(found, Listing) else set()
    words = " ".join([found.id, *marks]).lower()
    return (
        matcher("-k", arguments.keyword)(lambda word: word.lower() in words)
        and matcher("-m", arguments.marks)(marks.__contains__)
        and ("download" not in marks or "download" in arguments.marks)
        and not found.id.startswith(tuple(arguments.deselect))
    )


def skip_reason(marks: Sequence[Any]) -> str | None:
    """From pytest's skip and skipif marks."""
    for mark in marks:
        name, conditions, named = getattr(mark, "name", mark), getattr(mark, "args", ()), getattr(mark, "kwargs", {})
        if name == "skip":
            return str(named.get("reason") or next(iter(conditions), "skipped"))
        if name == "skipif" and any(map(_holds, conditions or [named.get("condition", True)])):
            return str(named.get("reason", "skipped"))
    return None


def _holds(condition: object) -> bool:
    modules = {name: __import__(name) for name in ("os", "sys", "platform")}
    return bool(eval(condition, modules) if isinstance(condition, str) else condition)
