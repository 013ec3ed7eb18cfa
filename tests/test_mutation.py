"""The mutation study, small: a compiler that swaps an op turns JAX's suite red, with the shipped rules on."""

import subprocess
import sys
from pathlib import Path


def test_a_swapped_op_is_not_absorbed_by_a_known_issue():
    study = [sys.executable, "-m", "benchmarks.mutation", "--devices=cpu", "--swaps=power", "--programs=1"]
    done = subprocess.run(study, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0 and "power -> multiply: caught: 1 of 1" in done.stdout, done.stdout + done.stderr
