"""Says in plain words why IREE failed."""

import contextlib
import itertools
import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.backends.iree.compiler import Compiler
from harness.backends.iree.profile import only_runs_other_passes
from harness.backends.process.child import Limits
from harness.core.config import NO_CONSTANT_EVALUATION
from harness.core.errors import StageError
from harness.core.failure import Blamed
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.target import Target

# By what the diagnostic says. The first that matches counts.
_CAUSES = {
    r"Dialect `\w+' not found|custom op .* is unknown": "IREE cannot read {this}: it lacks its dialect",
    r"'stablehlo.custom_call'": "IREE has no implementation of {this}, which JAX leaves to a library",
    r"undefined symbol": "{this} needs a function of the C math library, which IREE's embedded CPU code lacks",
    r"failed to legalize|must be statically shaped": "IREE cannot lower {this}",
    r"stack allocation|shared memory|large vector": "IREE's kernel for {this} needs more memory than it allows",
    r"does not dominate|circular dependency": "IREE schedules the work around {this} in an order that cannot be",
    r"": "IREE cannot compile {this}",
}
_RUNNING_PASS = re.compile(r"running `([^`]+)`")


def plain_cause(outcome: Outcome, blamed: Blamed) -> str:
    name = blamed.name.removeprefix("real_").removeprefix("dynamic_") if blamed.is_dynamic else blamed.name
    this = f"this {name}{' at a dynamic size' * blamed.is_dynamic}" if name else "this program"
    if outcome.kind is Kind.OVERWRITTEN:
        return f"IREE runs {this} in place, in the caller's buffer"
    if outcome.kind is Kind.WRITE_OUTSIDE_BUFFER:
        return f"IREE has {this} write outside its buffer"
    if outcome.verdict is Verdict.MISMATCH:
        return "IREE gives a wrong result" + (f" for {this}" if name else "")
    if outcome.stage is not Stage.COMPILE:
        ending = {Verdict.TIMEOUT: "does not finish", Verdict.CRASH: "crashes"}.get(outcome.verdict, "reports an error")
        return f"IREE compiles the program, and its runtime {ending} as it {outcome.stage}s it"
    if outcome.verdict is not Verdict.ERROR:
        return f"IREE's compiler {'hangs' if outcome.verdict is Verdict.TIMEOUT else 'crashes'} on this program"
    return next(cause for pattern, cause in _CAUSES.items() if re.search(pattern, outcome.message)).format(this=this)


def where_it_stops(compiler: Compiler, module: str, target: Target, limits: Limits, verdict: Verdict) -> str:
    """What a second compile shows of a crash or a timeout, to follow the plain cause. It may be nothing."""
    events, seconds = _pass_events(compiler, module, target, limits)
    if verdict is Verdict.CRASH:
        name = _innermost_running(events)
        return f", in the pass {name}" if name else ""
    if not (slowest := _slowest(events, seconds)):
        return ""
    name, share = slowest
    return f", in the pass {name}, which took {share:.0%} of its time" + _way_past(
        name, compiler, module, target, limits
    )


class _Event(NamedTuple):
    name: str  # of the pass
    begins: bool
    seconds: float  # since the compile began


def _pass_events(compiler: Compiler, module: str, target: Target, limits: Limits) -> tuple[list[_Event], float]:
    """With the seconds that the compile ran. The first compile logs no passes, since that doubles its time."""
    events: list[_Event] = []
    # Opened first, since a compiler that crashes deletes it.
    with (
        tempfile.TemporaryDirectory(prefix="harness-") as folder,
        Path(folder, "log").open("w+", errors="replace") as log,
    ):
        started = time.monotonic()
        with contextlib.suppress(StageError):
            compiler.compile(module, target, limits, more_flags=[f"--profile-actions-to={log.name}"], lean=True)
        seconds = time.monotonic() - started
        for line in (each for each in log if '"pass-execution"' in each):
            with contextlib.suppress(ValueError):  # the last may be cut short
                event = json.loads(line.strip("[],\n"))
                name = _RUNNING_PASS.search(event.get("args", {}).get("desc", ""))
                events.append(_Event(name[1] if name else "", event["ph"] == "B", event["ts"] / 1e6))
    return events, seconds


def _innermost_running(events: Sequence[_Event]) -> str:
    running: list[str] = []
    for event in events:
        running = [*running, event.name] if event.begins else running[:-1]
    return running[-1] if running else ""


def _slowest(events: Sequence[_Event], seconds: float) -> tuple[str, float] | None:
    """The pass that took over half of the time, with its share. One that runs the compiler again pays for that."""
    spent: dict[str, float] = defaultdict(float)
    running: list[str] = []
    for event, following in itertools.pairwise([*events, _Event("", False, seconds)]):
        running = [*running, event.name] if event.begins else running[:-1]
        if name := next((each for each in running if not only_runs_other_passes(each)), None):
            spent[name] += following.seconds - event.seconds
    return next(((name, each / seconds) for name, each in spent.items() if each > seconds / 2), None)


def _way_past(slow_pass: str, compiler: Compiler, module: str, target: Target, limits: Limits) -> str:
    """Said only of flags with which this module was seen to compile."""
    if slow_pass != "JitGlobalsPass":
        return ""
    try:
        compiler.compile(module, target, limits, more_flags=NO_CONSTANT_EVALUATION, lean=True)
    except StageError:
        return ""
    return ". It compiles in time with " + " ".join(f"--compile-flag={flag}" for flag in NO_CONSTANT_EVALUATION)
