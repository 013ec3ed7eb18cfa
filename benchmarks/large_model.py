"""What distilgpt2 costs its user: the wait for a compile error, and one token through each way of calling it.

python -m benchmarks.large_model [--only error|token] [--config O2+workarounds] [--rounds 7]

The ways take turns, so that a busy machine slows each alike, and each is given by the median of its rounds' medians.
"""

import argparse
import json
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import harness
from harness.backends.iree.tools import stock_tool

_CASES = Path(__file__).with_name("cases") / "decoder.py"
_TOKENS = 20


def compile_error(folder: Path) -> None:
    """With no workaround, IREE cannot compile the prefill at a dynamic length."""
    command = [sys.executable, "-m", "pytest", "-q", f"{_CASES}::prefill", "--device=cpu", "--compile-cache=cache"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if "error at compile" not in done.stdout:
        sys.exit(f"the prefill has no compile error to wait for:\n{done.stdout}")
    left = sum(each.stat().st_size for each in folder.glob("reports/runs/*/failures/*/*"))
    busy = usage.ru_utime + usage.ru_stime
    print(f"the compile error: {seconds:.1f} s, {busy:.1f} s of CPU, and a folder of {left / 1e6:.1f} MB", flush=True)


def _median_token(decode: Callable[..., Any], cache: Any) -> float:
    """Each token is chosen from the logits of the last, and the cache is handed on."""
    seconds, token = [], 464
    for place in range(_TOKENS):
        started = time.perf_counter()
        logits, cache = decode(cache, token, place)
        token = int(logits.argmax())
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _irees_own(binary: Path, checkpoint: str) -> float:
    inputs = ["--input=64x12x64xf32=0"] * 12 + ["--input=i32=464", "--input=i32=3"]
    command = [str(stock_tool("iree-benchmark-module")), "--device=local-task", f"--module={binary}", "--function=main"]
    command += [f"--parameters=model={checkpoint}", *inputs, "--benchmark_format=json", "--benchmark_min_time=1x"]
    done = subprocess.run([*command, f"--benchmark_repetitions={_TOKENS}"], capture_output=True, check=True)
    (median,) = (each for each in json.loads(done.stdout)["benchmarks"] if each["name"].endswith("_median"))
    return float(median["real_time"]) / 1e3


def one_token(folder: Path, config: str, rounds: int) -> None:
    model = runpy.run_path(str(_CASES))
    command = [sys.executable, "-m", "harness", "ship", f"{_CASES}::decode", "--config", config, "-o", "dist"]
    subprocess.run(command, cwd=folder, check=True)
    checkpoint, scalar = model["checkpoint"](), harness.i32[""]
    module = harness.export(model["decode"], harness.weights(checkpoint), model["CACHE"], scalar, scalar)
    cache = jax.tree.map(lambda spec: np.zeros(spec.dims, spec.dtype), model["CACHE"])
    shipped = harness.load(folder / "dist")
    with module.compile(config=config) as library:
        ways = {
            "iree-benchmark-module": lambda: _irees_own(folder / "dist/decode.vmfb", checkpoint),
            "harness.load": lambda: _median_token(shipped.decode, cache),
            "Module.compile": lambda: _median_token(library, cache),
        }
        times = [[way() for way in ways.values()] for _ in range(rounds)]
    medians = np.median(times, axis=0)
    for name, seconds in zip(ways, medians, strict=True):
        print(f"one token through {name}: {seconds * 1e3:.1f} ms, {seconds / medians[0]:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["error", "token"])
    parser.add_argument("--config", default="O2+workarounds")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "token":
            compile_error(Path(folder))
        if arguments.only != "error":
            one_token(Path(folder), arguments.config, arguments.rounds)


if __name__ == "__main__":
    main()
