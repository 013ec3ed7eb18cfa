"""The parent's side of a recording of a call's dispatches."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.backends.base import Request
from harness.backends.in_worker import WorkerBackend
from harness.backends.iree.compiler import Compiler
from harness.backends.iree.diagnostics import MODULE_FILE, compile_failure
from harness.backends.iree.rows import runtime_flags
from harness.backends.process.child import Limits, run_tool
from harness.backends.process.worker import Worker
from harness.core.artifact import Artifact
from harness.core.large_constants import write_module
from harness.core.outcome import Stage
from harness.core.target import Target
from harness.core.timeline import Recording

if TYPE_CHECKING:
    from harness.backends.iree.recorder import Recorder

# What each driver's profiler calls its dispatches. Those for CUDA, HIP and Metal have no profiler.
PROFILED_EVENTS = {"local-task": "host-execution", "local-sync": "host-execution", "vulkan": "dispatch-events"}


def schedule(compiler: Compiler, module: str, target: Target, limits: Limits) -> str:
    """The module in the stream dialect, where it is decided what is dispatched, and in which order."""
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        source, output = Path(folder, MODULE_FILE), Path(folder, "schedule.mlir")
        write_module(source, module)
        flags = [*compiler.flags(target, module), "--compile-to=stream", "--mlir-print-debuginfo"]
        command = [str(compiler.path), str(source), *flags, "-o", str(output)]
        ending, log = run_tool("the compiler", command, Stage.COMPILE, limits)
        if ending.status != 0:
            raise compile_failure(ending, log)
        return output.read_text(encoding="utf-8", errors="replace")


def profiled(backend: WorkerBackend[Any], artifact: Artifact, request: Request) -> Recording:
    mode = f"--device_profiling_mode={PROFILED_EVENTS[request.target.device.driver]},executable-metadata,memory-events"
    with _recorder(backend, request) as recorder:
        sent = recorder.profiled(*_told(artifact, request), [mode, *runtime_flags(request.target)])
    return Recording.from_json(sent)


def stepped(backend: WorkerBackend[Any], compiler: Compiler, steps: str, request: Request) -> Recording:
    artifact = compiler.compile(steps, request.target, request.limits, more_flags=["--compile-from=stream"])
    with _recorder(backend, request) as recorder:
        return Recording.from_json(recorder.stepped(*_told(artifact, request)))


def _told(artifact: Artifact, request: Request) -> tuple[str, int | None, bytes, list[Any], str, list[Any], int]:
    target, parameters = request.target, list(request.parameters.items())
    return (
        target.device.driver,
        target.index,
        artifact.binary,
        parameters,
        request.function,
        [*request.inputs],
        request.calls,
    )


@contextlib.contextmanager
def _recorder(backend: WorkerBackend[Any], request: Request) -> Iterator["Recorder"]:
    target, limits = request.target, request.limits
    worker: Worker[Recorder] = Worker(
        "IREE's profiler", "harness.backends.iree.recorder", backend.environment(target), backend.transport(target)
    )
    with contextlib.closing(worker):
        yield worker.ask(Stage.RUN, replace(limits, seconds=limits.seconds * (request.calls + 2)))
