"""What --shadow adds to a suite's time: for capturing alone, with a cold cache, and with a warm one.

python -m benchmarks.shadow_speed TEST_FILE ... [-k EXPRESSION] [--rounds N] [--compile-cache DIR]

Each figure is the median of whole pytest processes, with their workers and compilers, which take turns so that drift
affects them alike. Capturing alone is --shadow with the judging taken out: the hooks, the copies and their digests.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.shadow_suites import suite_command

MOST = {"capturing alone": 1.25, "warm cache": 2.0}  # times the plain suite


def pytest_configure() -> None:
    """This module is the plugin that takes the judging out."""

    def drop(shadow: Any, caller: Any, uses: Sequence[Any]) -> None:
        for use in uses:
            use.forget_judged()

    mock.patch("harness.run.shadow.Shadow._judge", drop).start()


def seconds_for(command: Sequence[str]) -> tuple[float, float]:
    """By the clock, and of the CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, 1) or " passed" not in done.stdout.splitlines()[-1]:
        sys.exit(done.stdout + done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-k", default="")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compile-cache", help="one that is warm already, in place of the cold run")
    arguments = parser.parse_args()
    plain = suite_command([file.resolve() for file in arguments.files], "-k", arguments.k)
    with tempfile.TemporaryDirectory() as folder:
        cache = arguments.compile_cache or f"{folder}/cache"
        shadowed = [*plain, "--shadow", "--device=cpu", f"--results={folder}", f"--compile-cache={cache}"]
        times = {} if arguments.compile_cache else {"cold cache": [seconds_for(shadowed)]}
        commands = {"plain": plain, "capturing alone": [*shadowed, "-pbenchmarks.shadow_speed"], "warm cache": shadowed}
        for _ in range(arguments.rounds):
            for name, command in commands.items():
                times.setdefault(name, []).append(seconds_for(command))
    medians = {name: [statistics.median(each) for each in zip(*rounds, strict=True)] for name, rounds in times.items()}
    plain_clock, plain_cpu = medians["plain"]
    for name, (clock, cpu) in medians.items():
        print(f"{name}: {clock:.1f} s ({clock / plain_clock:.2f} times), {cpu:.1f} CPU s ({cpu / plain_cpu:.2f} times)")
    is_met = all(medians[name][0] <= most * plain_clock for name, most in MOST.items())
    print(", ".join(f"{name} within {most} times" for name, most in MOST.items()) + (": yes" if is_met else ": NO"))


if __name__ == "__main__":
    main()
