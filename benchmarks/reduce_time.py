"""Plants a real failing op in a program of over 200 ops, and times `harness reduce` on it."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.ir.edits import count_operations

_CASES = """
import jax.numpy as jnp
from harness import case, f32

def layers(x, y):
    for step in range(STEPS):
        x = jnp.where(x > y, jnp.tanh(x + y), 0.9 * x - y / (step + 2)) + 0.01 * y.sum(axis=0)
    return x

@case(f32["8,12"], f32["8,12"])
def compile_error(x, y):
    return layers(jnp.abs(jnp.fft.fft(layers(x, y))), y)

@case(f32["8,12"], f32["8,12"])
def mismatch(x, y):
    return layers(jnp.nan_to_num((layers(x, y) - 3) ** jnp.round(y)), y)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8, help="before the planted op, and as many after it")
    steps = parser.parse_args().steps
    harness = [sys.executable, "-m", "harness"]
    with tempfile.TemporaryDirectory() as root:
        Path(root, "planted.py").write_text(f"STEPS = {steps}{_CASES}")
        subprocess.run([*harness, "run", "planted.py", "--device=cpu"], cwd=root, capture_output=True, check=False)
        folders = sorted(Path(root).glob("reports/runs/*/failures/*"))
        if len(folders) != 2:
            sys.exit("this IREE has fixed one of the two planted bugs; plant another")
        for folder in folders:
            started = time.perf_counter()
            subprocess.run([*harness, "reduce", folder], cwd=root, capture_output=True, check=True)
            seconds = time.perf_counter() - started
            before, after = (count_operations((folder / name).read_text()) for name in ("module.mlir", "reduced.mlir"))
            print(f"{folder.name.partition('-')[0]}: {before} ops to {after} in {seconds:.0f} s")


if __name__ == "__main__":
    main()
