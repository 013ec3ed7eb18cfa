"""A worker that records when each dispatch of a call runs. Like the runtime's, it needs only NumPy and that runtime."""

import json
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from harness.backends.iree.archive import providers_of
from harness.backends.iree.buffers import to_device
from harness.backends.iree.service import RuntimeService
from harness.backends.iree.tools import stock_tool
from harness.backends.process import wire
from harness.core import dtypes
from harness.core.packing import packed
from harness.core.timeline import Span
from harness.core.weights import scope_and_key

Parameters = Sequence[tuple[str, np.ndarray]]

_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_TOOLS_TYPES = {"complex<f32>": "cf64", "complex<f64>": "cf128"}


class Recorder(RuntimeService):
    """Each method makes one call more than it is asked for, and leaves out the first, which warms the device."""

    def profiled(
        self,
        driver: str,
        index: int | None,
        artifact: bytes,
        parameters: Parameters,
        function: str,
        inputs: Sequence[np.ndarray],
        calls: int,
        flags: Sequence[str],
    ) -> dict[str, Any]:
        """With the runtime's own profiler. Only its tools can keep what that records: the bindings give it no file."""
        card = "" if index is None else f"://{rt.get_driver(driver).query_available_devices()[index]['path']}"
        with tempfile.TemporaryDirectory(prefix="harness-") as name:
            folder = Path(name)
            (folder / "module.vmfb").write_bytes(artifact)
            options = [f"--device={driver}{card}", "--module=module.vmfb", f"--function={function}", *flags]
            options += [*_input_options(folder, inputs), *_parameter_options(folder, parameters)]
            options += ["--benchmark_min_time=1x", f"--benchmark_repetitions={calls + 1}", "--benchmark_out=times.json"]
            _run("iree-benchmark-module", [*options, "--device_profiling_output=events"], folder)
            (folder / "events.jsonl").touch()
            if (folder / "events").exists():  # a module that never uses the device has none
                _run("iree-profile", ["export", "--format=ireeperf-jsonl", "--output=events.jsonl", "events"], folder)
            runs = json.loads((folder / "times.json").read_text())["benchmarks"]
            with (folder / "events.jsonl").open() as lines:
                spans, peak_bytes, is_whole = _read_events(map(json.loads, lines))
        seconds = [run["real_time"] * _SECONDS_IN[run["time_unit"]] for run in runs if run["run_type"] == "iteration"]
        return {"timelines": _by_call(spans, seconds), "peak_bytes": peak_bytes, "is_whole": is_whole}

    def stepped(
        self,
        driver: str,
        index: int | None,
        artifact: bytes,
        parameters: Parameters,
        function: str,
        inputs: Sequence[np.ndarray],
        calls: int,
    ) -> dict[str, Any]:
        """For a module that waits after each step, and then traces its name. An empty name marks a step's start."""
        device, marks = self._open(driver, index).device, []
        sink = rt.HalModuleDebugSink(lambda name, _: marks.append((name, time.perf_counter())))
        imports = [rt.create_hal_module(self._instance, device, debug_sink=sink)]
        if parameters:
            imports.append(rt.create_io_parameters_module(self._instance, *providers_of(parameters)))
        module = rt.VmModule.copy_buffer(self._instance, artifact)
        context, timelines = rt.VmContext(self._instance, [*imports, module]), []
        for _ in range(calls + 1):
            arguments = rt.VmVariantList(len(inputs))
            for array in inputs:
                arguments.push_ref(to_device(device, array))
            marks[:] = [("", time.perf_counter())]
            context.invoke(module.lookup_function(function), arguments, rt.VmVariantList(0))
            seconds, steps = time.perf_counter() - marks[0][1], zip(marks, marks[1:], strict=False)  # noqa: RUF007
            spans = [Span(name, start, end, end - start, 0) for (_, start), (name, end) in steps if name]
            timelines.append((seconds, spans, 1))
        return {"timelines": timelines[1:]}


def _run(tool: str, options: Sequence[str], folder: Path) -> None:
    done = subprocess.run([stock_tool(tool), *options], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{tool} exited with {done.returncode}: {done.stderr.strip()[-1000:]}")


def _input_options(folder: Path, inputs: Sequence[np.ndarray]) -> Iterator[str]:
    for number, array in enumerate(inputs):
        (folder / f"input{number}.bin").write_bytes(packed(array).data)
        element = dtypes.mlir_name(array.dtype)
        typed = "".join(f"{size}x" for size in array.shape) + _TOOLS_TYPES.get(element, element)
        yield f"--input={typed}=" + (f"@input{number}.bin" if array.size else "")


def _parameter_options(folder: Path, parameters: Parameters) -> Iterator[str]:
    indices: dict[str, Any] = defaultdict(rt.ParameterIndex)
    for name, array in parameters:
        scope, key = scope_and_key(name)
        indices[scope].add_buffer(key, packed(array))
    for number, (scope, index) in enumerate(indices.items()):
        index.create_archive_file(str(folder / f"weights{number}.irpa"))
        yield f"--parameters={scope}{'=' * bool(scope)}weights{number}.irpa"


def _read_events(records: Iterator[dict[str, Any]]) -> tuple[list[Span], int, bool]:
    """The dispatches, the most that the pools held beyond what they held before, and whether no event was lost."""
    found: list[tuple[int, int, Span]] = []
    before: dict[int, int] = {}
    held: dict[int, int] = {}
    peak, is_whole = 0, True
    for record in records:
        kind = record["record_type"]
        if kind == "dispatch_event" or (kind == "host_execution_event" and record["op"] == "dispatch"):
            start = record.get("start_host_time_ns") or record["start_driver_host_cpu_time_ns"]
            times = (start, start + record["duration_ns"], record.get("tile_duration_sum_ns") or record["duration_ns"])
            span = Span(record["key"], times[0] / 1e9, times[1] / 1e9, times[2] / 1e9, record["submission_id"])
            found.append((record["submission_id"], record["command_index"], span))
        elif kind == "memory_event" and record["event_type"] == "pool_reserve" and record["pool_stats_available"]:
            pool, reserved = record["pool_id"], record["pool_bytes_reserved"]
            held[pool] = reserved - before.setdefault(pool, reserved - record["length"])
            peak = max(peak, sum(held.values()))
        elif kind == "diagnostic":
            is_whole = False
    return [span for *_, span in sorted(found)], peak, is_whole


def _by_call(spans: list[Span], seconds: list[float]) -> list[tuple[float, list[Span], int]]:
    """A program with state need not run the same dispatches each time. Then its calls cannot be told apart."""
    length, names = len(spans) // len(seconds), [span.name for span in spans]
    if names != names[:length] * len(seconds):
        return [(sum(seconds), spans, len(seconds))]
    return [(each, spans[number * length :][:length], 1) for number, each in enumerate(seconds)][1:]


if __name__ == "__main__":
    wire.serve(Recorder())
