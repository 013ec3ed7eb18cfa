"""A failure's folder, with a run.sh that repeats it with stock IREE tools alone."""

import math
import shlex
from collections.abc import Mapping
from typing import Any

from harness.history.failures import failure_files
from harness.history.provenance import versions
from harness.model.device import BUILT_IN, Target
from harness.model.errors import StageError
from harness.model.result import Outcome, Stage, Verdict
from harness.model.trial import Subject
from harness.pipeline.runner import Pipeline
from harness.toolchain.compiler import BASE_FLAGS
from harness.triage.checker import checker_module, is_checked


def reproducer_files(
    pipeline: Pipeline, node_id: str, subject: Subject, target: Target, outcome: Outcome
) -> dict[str, bytes]:
    try:
        trial = pipeline.trial(subject)
    except StageError:
        trial = None
    compiler = pipeline.compiler
    facts = {
        "id": node_id,
        "case": subject.case,
        "target": target.to_json(),
        "compiler": None if compiler.is_stock else str(compiler.path),
        "flags": compiler.flags(target),
        "extra_flags": list(compiler.extra_flags),
        "timeout": pipeline.settings.limits(subject.timeout).seconds,
        "versions": versions(None if compiler.is_stock else compiler.version),
    }
    manifest, files = failure_files(outcome, trial, facts, subject.source())
    if trial and (outcome.stage is Stage.COMPILE or len(manifest["calls"]) == 1):
        files["run.sh"] = _script(manifest, target).encode()
        if manifest["calls"]:
            files["check.mlir"] = checker_module(manifest["calls"][0]["outputs"]).encode()
    return files


def _operand(entry: Mapping[str, Any], file: str | None = None) -> str:
    """iree-run-module's notation for an array in a file."""
    file = file or entry["file"]
    if file.endswith(".npy"):
        return f"@{file}"
    typed = "".join(f"{size}x" for size in entry["shape"]) + entry["dtype"]
    return f"{typed}=@{file}" if math.prod(entry["shape"]) else f"{typed}="


def _script(manifest: Mapping[str, Any], target: Target) -> str:
    limit = f"timeout {manifest['timeout']:g} " if manifest["verdict"] is Verdict.TIMEOUT else ""
    lines = [
        "#!/bin/sh",
        "# Fails as the case did, and exits 0 once the bug is gone. IREE_COMPILE chooses another compiler.",
        "set -eu",
        'cd "$(dirname "$0")"',
        f"compiler=${{IREE_COMPILE:-{shlex.quote(manifest['compiler'] or 'iree-compile')}}}",
        f'{limit}"$compiler" module.mlir {shlex.join(manifest["flags"])} -o module.vmfb',
    ]
    for call in manifest["calls"]:
        uri = target.device.driver + ("" if target.index is None else f"://{target.index}")
        outputs = [f"got{i}.{output['expected']['file'][-3:]}" for i, output in enumerate(call["outputs"])]
        run = [f"--device={uri}", "--module=module.vmfb", f"--function={call['function']}"]
        run += [f"--input={_operand(entry)}" for entry in call["inputs"]] + [f"--output=@{name}" for name in outputs]
        lines.append(f"{limit}iree-run-module {shlex.join(run)}")
        if call["canonical"]:
            continue
        lines += [
            "# Each check counts the elements of one output that are further off than allowed.",
            f"iree-compile check.mlir {shlex.join([*BASE_FLAGS, *BUILT_IN['cpu'].flags])} -o check.vmfb",
        ]
        for i, output in enumerate(call["outputs"]):
            if is_checked(output):
                operands = [_operand(output["expected"], outputs[i])]
                operands += [_operand(output[kind]) for kind in ("expected", "allowed") if kind in output]
                check = [
                    "--device=local-sync",
                    "--module=check.vmfb",
                    f"--function=check{i}",
                    "--expected_output=i32=0",
                ]
                lines.append(f"iree-run-module {shlex.join([*check, *(f'--input={each}' for each in operands)])}")
    return "\n".join(lines) + "\n"
