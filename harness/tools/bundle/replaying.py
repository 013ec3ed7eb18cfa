"""Runs a bundle's artifacts and checks them. Needs only NumPy and the IREE runtime, and no network."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.backends.iree.devices import probe_driver
from harness.backends.process.child import Limits
from harness.backends.runtime import Runtime
from harness.core.errors import StageError, UsageError
from harness.core.machine import cpu_features, describe_machine
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target, parse_devices
from harness.core.trial import Trial
from harness.oracle.known_issues import Rule, with_rules
from harness.run.execution import execute_and_confirm
from harness.run.reproducer import reproducer_files
from harness.store.bundles import Bundle
from harness.store.failures import Failure, Origin, folder_name, stored_target
from harness.store.provenance import versions
from harness.store.runs import RunWriter, new_run_id, run_folder
from harness.store.trials import load_call


@dataclass(frozen=True)
class _Job:
    origin: Origin
    trial: Trial
    artifact: bytes
    rules: Sequence[Rule]
    source: str


def replay(
    bundle: Bundle, results: Path, devices: Sequence[str], any_runtime: bool, tell: Callable[[Result, Path], None]
) -> Path:
    """Returns the run's folder. `tell` hears of each result as it is written there."""
    with contextlib.closing(Runtime()) as runtime:
        with bundle.reading():
            facts = _facts(bundle, any_runtime)
            targets = _targets(bundle, devices, runtime)
            entries = [(Result.from_json(entry["result"]), entry) for entry in bundle.manifest["entries"]]
            entries = [(result, entry) for result, entry in entries if result.device in targets]
            for _, entry in entries:  # so that damage is refused before there is half a run
                _carried_files(bundle, entry)
                if "run" in entry:
                    _job(bundle, entry)
        shown = {name: target.to_json() for name, target in targets.items()}
        writer = RunWriter(run_folder(results, new_run_id()), {**facts, "devices": list(shown.values())})
        status = "interrupted"
        try:
            for result, entry in entries:
                files = _carried_files(bundle, entry)
                if "run" in entry:
                    result, files = _run(
                        _job(bundle, entry), result, targets[result.device], runtime, facts["versions"]
                    )
                if files:
                    result = replace(result, failure=folder_name(result.id))
                    writer.write_files(folder_name(result.id), files)
                writer.append(result)
                tell(result, writer.folder)
            status = "finished"
        finally:
            writer.finish(status)
    return writer.folder


def _facts(bundle: Bundle, any_runtime: bool) -> dict[str, Any]:
    made, here = bundle.manifest["facts"], versions()
    wanted, found = made["versions"]["iree_runtime"], here["iree_runtime"]
    if found != wanted and not any_runtime:
        raise UsageError(
            f"the bundle is for IREE runtime {wanted}, and this machine has {found or 'none'}; "
            f"install iree-base-runtime=={wanted}, or pass --any-runtime"
        )
    ran_with = {**made["versions"], **{name: here[name] for name in ("python", "numpy", "iree_runtime")}}
    origin = {"file": bundle.path.name, "machine": made["machine"]}
    return {**made, "versions": ran_with, "machine": describe_machine(), "bundle": origin}


def _targets(bundle: Bundle, names: Sequence[str], runtime: Runtime) -> dict[str, Target]:
    stored = {each["name"]: each for each in bundle.manifest["targets"]}
    bundled = {name: stored_target(each) for name, each in stored.items()}
    asked = parse_devices(names, {target.device.name: target.device for target in bundled.values()})
    targets = {}
    for name, target in bundled.items():
        if names and not any(row.name == target.device.name and card in (None, target.index) for row, card in asked):
            continue
        # No lock: taking turns needs a package that the host may lack, and a replay is one process.
        targets[name] = probe_driver(replace(target.device, exclusive=False), target.index, runtime)
        if not targets[name].present:
            fix = "; choose the others with --device" if len(bundled) > 1 else ""
            raise UsageError(f"the bundle is for {name}, which is absent here: {targets[name].absence}{fix}")
        if lacking := sorted(set(stored[name]["cpu_features"]) - set(cpu_features())):
            raise UsageError(
                f"the code for {name} was compiled for a CPU with {', '.join(lacking[:6])}, which this one lacks; "
                "bundle again with --compile-flag=--iree-llvmcpu-target-cpu=generic, or with this CPU's name"
            )
    if not targets:
        raise UsageError(f"the bundle has nothing for {', '.join(names)}; it is for {', '.join(bundled)}")
    return targets


def _carried_files(bundle: Bundle, entry: Mapping[str, Any]) -> dict[str, bytes]:
    """The folder of a failure that was met while bundling."""
    files = entry.get("files", {})
    for name in files:
        bundle.check_name(name)
    return {Path(name).name: bundle.read(stored) for name, stored in files.items()}


def _job(bundle: Bundle, entry: Mapping[str, Any]) -> _Job:
    run = entry["run"]
    module, located, source = (bundle.read(run[name]).decode() for name in ("module", "located", "source"))
    calls = [load_call(bundle.read, call) for call in run["calls"]]
    doubt = run["doubt"] and Outcome(Verdict(run["doubt"][0]), Stage(run["doubt"][1]), run["doubt"][2])
    trial = Trial(
        module,
        lambda: calls,
        stateful=run["stateful"],
        located=lambda: located,
        doubt=lambda: doubt,
        needs_elements=run["needs_elements"],
        tolerance=tuple(run["tolerance"]),
    )
    rules = [Rule(**{key: _frozen(value) for key, value in rule.items()}) for rule in entry["rules"]]
    return _Job(Origin.from_json(run["origin"]), trial, bundle.read(run["artifact"]), rules, source)


def _frozen(value: Any) -> Any:
    """A rule's key is made from its tuples."""
    return tuple(value) if isinstance(value, list) else value


def _run(
    job: _Job, compiled: Result, target: Target, runtime: Runtime, ran_with: Mapping[str, str | None]
) -> tuple[Result, dict[str, bytes]]:
    started = time.perf_counter()
    try:
        outcome = execute_and_confirm(runtime, job.trial, target, job.artifact, Limits(job.origin.timeout))
    except StageError as error:
        outcome = error.outcome
    failed = outcome.verdict.is_failure
    result = replace(
        compiled,
        verdict=outcome.verdict,
        stage=outcome.stage,
        message=outcome.message,
        signature=outcome.signature if failed else None,
        margin=outcome.margin,
        seconds=round(time.perf_counter() - started, 4),
    )
    failure = Failure(replace(job.origin, target=target, versions=ran_with), outcome, job.trial, job.source)
    return with_rules(result, job.rules), reproducer_files(failure) if failed else {}
