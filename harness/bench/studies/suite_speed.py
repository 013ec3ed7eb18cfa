"""Times a suite against the way that IREE's own suites run: one iree-compile and one iree-run-module for each case.

python -m harness.bench.studies.suite_speed stablehlo:DIR

The baseline's modules and inputs are written beforehand, untimed, and it compares no outputs. Ours is a whole pytest
process. The baseline runs half before and half after ours, so that drift affects both alike.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness.history.stored import read_run
from harness.history.stored_calls import store_array, writer_to
from harness.model.device import BUILT_IN
from harness.model.errors import StageError
from harness.model.trial import Subject
from harness.pipeline.runner import Pipeline
from harness.pipeline.settings import Settings
from harness.suites import Suite
from harness.toolchain.compiler import BASE_FLAGS
from harness.triage.script import operand

Job = tuple[Path, list[list[str]]]  # a folder, and the commands to run there while they succeed


def baseline_job(pipeline: Pipeline, subject: Subject, folder: Path) -> Job:
    tools, commands = Path(sys.executable).parent, []
    try:
        trial = pipeline.trial(subject)
        files = {"module.mlir": trial.module.encode()}
        commands.append([f"{tools}/iree-compile", "module.mlir", *BASE_FLAGS, *BUILT_IN["cpu"].flags, "-o", "m.vmfb"])
        for call in trial.calls():
            inputs = [operand(store_array(writer_to(files), f"input{i}", x)) for i, x in enumerate(call.inputs)]
            outputs = [f"--output=@output{i}.bin" for i in range(len(call.expected))]
            run = ["--device=local-task", "--module=m.vmfb", "--function=main"]
            commands.append([f"{tools}/iree-run-module", *run, *inputs, *outputs])
    except StageError:
        return folder.parent, []
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder, commands


def seconds_for(jobs: Sequence[Job]) -> float:
    started = time.perf_counter()
    for folder, commands in jobs:
        for command in commands:
            if subprocess.run(command, cwd=folder, capture_output=True).returncode:
                break
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--sample", default="200")
    arguments = parser.parse_args()
    suite = Suite.parse(arguments.suite, Path.cwd())
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        chosen = [
            "--suite",
            f"{suite.kind}:{suite.folder}" if suite.folder else suite.kind,
            "--sample",
            arguments.sample,
        ]
        pytest = [sys.executable, "-m", "pytest", "-q", "--device=cpu", "--compile-cache=cache", *chosen]
        listing = subprocess.run([*pytest, "--collect-only"], cwd=root, capture_output=True, text=True).stdout
        with Pipeline(Settings()) as pipeline:
            subjects = [each for each in suite.subjects() if f"::{each.item_name('cpu')}\n" in listing]
            jobs = [baseline_job(pipeline, each, root / f"case{i}") for i, each in enumerate(subjects)]
        baseline = seconds_for(jobs[::2])
        cold, rerun = (seconds_for([(root, [[*pytest, f"--results={run}"]])]) for run in ("cold", "rerun"))
        baseline += seconds_for(jobs[1::2])
        for run, seconds in (("cold", cold), ("rerun", rerun)):
            results = read_run(next((root / run).glob("runs/*"))).results
            failed = sum(result.verdict.is_failure for result in results)
            print(
                f"{run}: {len(results)} cases ({failed} fail) in {seconds:.1f} s, {baseline / seconds:.1f} times faster"
            )
        print(f"baseline: {len(jobs)} cases in {baseline:.1f} s")


if __name__ == "__main__":
    main()
