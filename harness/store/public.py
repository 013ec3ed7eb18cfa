"""A copy of a run that may be published: verdicts and timings, with no weights, inputs, source or host's name.

Only the fields that are named here are copied, so a new one is private until someone decides otherwise.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.benchmark import BENCHMARK_FORMAT
from harness.core.config import DEFAULT_CONFIG, without_target
from harness.core.outcome import Finding, Kind, Stage, Verdict
from harness.core.result import Result
from harness.core.signature import normalise
from harness.store.benchmarks import ADVICE_FILE, BASELINE_FILE, PROFILE_FILE, TUNING_FILE, read_advice
from harness.store.plans import read_plan
from harness.store.runs import BENCHMARKS_FILE, PLAN_FILE, PLAN_FORMAT, RESULTS_FILE, RUN_FILE
from harness.store.stored import StoredRun, read_lines

IS_PUBLIC = "public"  # in run.json
_PRIVATE = (PROFILE_FILE, TUNING_FILE)  # they quote source, so only a whole copy has them
_FACTS = (
    *("format", "id", "started", "finished", "status", "kind", "versions", "commit", "seed", "rounds", "baselines"),
    *("build", "piecewise", "compile_only", "collected", "other_failures", "exit_status", "night"),
    *("unreported", "shard", "merged_from", "shard_gaps", "arguments_are_ours"),
)
_FACTS_WITH_PATHS = ("compiler", "flags", "configs", "arguments", "selection", "partial", "devices", "baseline")
_MACHINE = ("system", "cpu", "cores", "memory_gib")
_RESULT = (
    *("format", "id", "case", "device", "config", "verdict", "stage", "known", "fixed", "unconfirmed", "rule", "link"),
    *("reason", "fault", "workaround", "rewrites", "margin", "resolution", "weak", "seconds", "variant", "tags"),
)
_ALWAYS_WRITTEN = ("format", "id", "case", "device", "verdict", "stage", "message", "known")
_DEFAULTS = Result("", "", "", Verdict.PASS, Stage.NUMERICS).to_json()
_FOLDERS = re.compile(r"(?<![\w.~/-])(?:~|/[^\s/=:,]+)(?:/[^\s/=:,]+)*/(?=[^\s/])")  # of an absolute path
_QUOTED_CODE = re.compile(r"(: )?(?:_ = |dense<).*")  # an op that a diagnostic prints, once it is normalised

Scrub = Callable[[Any], Any]


def write_public_copy(run: StoredRun, folder: Path, with_failures: bool = False, with_known: bool = True) -> None:
    """With `with_failures` nothing is held back but what an old command line had of other plugins' options.

    Without `with_known`, the folders of known failures are left out even so. A suite has thousands.
    """
    if with_failures:
        known = {run.folder / each.failure for each in run.results if each.failure and each.known and not with_known}

        def left_out(parent: str, names: list[str]) -> list[str]:
            return [name for name in names if Path(parent, name) in known]

        shutil.copytree(run.folder, folder, symlinks=True, ignore=left_out)
        (folder / RUN_FILE).write_text(json.dumps(run.record.to_json(), indent=2) + "\n")
        return
    if run.record.public:
        folder.mkdir(parents=True)
        for name in (RUN_FILE, RESULTS_FILE, BENCHMARKS_FILE, BASELINE_FILE, ADVICE_FILE, PLAN_FILE, *_PRIVATE):
            if (run.folder / name).is_file():
                shutil.copyfile(run.folder / name, folder / name)
        return
    scrub = _scrubber(run)
    files = {
        RUN_FILE: json.dumps(_facts(run, scrub), indent=2) + "\n",
        RESULTS_FILE: _lines(_result(each, scrub) for each in sorted(run.results, key=_order)),
    }
    if run.record.status == "running" and (plan := read_plan(run.folder)):  # all that says what a killed run lacks
        files[PLAN_FILE] = _lines([{"format": PLAN_FORMAT, "ids": plan}])
    for name in (BENCHMARKS_FILE, BASELINE_FILE):
        if lines := read_lines(run.folder / name, BENCHMARK_FORMAT, dict)[0]:
            files[name] = _lines(lines)
    if advice := read_advice(run.folder):
        ways = [replace(each, problem=each.problem and scrub(_gist(each.problem))) for each in advice.strategies]
        files[ADVICE_FILE] = json.dumps(replace(advice, strategies=tuple(ways)).to_json(), indent=1) + "\n"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def _lines(records: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)


def _order(result: Result) -> tuple[str, str, bool, str]:
    """The same on every night, whichever worker was first, so that git stores a night as a small difference."""
    return without_target(result.id, result.target), result.device, result.config != DEFAULT_CONFIG, result.config


def _scrubber(run: StoredRun) -> Scrub:
    """Takes the host's name, and the folders of each absolute path, out of any JSON value."""
    host = str(run.machine.get("name") or "")
    is_a_word_of_ours = any(host in (each.device, each.config) for each in run.results)
    name = re.compile(rf"(?<![\w-]){re.escape(host)}(?![\w-])") if host and not is_a_word_of_ours else None

    def scrub(value: Any) -> Any:
        if isinstance(value, str):
            return _FOLDERS.sub(".../", name.sub("HOST", value) if name else value)
        if isinstance(value, Mapping):
            return {key: scrub(each) for key, each in value.items()}
        return list(map(scrub, value)) if isinstance(value, list | tuple) else value

    return scrub


