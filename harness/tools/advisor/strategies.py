"""Measures the four strategies at a few lengths, and predicts what each would cost at all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core.advice import Advice, BucketSet, Strategy
from harness.core.benchmark import show_amount
from harness.core.errors import UsageError
from harness.ir.interface import Interface
from harness.sources.tracing.binding import bind
from harness.tools.advisor.arithmetic import choose_probes, crossovers, fastest, interpolate
from harness.tools.advisor.buckets import measure_buckets
from harness.tools.advisor.edges import bucket_sets, cheapest_edges, smoothed
from harness.tools.advisor.jobs import ROUNDS, Job, Workbench, member_prefix, workarounds_of

PROBES = 8
_LARGE_MODULE = 24  # sizes


class Advisor:
    def __init__(self, workbench: Workbench, tell: Callable[[str], None], max_bytes: int | None = None) -> None:
        """With `max_bytes`, it looks for the fastest call within that size, and compile time does not count."""
        self._max_bytes = max_bytes
        self._bench, self._workload, self._tell = workbench, workbench.workload, tell
        self._lengths, self._counts = list(self._workload.calls), list(self._workload.calls.values())

    def advise(self, probe_count: int = PROBES) -> Advice:
        """Raises StageError if JAX itself cannot run the case at one of the lengths."""
        workload, probes = self._workload, choose_probes(self._workload.calls, probe_count)
        self._tell(
            f"measuring {workload.name} on {self._bench.target.name} at {workload.size} = {', '.join(map(str, probes))}"
        )
        calls = {length: self._bench.calls_at(length) for length in probes}
        merged = {
            length: [replace(call, function=member_prefix(i) + call.function) for call in calls[length]]
            for i, length in enumerate(probes)
        }
        # Noise averages out over many single compiles, and a strategy that rests on few must repeat them.
        alone = {
            length: self._bench.static_job(length, length, 1 if len(probes) > ROUNDS else ROUNDS) for length in probes
        }
        dynamic = Job([workload.dynamic(probes)], lambda: calls, ROUNDS)
        together = Job([workload.at(length) for length in probes], lambda: merged if len(probes) > 1 else calls)
        self._bench.interleave([*alone.values(), dynamic, together])

        sound = {length: job for length, job in alone.items() if not job.problem}
        problem = next((f"{workload.size}={n}: {job.problem}" for n, job in alone.items() if job.problem), None)
        edges: list[int] = []
        sets: list[BucketSet] = []
        strategies = [Strategy(name, problem=problem) for name in ("each", "buckets", "module")]
        if sound:
            compiles = interpolate({n: job.compile_seconds for n, job in sound.items()}, self._lengths)
            runs = interpolate({n: job.call_seconds[n] for n, job in sound.items()}, self._lengths)
            sizes = interpolate({n: job.binary_bytes for n, job in sound.items()}, self._lengths)
            each = Strategy("each", len(self._lengths), float(compiles.sum()), self._workload.mean(runs), problem)
            each = replace(each, binary_bytes=round(sizes.sum()), workarounds=workarounds_of(sound.values()))
            self._tell("measuring buckets")
            buckets, edges, sets = self._buckets(sound, compiles, runs, sizes)
            strategies = [each, buckets, self._module(each, together, probes)]
        strategies.insert(2, self._dynamic(dynamic))
        strategies = list(map(self._unless_too_large, strategies))
        changes = [] if self._max_bytes else crossovers(strategies)
        cheapest = next((change.winner for change in changes[::-1] if change.calls <= sum(self._counts)), None)
        return Advice(
            workload.id,
            workload.name,
            self._bench.target.name,
            workload.size,
            tuple(self._lengths),
            tuple(self._counts),
            tuple(strategies),
            fastest(strategies) if self._max_bytes else cheapest,
            tuple(changes),
            tuple(edges),
            tuple(probes),
            _kernels(list(alone.values()), together),
            workload.variant,
            tuple(sets),
            self._max_bytes,
        )

    def _buckets(
        self, sound: Mapping[int, Job], compiles: np.ndarray, runs: np.ndarray, sizes: np.ndarray
    ) -> tuple[Strategy, list[int], list[BucketSet]]:
        calls, lengths = self._workload.calls, self._lengths
        even_runs = smoothed({n: job.call_seconds[n] for n, job in sound.items()}, lengths)
        sets = bucket_sets(calls, sizes, even_runs)
        if not self._max_bytes:
            even_compiles = smoothed({n: job.compile_seconds for n, job in sound.items()}, lengths)
            plans = [cheapest_edges(calls, even_compiles, even_runs)]
        else:
            fitting = [each for each in sets if each.binary_bytes <= self._max_bytes] or sets[:1]
            plans = [list(map(lengths.index, each.edges)) for each in fitting[::-1]]
        for plan in plans:  # the real binaries may be larger than was predicted
            buckets, edges = measure_buckets(self._bench, plan, compiles, runs, sizes)
            if self._unless_too_large(buckets) is buckets:
                break
        return buckets, edges, [] if buckets.problem else sets

    def _unless_too_large(self, strategy: Strategy) -> Strategy:
        if strategy.problem or not self._max_bytes or (strategy.binary_bytes or 0) <= self._max_bytes:
            return strategy
        size, allowed = (show_amount("bytes", each or 0) for each in (strategy.binary_bytes, self._max_bytes))
        return replace(strategy, problem=f"it takes {size}, and --max-size allows {allowed}")

    def _dynamic(self, job: Job) -> Strategy:
        if problem := job.problem or self._refused_length():
            return Strategy("dynamic", problem=problem)
        seconds = self._workload.mean(interpolate(job.call_seconds, self._lengths))
        return Strategy("dynamic", 1, job.compile_seconds, seconds, None, job.binary_bytes, job.workarounds)

    def _refused_length(self) -> str | None:
        """IREE would run a length that breaks the case's constraints, and give whatever came out."""
        case, size = self._workload.case, self._workload.size
        if not case.constraints:
            return None
        forward = replace(self._workload, case=replace(case, grad=False)).dynamic(self._lengths[:1])
        trial = self._bench.engine.trials.without_calls(forward)
        interface, variant = Interface(trial.module), case.variants()[0]
        binding = bind(case.function, case.arguments, variant.static)
        for length in self._lengths:
            try:
                inputs: list[Any] = [*binding.abstract({**variant.sizes, size: length}), *trial.constants]
                interface.check_shapes(tuple(each.shape for each in inputs))
            except UsageError as error:
                return f"{size}={length}: {error}"
        return None

    def _module(self, each: Strategy, together: Job, probes: Sequence[int]) -> Strategy:
        """One module pays the compiler's fixed cost once. Its kernels, and so its calls, are the static ones."""
        count = len(self._lengths)
        if not (together.problem or each.problem) and count > len(probes):
            # The cost of one more size is a small difference between noisy times, so it needs a longer lever.
            others = [n for n in choose_probes(self._workload.calls, _LARGE_MODULE) if n not in probes]
            members = [*probes, *others][: max(_LARGE_MODULE, len(probes))]
            together = Job([self._workload.at(length) for length in members], together.calls)
            self._bench.interleave([together], 1)
        if together.problem or each.problem:
            return Strategy("module", problem=together.problem or each.problem)
        assert each.compile_seconds is not None
        built = len(together.subjects)
        one_more = max(together.compile_seconds - each.compile_seconds / count, 0) / max(built - 1, 1)
        more_bytes = max(together.binary_bytes - (each.binary_bytes or 0) / count, 0) / max(built - 1, 1)
        seconds, size = (
            together.compile_seconds + one_more * (count - built),
            together.binary_bytes + more_bytes * (count - built),
        )
        return Strategy("module", 1, seconds, each.call_seconds, None, round(size), together.workarounds)


def _kernels(alone: Sequence[Job], together: Job) -> dict[str, int]:
    counts = [job.executables for job in alone if job.executables is not None]
    if together.executables is None or len(counts) < len(alone):
        return {}
    return {"sizes": len(alone), "apart": sum(counts), "together": together.executables}
