"""Writes a shipped folder, which appears whole or not at all. docs/reference/formats.md describes it."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.backends.iree.buffers import element_type
from harness.backends.iree.cpus import Cpu, cpu_of
from harness.backends.iree.tools import stock_tool
from harness.backends.process.child import Limits, run_tool
from harness.core import dtypes
from harness.core.atomic import write_folder
from harness.core.calling import Entry, Value
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.progress import stage
from harness.core.trial import Trial
from harness.run.settings import DEFAULT_TIMEOUT
from harness.run.setup import Setup
from harness.shipped import loader
from harness.shipped.loader import MANIFEST, SHIP_FORMAT, sha256_of
from harness.store import provenance
from harness.store.trials import writer_to
from harness.tools.ship.judging import Passed
from harness.tools.ship.samples import stored_sample
from harness.tools.ship.script import helper_modules, run_script
from harness.tools.ship.targets import checking_target, target_entry
from harness.tools.ship.weight_files import WeightFiles


def check_replaceable(folder: Path) -> None:
    """Only what an earlier `harness ship` wrote, and nobody has changed, is ever removed."""
    above = next(each for each in folder.resolve().parents if each.exists()) if folder.resolve().parents else folder
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise UsageError(f"cannot make the folder {folder}: {above} is no folder that you may write to")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UsageError(f"{folder} is a file; give --output the name of a folder")
    hashes = _as_shipped(folder)
    for file in (each for each in folder.rglob("*") if not each.is_dir() or each.is_symlink()):
        name = file.relative_to(folder).as_posix()
        is_ours = name in hashes and not file.is_symlink() and sha256_of(file) == hashes[name]
        if not (is_ours or (hashes and name.startswith("__pycache__/load."))):
            raise UsageError(
                f"{folder} holds {name}, which is not as `harness ship` wrote it, and the whole folder would be "
                "replaced. Choose another --output, or move that file away"
            )


def _as_shipped(folder: Path) -> dict[str, str]:
    """The hash of each file. The manifest is among them only if it is ours, and says what it said then."""
    try:
        manifest = dict(json.loads((folder / MANIFEST).read_bytes()))
        hashes = {name: each["sha256"] for name, each in manifest["files"].items()}
        seal = manifest.pop("seal", None)
        is_ours = seal == _seal(manifest) if seal else {"format", "target", "modules"} <= manifest.keys()
        return hashes | ({MANIFEST: sha256_of(folder / MANIFEST)} if is_ours else {})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _seal(manifest: Mapping[str, Any]) -> str:
    """Of the fields as they are read back, since JSON has only text for keys."""
    return hashlib.sha256(json.dumps(json.loads(json.dumps(manifest)), sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def _appearing(folder: Path) -> Iterator[Path]:
    folder = folder.resolve()
    partial, old = (folder.with_name(f".{folder.name[:100]}.{os.urandom(6).hex()}.{end}") for end in ("partial", "old"))
    try:
        partial.mkdir(parents=True)
        yield partial
        check_replaceable(folder)  # judging may have taken minutes
        if folder.exists():
            shutil.copymode(folder, partial)
            folder.rename(old)
        partial.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for each in (partial, old):
            shutil.rmtree(each, ignore_errors=True)


def write_shipment(setup: Setup, shipment: Sequence[Passed], destination: Path) -> dict[str, Any]:
    """Returns the manifest. Raises StageError if a binary is wrong with the files as they are written."""
    target, weight_files = shipment[0].order.listing.target, WeightFiles()
    cpus = {cpu_of(each.built.artifact.binary) for each in shipment} - {None}
    if len(cpus) > 1:
        raise UsageError("the binaries are for different CPUs, and a folder states one; ship each artifact= on its own")
    cpu = next(iter(cpus), None)
    weights = [weight_files.add(each.built.parameters(each.trial.calls[0].inputs)) for each in shipment]
    with _appearing(destination) as folder:
        with stage("writing the weights"):
            weight_files.write(folder)
        modules = {
            passed.order.name: _write_module(setup, passed, its_weights, cpu, folder)
            for passed, its_weights in zip(shipment, weights, strict=True)
        }
        shutil.copyfile(loader.__file__, folder / "load.py")
        manifest: dict[str, Any] = {
            "format": SHIP_FORMAT,
            "versions": setup.versions(target),
            "commit": provenance.commit(setup.root),
            "target": target_entry(target, cpu),
            "modules": modules,
            "files": _listed(folder, sorted(each for each in folder.rglob("*") if each.is_file())),
        }
        write_folder(folder, {"run.sh": run_script(manifest).encode()})
        manifest["files"] |= _listed(folder, [folder / "run.sh"])
        (folder / MANIFEST).write_text(json.dumps({**manifest, "seal": _seal(manifest)}, indent=1) + "\n")
        _rehearse(setup, shipment, folder)
    return manifest


def _rehearse(setup: Setup, shipment: Sequence[Passed], folder: Path) -> None:
    """IREE's own tools read the weights and the samples in ways of their own, so run.sh is tried where it can be."""
    target = shipment[0].order.listing.target
    if target.device.runner or target.is_emulated or not target.device.driver.startswith("local"):
        return
    setup.engine.backends.host(target).close()  # frees its copy of the weights
    limits = Limits(sum(2 * max(each.built.limits.seconds, DEFAULT_TIMEOUT) for each in shipment))
    command = ["env", f"IREE_RUN_MODULE={stock_tool('iree-run-module')}", "sh", str(folder / "run.sh")]
    with stage("trying run.sh"):
        ending, output = run_tool("run.sh", command, Stage.RUN, limits)
    if ending.status:
        message = f"the cases passed, but the folder's own run.sh {ending}, so nothing was shipped:\n{output[-2000:]}"
        raise StageError(Verdict.ERROR, Stage.RUN, message, output)


