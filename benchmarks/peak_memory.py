"""What a large model costs in memory: the peak of all of a run's processes together, each with an empty cache.

python -m benchmarks.peak_memory [--constant-mb 100] [--weights-mb 2000] [--weights-type f32] [--as-arguments]

Pages that processes share count once. A case of no size gives what the libraries take by themselves.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

_KINDS = {"iree.service": "IREE's runtime", "reference_service": "XLA", "iree-compile": "the compiler"}
_WIDTH = 4096
_HEADER = "import jax.numpy as jnp, numpy as np\nfrom harness import *\n"
_CONSTANT = """
W = np.random.default_rng(0).standard_normal(({rows}, 1000), dtype=np.float32)
@case(f32["1000"])
def constant(x): return W @ x
"""
_WEIGHTS = """
@case({given_as}([{type}["{width},{width}"].between(-0.03, 0.03)] * {layers}), {type}["4,{width}"], timeout=900)
def model(weights, x):
    for each in weights:
        x = jnp.tanh(x @ each)
    return x
"""


def _held(run: psutil.Process) -> Counter[str]:
    held: Counter[str] = Counter()
    for process in (run, *run.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            command = " ".join(process.cmdline())
            kind = next((kind for word, kind in _KINDS.items() if word in command), "pytest")
            held[kind] += process.memory_full_info().pss
    return held


def peak_of(cases: str) -> Counter[str]:
    """By kind of process, at the moment when they hold most together."""
    peak: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "large.py").write_text(_HEADER + cases)
        command = [sys.executable, "-m", "pytest", "-q", "large.py", "--device=cpu", "--compile-cache=cache"]
        with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as run:
            while run.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, _held(run), key=Counter.total)
                time.sleep(0.1)
            if run.returncode:
                sys.exit(run.stdout.read())
    return peak


def report(title: str, size: int, cases: str, idle: int) -> None:
    started, peak = time.perf_counter(), peak_of(cases)
    parts = ", ".join(f"{kind} {held / 1e6:,.0f}" for kind, held in peak.most_common())
    ratios = f"{peak.total() / size:.1f} times its size, or {(peak.total() - idle) / size:.1f} above the empty case"
    seconds = time.perf_counter() - started
    print(f"{title} of {size / 1e6:,.0f} MB: {peak.total() / 1e6:,.0f} MB ({parts}); {ratios}; {seconds:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--constant-mb", type=int, default=100)
    parser.add_argument("--weights-mb", type=int, default=2000)
    parser.add_argument("--weights-type", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--as-arguments", action="store_true", help="pass the weights without harness.weights")
    arguments = parser.parse_args()
    idle = peak_of(_CONSTANT.format(rows=20)).total()
    print(f"the empty case: {idle / 1e6:,.0f} MB", flush=True)
    if size := arguments.constant_mb * 10**6:
        report("a constant", size, _CONSTANT.format(rows=size // 4000), idle)
    layer_bytes = _WIDTH**2 * {"f32": 4, "bf16": 2}[arguments.weights_type]
    if layers := round(arguments.weights_mb * 10**6 / layer_bytes):
        given_as = "list" if arguments.as_arguments else "weights"
        cases = _WEIGHTS.format(given_as=given_as, type=arguments.weights_type, width=_WIDTH, layers=layers)
        report("weights", layers * layer_bytes, cases, idle)


if __name__ == "__main__":
    main()
