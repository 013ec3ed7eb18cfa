"""How often the comparison cries wolf on unchanged code, and how often it catches a slowdown.

The study `simulated` makes up its timings, so that it can have thousands of series. The others time the real compiler.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import simulated_timings
from harness.backends.iree.compiler import Compiler
from harness.backends.iree.tools import stock_tool
from harness.core.case import Case
from harness.core.spec import f32
from harness.core.target import BUILT_IN
from harness.oracle.regressions import BenchmarkChanges, compare_benchmarks
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.cases import case_subjects
from harness.tools.bench.measure import PAIRED_ROUNDS, measure

_ROUNDS = 5  # pytest-benchmark's default
# The real compiler, and then busy work in proportion to the CPU time that it took.
_WRAPPER = """#!{python} -IS
import os, sys, time
_, status, usage = os.wait4(os.posix_spawn({tool!r}, [{tool!r}, *sys.argv[1:]], os.environ), 0)
until = time.process_time() + {extra} * (usage.ru_utime + usage.ru_stime + time.process_time())
while time.process_time() < until:
    pass
os._exit(os.waitstatus_to_exitcode(status))
"""


def _wrapper(folder: Path, extra: float) -> Path:
    path = folder / f"slower-by-{extra}"
    path.write_text(_WRAPPER.format(python=sys.executable, tool=str(stock_tool("iree-compile")), extra=extra))
    path.chmod(0o755)
    return path


def _tell(title: str, number: int, changes: BenchmarkChanges) -> bool:
    found = [f"{each.after.metric} {each.ratio - 1:+.0%}" for each in changes.regressions]
    print(f"{title} {number + 1}: {', '.join(found) or 'no regression'}", flush=True)
    return bool(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["simulated", "unchanged", "paired-unchanged", "paired-slowed"])
    parser.add_argument("--times", type=int, default=20)
    parser.add_argument("--device", default="vmvx", choices=BUILT_IN)
    parser.add_argument("--series", type=int, default=5000, help="in each simulated comparison")
    arguments = parser.parse_args()
    if arguments.study == "simulated":
        simulated_timings.print_rates(arguments.series, arguments.times)
        return
    is_paired, flagged = arguments.study != "unchanged", 0
    case = Case(lambda x: x * x + 1, (f32["n"],), sizes={"n": (64,) if is_paired else (64, 97)})
    subjects = {subject.label: subject for subject in case_subjects("square", case)}
    with tempfile.TemporaryDirectory() as name:
        own = _wrapper(Path(name), 0.3 if arguments.study == "paired-slowed" else 0) if is_paired else None
        baseline = Compiler(_wrapper(Path(name), 0)) if is_paired else None
        with Engine(Settings(own)) as engine:
            target, previous = engine.target(BUILT_IN[arguments.device]), None
            for number in range(0 if is_paired else -1, arguments.times):
                engine.close()  # new workers, as in a new run
                run = measure(engine, subjects, target, PAIRED_ROUNDS if is_paired else _ROUNDS, baseline).values()
                series = [each for measurement in run for each in measurement.series]
                before = [each for measurement in run for each in measurement.baseline] if is_paired else previous
                if before is not None:
                    flagged += _tell(arguments.study, number, compare_benchmarks(before, series, paired=is_paired))
                previous = series
    print(f"{arguments.study}: a regression was reported in {flagged} of {arguments.times} comparisons")


if __name__ == "__main__":
    main()