def _listed(folder: Path, files: Sequence[Path]) -> dict[str, Any]:
    return {
        file.relative_to(folder).as_posix(): {"sha256": sha256_of(file), "bytes": file.stat().st_size} for file in files
    }


def _write_module(setup: Setup, passed: Passed, weights: Mapping[str, Any], cpu: Cpu | None, folder: Path) -> Any:
    order, built, engine = passed.order, passed.built, setup.engine
    samples, files = f"samples/{order.name}/", {f"{order.name}.vmfb": built.artifact.binary}
    with stage(f"checking the files of {order.name}"):
        calls, helpers = stored_sample(engine, passed, folder, weights, writer_to(files, samples)), {}
        for name, text in helper_modules(built.module, calls).items():
            helpers[name] = f"{samples}{name}.bytecode"
            files[helpers[name]] = engine.build(Trial(text), checking_target(cpu)).artifact.binary
    (folder / samples).mkdir(parents=True)
    write_folder(folder, files)
    state, outcome = passed.calling.state, passed.outcome
    return {
        "id": order.listing.id,
        "case": order.case,
        "variant": order.listing.subject.variant,
        "binary": f"{order.name}.vmfb",
        "built_elsewhere": bool(built.artifact.origin),
        "flags": built.flags,
        "rewrites": built.rewrites,
        "verdict": {"margin": outcome.margin, "resolution": outcome.resolution, "notes": passed.notes},
        "weights": weights,
        "made_up_weights": bool(weights) and passed.calling.has_made_up_weights,
        "functions": {name: _function(passed, name, entry) for name, entry in passed.calling.functions.items()},
        **({} if state is None else {"state": list(map(asdict, state))}),
        **({"bucket": order.bucket} if order.bucket else {}),
        "sample": {"calls": calls, "helpers": helpers},
    }


def _function(passed: Passed, name: str, entry: Entry) -> dict[str, Any]:
    calls = [call for call in passed.trial.calls if call.function == name]
    return {
        "arguments": [
            {**_value(each), "donated": i in entry.donated, "used": i not in entry.dropped}
            for i, each in enumerate(entry.arguments)
        ],
        "results": [{**_value(each), "resident": i in entry.resident} for i, each in enumerate(entry.results)],
        "argument_trees": entry.argument_trees,
        "result_tree": entry.result_tree,
        "constraints": entry.constraints,
        "fixed_sizes": entry.fixed_sizes,
        "judged_calls": len(calls),
        "judged_sizes": list({str(call.sizes): dict(call.sizes) for call in calls if call.sizes}.values()),
        "reads": list(map(_value, entry.reads)),
        "writes": list(map(_value, entry.writes)),
    }


def _value(value: Value) -> dict[str, Any]:
    for_iree = {"bits": dtypes.bits(value.dtype), "element_type": element_type(value.dtype)}
    return {"name": value.name, "dtype": value.dtype.name, "shape": value.shape, **for_iree}
