"""Asks the advisor about 50 lengths, then really follows each strategy, with a stopwatch around all of it."""

import argparse
import bisect
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from benchmarks.case_subjects import module_of
from harness.backends.devices import BUILT_IN
from harness.backends.iree.service import RuntimeService
from harness.core.inputs import input_sets
from harness.core.machine import default_cache_folder
from harness.core.target import Target
from harness.core.timing import Stopwatch
from harness.core.trial import Trial
from harness.ir.merging import with_prefix
from harness.report.text.advice import advice_lines
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.subject import Subject
from harness.tools.advisor.jobs import Workbench, member_prefix
from harness.tools.advisor.padding import pad
from harness.tools.advisor.strategies import Advisor
from harness.tools.advisor.workload import make_workload

# For each length: which artifact serves it, by which function, and at what length it is called.
Route = Callable[[int], tuple[int, str, int]]


def _really(bench: Workbench, artifacts: Sequence[Sequence[Subject]], route: Route) -> tuple[float, float]:
    """The seconds of compiling, and in all. Calls are made in this process, as an application would make them."""
    engine, target, workload, runtime = bench.engine, bench.target, bench.workload, RuntimeService()
    lengths = {*workload.calls, *(route(length)[2] for length in workload.calls)}
    inputs: Mapping[int, list[np.ndarray]] = {
        length: input_sets(workload.case.arguments, {workload.size: length}, 0)[0] for length in lengths
    }
    started = time.perf_counter()
    for number, subjects in enumerate(artifacts):
        texts = [engine.trials.export(subject).trial.module for subject in subjects]
        module = "".join(with_prefix(text, member_prefix(i)) for i, text in enumerate(texts)) if texts[1:] else texts[0]
        binary = engine.build(Trial(module, timeout=3600), target, Stopwatch()).artifact.binary
        runtime.load(str(number), target.device.driver, None, binary)
    compiled = time.perf_counter()
    for length, count in workload.calls.items():
        number, function, edge = route(length)
        for _ in range(count):
            given = inputs[length] if edge == length else list(pad(inputs[length], inputs[edge]))
            runtime.call(str(number), function, given)
    return compiled - started, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="cases/lengths.py::chain_distances")
    parser.add_argument("--device", default="cpu-sync", choices=BUILT_IN)
    parser.add_argument("--calls", type=int, default=100, help="at each length")
    parser.add_argument("--lengths", type=int, default=50)
    arguments = parser.parse_args()
    lengths = sorted(np.random.default_rng(0).choice(np.arange(40, 400), arguments.lengths, replace=False).tolist())
    workload = make_workload(arguments.case, module_of(arguments.case), {"n": dict.fromkeys(lengths, arguments.calls)})
    with Engine(Settings(cache=default_cache_folder())) as engine:
        bench = Workbench(engine, engine.probe(Target(BUILT_IN[arguments.device])), workload)
        advice = Advisor(bench, print).advise()
        print(*advice_lines(advice), sep="\n", flush=True)
        edges = advice.edges

        def to_bucket(length: int) -> tuple[int, str, int]:
            return (number := bisect.bisect_left(edges, length)), "main", edges[number]

        plans: dict[str, tuple[list[list[Subject]], Route]] = {
            "buckets": ([[workload.at(edge)] for edge in edges], to_bucket),
            "dynamic": ([[workload.dynamic(lengths)]], lambda n: (0, "main", n)),
            "module": ([[workload.at(n) for n in lengths]], lambda n: (0, member_prefix(lengths.index(n)) + "main", n)),
            "each": ([[workload.at(n)] for n in lengths], lambda n: (lengths.index(n), "main", n)),
        }
        compiling = {}
        for name, plan in plans.items():
            if not (strategy := advice.strategy(name)).problem:
                compiling[name], total = _really(bench, *plan)
                predicted = strategy.total(advice.calls)
                print(
                    f"{strategy.title}: predicted {predicted:.2f} s, took {total:.2f} s "
                    f"({compiling[name]:.2f} s compiling), off by {predicted / total - 1:+.0%}",
                    flush=True,
                )
    if advice.winner:
        print(f"following the advice took {compiling['each'] / compiling[advice.winner]:.1f} times less compile time")


if __name__ == "__main__":
    main()
