import argparse
import keyword
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from harness.cli.shared_options import tell
from harness.core.atomic import write_atomically, write_folder
from harness.core.errors import UsageError
from harness.core.failure import Failure
from harness.core.outcome import Kind, Stage
from harness.run.settings import DEFAULT_TIMEOUT
from harness.store.failures import FAILURE_FILE, failure_files, read_failure

_CASE = '''"""From `harness keep`. The module, its inputs and the expected values are in {data}/."""

from harness import kept


@kept({arguments})
def {name}():
{story}
    pass
'''


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("failure", type=Path, metavar="FAILURE", help="a failure's folder, or the reduced/ in it")
    parser.add_argument(
        "-o", "--output", type=Path, default="cases/kept", metavar="DIR", help="where it goes. Default: cases/kept"
    )
    parser.add_argument("--name", help="of the new case. Default: that of the case which failed")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.failure.parent if arguments.failure.name in (FAILURE_FILE, "run.sh") else arguments.failure
    failure = read_failure(folder)
    if reason := _why_not(failure):
        raise UsageError(f"{folder} cannot become a case: {reason}")
    name = _free_name(arguments.name, failure.conditions.case, arguments.output)
    file, data = arguments.output / f"kept_{name}.py", arguments.output / f"kept_{name}.data"
    # The locations and the log hold this machine's paths.
    trial = replace(failure.trial, located="", artifact=None)
    _, files = failure_files(replace(failure, trial=trial, outcome=replace(failure.outcome, log=""), source=""))
    try:
        write_folder(data, files)
        write_atomically(file, _case_text(failure, name, data.name))
    except BaseException:
        shutil.rmtree(data, ignore_errors=True)
        raise
    tell(f"kept as {file}::{name}, with {sum(map(len, files.values())):,} bytes in {data}")
    target = failure.conditions.target
    compiler = ["--iree-compile", target.config.compiler] if target.config.compiler else []
    tell(f"run it: {shlex.join(['pytest', str(file), '--device', target.device_name, *compiler])}")
    if (folder / "reduced" / FAILURE_FILE).is_file():
        tell(f"a smaller one: harness keep {shlex.quote(str(folder / 'reduced'))}")
    if failure.trial.artifact:
        tell("the failure was that of a finished binary, and the new case compiles its module afresh")
    return 0


def _why_not(failure: Failure) -> str | None:
    outcome = failure.outcome
    if not failure.trial.module or outcome.stage in (Stage.EXPORT, Stage.REFERENCE):
        return f"it failed at the {outcome.stage} stage, in the case's own code. Keep that case as it is"
    if outcome.kind is Kind.NOT_REFUSED or (outcome.stage not in (Stage.COMPILE, Stage.IR) and not failure.trial.calls):
        return "it is the case's own reference= or raises= that disagrees with the program. Keep that case as it is"
    return None


def _free_name(given: str | None, case: str, folder: Path) -> str:
    def is_free(name: str) -> bool:
        return not any(each.exists() for each in (folder / f"kept_{name}.py", folder / f"kept_{name}.data"))

    def is_usable(name: str) -> bool:
        return name.isidentifier() and not keyword.iskeyword(name) and name != "kept" and not name.startswith("test")

    if given is None:
        stem = re.sub(r"\W+", "_", case, flags=re.ASCII).strip("_")[:60]
        stem = stem if is_usable(stem) else f"case_{stem}"
        return next(name for name in (stem, *(f"{stem}_{number}" for number in range(2, 10_000))) if is_free(name))
    if not is_usable(given):
        raise UsageError(f"--name {given!r} must be a name for a Python function, and not that of a test")
    if not is_free(given):
        raise UsageError(f"{folder} has a case called {given} already; choose another --name")
    return given


def _case_text(failure: Failure, name: str, data: str) -> str:
    conditions, outcome = failure.conditions, failure.outcome
    arguments = [repr(data)]
    arguments += [f"flags={list(conditions.target.config.flags)!r}"] if conditions.target.config.flags else []
    if any("-target" in flag for flag in conditions.target.config.flags):  # they would not fit another device
        arguments.append(f"devices={conditions.target.device.name!r}")
    arguments += [f"timeout={conditions.timeout:g}"] if conditions.timeout != DEFAULT_TIMEOUT else []
    version = conditions.versions.get("iree_compiler")
    story = [f"From {conditions.id}: {outcome.verdict} at {outcome.stage}, with IREE {version}."]
    story += outcome.message.splitlines()[:3]
    comments = ["    # " + "".join(each if each.isprintable() else " " for each in line)[:200] for line in story]
    return _CASE.format(data=data, arguments=", ".join(arguments), name=name, story="\n".join(comments))
