"""Fits the shipped unrolled loop, and checks the fit against a direct measurement at twice its largest depth."""

import argparse
from dataclasses import replace

from benchmarks.case_subjects import only_case
from harness.backends.devices import BUILT_IN
from harness.core.machine import default_cache_folder
from harness.core.target import Target
from harness.run.engine import Engine
from harness.run.listing import Listing
from harness.run.settings import Settings
from harness.sources.cases import case_subjects
from harness.statistics.sweeps import find_sweeps
from harness.tools.bench.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--case", default="cases/sweeps.py::unrolled_loop_sweep", help="one with a static depth")
    arguments = parser.parse_args()
    name, case = arguments.case.rpartition("::")[2], only_case(arguments.case)
    beyond = 2 * max(case.static["depth"])
    subjects = case_subjects(name, replace(case, static={"depth": (*case.static["depth"], beyond)}))
    with Engine(Settings(cache=default_cache_folder())) as engine:
        target = Target(BUILT_IN["cpu"], absence="only compiles are of interest")
        *fitted, direct = measure(
            engine, [Listing("", each, target, None) for each in subjects], arguments.rounds
        ).values()
    for metric in ("compile_seconds", "compile_cpu_seconds"):
        (sweep,) = find_sweeps([series for each in fitted for series in each.series], metric)
        measured = next(series.median for series in direct.series if series.metric == metric)
        predicted, (low, high) = sweep.growth.predict(beyond), sweep.growth.band(beyond)
        print(f"{metric}:", *sweep.findings(), sep="\n  ")
        print(
            f"  at depth {beyond}: predicted {predicted:.2f} s ({low:.2f} to {high:.2f}), "
            f"measured {measured:.2f} s, off by {predicted / measured - 1:+.0%}"
        )
    passes = [series for series in direct.series if series.metric == "pass_seconds"]
    print(f"costliest passes at depth {beyond}:", ", ".join(f"{each.part} {each.median:.2f} s" for each in passes[:3]))


if __name__ == "__main__":
    main()
