"""What the compiler says about its own work: counts with no noise, and the time of each phase and pass."""

import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.backends.iree.compiler import Compiler
from harness.backends.process.child import Limits
from harness.core.artifact import Artifact, Profile
from harness.core.target import Target

# With threads, the times of passes that ran side by side would add up to more than the compile took.
_TIMING_FLAGS = ("--mlir-timing", "--mlir-timing-display=list", "--mlir-output-format=json", "--mlir-disable-threading")
# These only run other passes, whose times are listed too; or they are totals, analyses, or our own dumps.
_NOT_A_LEAF = re.compile(
    r"Pipeline|OpToOpPassAdaptor|FixedPointIterator|^InlinerPass|LowerExecutableTarget|^(Translate|Configure)\w*Executable"
    r"|^(Link|Serialize)All|^LinkTarget|^\(A\)|^Dump|^(Total|Rest|root)$"
)
_WAITED = 1.25  # wall time over CPU time
_COUNTS = {
    "dispatches": ("execution", "dispatch-count"),
    "executables": ("executable", "executable-count"),
    "transient_bytes": ("execution", "transient-memory-size"),
}


def compile_counting(
    compiler: Compiler,
    module: str,
    target: Target,
    limits: Limits,
    phases: Collection[str] = (),
    more_flags: Sequence[str] = (),
) -> Artifact:
    """Its figures have the scheduler's counts too, unless this compiler wrote none."""
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        file = Path(folder, "statistics.json")
        flags = ["--iree-scheduling-dump-statistics-format=json", f"--iree-scheduling-dump-statistics-file={file}"]
        artifact = compiler.compile(module, target, limits, phases, [*flags, *more_flags])
        try:
            totals = json.loads(file.read_text())["stream-aggregate"]
            counts = {metric: int(totals[group][name]) for metric, (group, name) in _COUNTS.items()}
        except (OSError, ValueError, KeyError):
            return artifact
        return replace(artifact, figures={**artifact.figures, **counts})


def profile(compiler: Compiler, module: str, target: Target, limits: Limits) -> Profile:
    """From a compile of its own, since the timers and the dumps slow it.

    The timers read the wall clock, so on a busy machine a wait for a core would be blamed on some pass. Then it
    compiles once more, and keeps the lesser time of each phase and pass.
    """
    first, had_to_wait = _profile_once(compiler, module, target, limits)
    if not had_to_wait:
        return first
    second, _ = _profile_once(compiler, module, target, limits)
    return Profile(first.counts, _lesser(first.phases, second.phases), _lesser(first.passes, second.passes))


def _lesser(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {name: min(seconds, second.get(name, seconds)) for name, seconds in first.items()}


def _profile_once(compiler: Compiler, module: str, target: Target, limits: Limits) -> tuple[Profile, bool]:
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        flags = [*_TIMING_FLAGS, f"--dump-compilation-phases-to={folder}"]
        artifact = compile_counting(compiler, module, target, limits, more_flags=flags)
        ended = time.time()
        wall, cpu = artifact.figures["compile_seconds"], artifact.figures["compile_cpu_seconds"]
        counts = {metric: int(count) for metric, count in artifact.figures.items() if metric in _COUNTS}
        phases = _phase_seconds(Path(folder), ended - wall, ended)
        return Profile(counts, phases, pass_seconds(artifact.log)), wall > _WAITED * cpu


def _phase_seconds(folder: Path, started: float, ended: float) -> dict[str, float]:
    """The timing report knows nothing of phases, but each dumps a file, NAME.NUMBER.PHASE.mlir, as it ends."""
    dumps = sorted((int(path.name.split(".")[-3]), path) for path in folder.glob("*.[0-9]*.*.mlir"))
    ends = {path.name.split(".")[-2]: path.stat().st_mtime for _, path in dumps}
    phases = {}
    for name, end in [*ends.items(), ("output", ended)] if ends else []:
        phases[name], started = max(end - started, 0.0), max(end, started)
    return phases


def only_runs_other_passes(name: str) -> bool:
    return bool(_NOT_A_LEAF.search(name))


def pass_seconds(log: str) -> dict[str, float]:
    """Reads MLIR's timing report, a JSON list among the compiler's other words. A pass's runs are added up."""
    start = log.find('[\n{"')
    seconds: dict[str, float] = defaultdict(float)
    for entry in json.JSONDecoder().raw_decode(log, start)[0] if start >= 0 else ():
        if not only_runs_other_passes(entry["name"]):
            seconds[entry["name"]] += entry["wall"]["duration"]
    return dict(seconds)
