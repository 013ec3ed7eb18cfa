"""Does memory stay flat as a run grows? Takes the peaks of two samples of a suite, each with an empty cache.

python -m benchmarks.suite_memory stablehlo:DIR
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

from harness.sources.suites import Suite

_PROCESSES = {"iree.service": "runtime worker", "reference_service": "XLA worker", "iree-compile": "one compiler"}


def peaks_of(command: list[str], folder: str) -> Counter[str]:
    """The most resident bytes of each kind of process, sampled five times a second."""
    peaks: Counter[str] = Counter()
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                peaks["pytest"] = max(peaks["pytest"], run.memory_info().rss)
                for child in run.children(recursive=True):
                    for word, kind in _PROCESSES.items():
                        if word in " ".join(child.cmdline()):
                            peaks[kind] = max(peaks[kind], child.memory_info().rss)
            time.sleep(0.2)
    if run.returncode not in (0, 1):
        sys.exit(f"pytest exited with {run.returncode}")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--samples", nargs="+", default=["200", "2000"])
    arguments = parser.parse_args()
    suite = Suite.parse(arguments.suite, Path.cwd())
    pytest = [sys.executable, "-m", "pytest", "--device=cpu", "--compile-cache=cache", f"--suite={suite}"]
    for sample in arguments.samples:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            peaks = peaks_of([*pytest, f"--sample={sample}"], folder)
            shown = ", ".join(f"{kind} {size / 1e6:.0f} MB" for kind, size in peaks.items())
            print(f"{sample} cases in {time.perf_counter() - started:.0f} s: {shown}", flush=True)


if __name__ == "__main__":
    main()
