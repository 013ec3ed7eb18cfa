"""Times a suite against the way that IREE's own suites run: one iree-compile and one iree-run-module for each case.

python -m benchmarks.suite_speed stablehlo:DIR

The baseline's modules and inputs are written beforehand, untimed, and it compares no outputs. Ours is a whole pytest
process. The baseline runs one case at a time, and again with one for each core. Half of each runs before ours and half
after, so that drift affects them alike.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.backends.iree.compiler import BASE_FLAGS
from harness.backends.iree.script import operand
from harness.backends.iree.tools import stock_tool
from harness.core.machine import usable_cores
from harness.core.target import BUILT_IN
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.subject import Subject
from harness.sources.suites import Suite
from harness.store.stored import read_run
from harness.store.trials import store_array, writer_to

Job = tuple[Path, list[list[str]]]  # a folder, and the commands to run there while they succeed


def baseline_job(engine: Engine, subject: Subject, folder: Path, tool: Callable[[str], Path]) -> Job:
    trial = engine.trials.with_calls(subject)
    if trial.obstacle:
        return folder.parent, []
    files = {"module.mlir": trial.module.encode()}
    commands = [[str(tool("iree-compile")), "module.mlir", *BASE_FLAGS, *BUILT_IN["cpu"].flags, "-o", "m.vmfb"]]
    for call in trial.calls:
        inputs = [operand(store_array(writer_to(files), f"input{i}", x)) for i, x in enumerate(call.inputs)]
        outputs = [f"--output=@output{i}.bin" for i in range(len(call.paths))]
        run = ["--device=local-task", "--module=m.vmfb", "--function=main"]
        commands.append([str(tool("iree-run-module")), *run, *inputs, *outputs])
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder, commands


def _run(job: Job) -> None:
    folder, commands = job
    for command in commands:
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            break


def seconds_for(jobs: Sequence[Job], at_once: int = 1) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(_run, jobs))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--sample", default="200")
    parser.add_argument(
        "--bare", action="store_true", help="the baseline calls the binaries, not their wrappers on PATH"
    )
    arguments = parser.parse_args()
    tool = stock_tool if arguments.bare else Path(sys.executable).with_name
    suite = Suite.parse(arguments.suite, Path.cwd())
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        chosen = [f"--suite={suite}", f"--sample={arguments.sample}"]
        pytest = [sys.executable, "-m", "pytest", "-q", "--device=cpu", "--compile-cache=cache", *chosen]
        listing = subprocess.run([*pytest, "--collect-only"], cwd=root, capture_output=True, text=True).stdout
        with Engine(Settings()) as engine:
            subjects = [each for each in suite.subjects() if f"::{each.item_name('cpu')}\n" in listing]
            jobs = [baseline_job(engine, each, root / f"case{i}", tool) for i, each in enumerate(subjects)]
        before = {at_once: seconds_for(jobs[::2], at_once) for at_once in sorted({1, usable_cores()})}
        cold, rerun = (seconds_for([(root, [[*pytest, f"--results={run}"]])]) for run in ("cold", "rerun"))
        baselines = {at_once: before[at_once] + seconds_for(jobs[1::2], at_once) for at_once in reversed(before)}
        for at_once, seconds in baselines.items():
            print(f"baseline, {at_once} at a time: {len(jobs)} cases in {seconds:.1f} s")
        for run, seconds in (("cold", cold), ("rerun", rerun)):
            results = read_run(next((root / run).glob("runs/*"))).results
            failed = sum(result.verdict.is_failure for result in results)
            ratios = " and ".join(f"{baseline / seconds:.1f}" for baseline in baselines.values())
            print(f"{run}: {len(results)} cases ({failed} fail) in {seconds:.1f} s, {ratios} times faster")


if __name__ == "__main__":
    main()
