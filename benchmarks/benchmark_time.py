"""How long pytest --benchmark-only takes, how much of that is the samples themselves, and how far they scatter.

python -m benchmarks.benchmark_time [PYTEST_ARGUMENT ...]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.core.timing import Stopwatch
from harness.store.benchmarks import read_benchmarks

_TIMED_ONCE = ("compile_seconds", "xla_compile_seconds", "export_seconds", "load_seconds", "yardstick")
_BUDGETS = {"run_seconds": Stopwatch.budget, "xla_run_seconds": Stopwatch.budget / 2}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        own = ["-q", "--benchmark-only", f"--results={folder}", f"--compile-cache={folder}/cache"]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pytest", *own, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - started
        series = read_benchmarks(next(Path(folder).glob("runs/*")))
    compiles = [each.samples for each in series if each.metric == "compile_seconds"]
    print(f"{len(compiles)} variants in {seconds:.0f} s, of which the samples took:")
    for metric in (*_TIMED_ONCE, *_BUDGETS):
        samples = [sample for each in series if each.metric == metric for sample in each.samples]
        print(f"  {metric}: {len(samples) * _BUDGETS[metric] if metric in _BUDGETS else sum(samples):.0f} s")
    ranges = [(max(samples) - min(samples)) / statistics.median(samples) for samples in compiles]
    print(f"a variant's compile times typically span {statistics.median(ranges):.0%} of their median")


if __name__ == "__main__":
    main()
