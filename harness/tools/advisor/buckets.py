"""Plans padded buckets from predicted costs, then really builds those that matter most."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core.advice import Strategy
from harness.core.errors import StageError, UsageError
from harness.core.timing import steady_seconds
from harness.oracle.forms import cut
from harness.tools.advisor.arithmetic import LEAST_GAIN
from harness.tools.advisor.jobs import ROUNDS, Workbench
from harness.tools.advisor.padding import pad, why_padding_fails

_MEASURED_BUCKETS = 5
_RUN_ROUNDS = 12  # all of a bucket's calls are predicted from this one length
_ALIGNMENT = 16  # a multiple of the usual vector widths


@dataclass(frozen=True)
class _Bucket:
    shortest: int
    edge: int
    calls: int
    compile_seconds: float
    call_seconds: float
    binary_bytes: float
    problem: str | None = None
    workarounds: tuple[str, ...] = ()


def measure_buckets(
    bench: Workbench, ends: Sequence[int], compiles: np.ndarray, runs: np.ndarray, sizes: np.ndarray
) -> tuple[Strategy, list[int]]:
    """`ends` are the planned edges' positions. The arrays are predicted for each length. Returns the edges too."""
    lengths, counts = list(bench.workload.calls), list(bench.workload.calls.values())
    plan = [
        _Bucket(
            lengths[start],
            lengths[end],
            sum(counts[start : end + 1]),
            float(compiles[end]),
            float(runs[end]),
            float(sizes[end]),
        )
        for start, end in zip([0, *(end + 1 for end in ends[:-1])], ends, strict=True)
    ]
    shared = [bucket for bucket in plan if bucket.shortest < bucket.edge]
    if not shared:
        return Strategy("buckets", problem="no two lengths are worth sharing a bucket"), []
    most_padded = max(shared, key=lambda bucket: bucket.edge / bucket.shortest)
    try:
        problem = why_padding_fails(bench.engine, bench.workload, most_padded.shortest, most_padded.edge)
    except StageError as error:
        problem = f"cannot tell whether padding changes the answer: {error}"
    for bucket in sorted(shared, key=lambda bucket: -bucket.calls * bucket.call_seconds)[:_MEASURED_BUCKETS]:
        measured = _measured(bench, bucket, can_pad=not problem)
        if measured.problem:
            return Strategy("buckets", problem=problem or measured.problem), []
        plan[plan.index(bucket)] = measured
    by_edge = {bucket.edge: bucket for bucket in plan}  # rounding up may have merged two
    edges = sorted(by_edge)
    call_seconds = np.array([by_edge[edges[bisect.bisect_left(edges, length)]].call_seconds for length in lengths])
    compile_seconds = sum(bucket.compile_seconds for bucket in by_edge.values())
    size = round(sum(bucket.binary_bytes for bucket in by_edge.values()))
    workarounds = tuple(sorted({name for bucket in by_edge.values() for name in bucket.workarounds}))
    mean = bench.workload.mean(call_seconds)
    return Strategy("buckets", len(edges), compile_seconds, mean, problem, size, workarounds), edges


def _measured(bench: Workbench, bucket: _Bucket, can_pad: bool) -> _Bucket:
    """An edge that is rounded up to whole vectors is often cheaper, so that is tried too."""
    jobs = {}
    for edge in dict.fromkeys([bucket.edge, -(-bucket.edge // _ALIGNMENT) * _ALIGNMENT]):
        try:
            jobs[edge] = bench.static_job(bucket.shortest if can_pad else edge, edge, ROUNDS)
        except UsageError:  # rounded up past the limit on inputs
            continue
    bench.interleave(list(jobs.values()), ROUNDS if len(jobs) > 1 else 1)
    # The planned edge stays unless the other is clearly faster, or else noise would choose between them.
    seconds = {
        edge: job.call_seconds[edge] * (1 if edge == bucket.edge else 1 + 2 * LEAST_GAIN)
        for edge, job in jobs.items()
        if not job.problem
    }
    edge = min(seconds, key=seconds.__getitem__, default=bucket.edge)
    bench.interleave([job := jobs[edge]], _RUN_ROUNDS)
    if job.problem:
        return replace(bucket, problem=job.problem)
    short, long = bench.calls_at(bucket.shortest if can_pad else edge)[0], bench.calls_at(edge)[0]
    padding = steady_seconds(lambda: (pad(short.inputs, long.inputs), cut(long.expected, short.expected)), 0.005)
    times = (job.compile_seconds, job.call_seconds[edge] + padding)
    return _Bucket(bucket.shortest, edge, bucket.calls, *times, job.binary_bytes, workarounds=job.workarounds)