def _facts(run: StoredRun, scrub: Scrub) -> dict[str, Any]:
    stored = run.record.to_json()
    facts = {name: stored[name] for name in _FACTS if name in stored}
    facts |= {name: scrub(stored[name]) for name in _FACTS_WITH_PATHS if name in stored}
    for device in facts.get("devices", ()):  # the rest is in a runner's own words, which may name its host
        device["absence"] = device.get("absence") and device["absence"].partition("\n")[0]
    if run.machine:
        machine_id = run.machine.get("id") or hashlib.sha256(run.machine_id.encode()).hexdigest()[:12]
        facts["machine"] = {"id": machine_id, **{name: run.machine[name] for name in _MACHINE if name in run.machine}}
    if "bundle" in stored:
        facts["bundle"] = {}  # a replay is merged as one
    if run.is_torn and facts.get("status", "finished") == "finished":
        facts["status"] = "interrupted"
    return {**facts, IS_PUBLIC: True}


def _gist(message: str) -> str:
    """The first line, less its numbers, its paths and any code that it quotes."""
    return _QUOTED_CODE.sub("", normalise(message))


def _message(found: Result | Finding, first: Finding | None) -> str:
    """The first line about wrong values only counts them. One about an export or a pattern is the user's own text."""
    if first and first.kind is Kind.VALUES:
        return found.message.partition("\n")[0]
    if found.verdict.is_failure and found.stage in (Stage.EXPORT, Stage.REFERENCE, Stage.IR):
        return "the message is only in the local report, as it may quote the program"
    counts = f" ({first.wrong} of {first.size} elements differ)" if first and first.wrong else ""
    return _gist(found.message) + counts


def _result(result: Result, scrub: Scrub) -> dict[str, Any]:
    """What a reader would fill in by itself is left out: a default, and a finding that only repeats the result."""
    message = scrub(_message(result, next(iter(result.findings), None)))
    findings = tuple(replace(each, message=scrub(_message(each, each))) for each in result.findings)
    public = replace(result, message=message, findings=findings, cause=result.cause and scrub(_gist(result.cause)))
    whole = public.to_json()
    line = {name: whole[name] for name in (*_RESULT, "message", "cause")}
    if findings != replace(public, findings=()).findings:
        line["findings"] = whole["findings"]
    if result.signature:
        line["signature"] = f"{result.verdict} at {result.stage}: {normalise(message)}"
    return {name: value for name, value in line.items() if name in _ALWAYS_WRITTEN or value != _DEFAULTS[name]}
