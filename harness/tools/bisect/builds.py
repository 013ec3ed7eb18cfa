"""Tries one trial on one build of IREE, and tells a failure of the trial from a build that cannot be tested."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.backends.iree.compiler import MODULE_FILE, Compiler
from harness.backends.iree.devices import SMALLEST_KERNEL
from harness.backends.iree.releases import compiler_in, install_release
from harness.backends.process.child import run_tool
from harness.backends.runtime import Runtime, turn_on
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.trial import Call, Trial
from harness.run.engine import Engine
from harness.run.settings import Settings

_OLDER_SPELLINGS = {
    "--iree-hal-target-device=local": "",
    "--iree-hal-local-target-device-backends=": "--iree-hal-target-backends=",
    "--iree-rocm-target=": "--iree-hip-target=",
}
_PARSE_ERROR = re.compile(r"error: (.*(?:custom op|expected|unknown|unregistered|not found|pars|invalid|' op ).*)")
_OUR_MISUSE = re.compile(r"^(AttributeError|TypeError|ImportError|ModuleNotFoundError): .*", re.MULTILINE)
_TIMING_SECONDS = 0.1

_ONES = np.ones(4, np.float32)
_CONTROL = Trial(SMALLEST_KERNEL, lambda: [Call((_ONES,), (2 * _ONES,), ("result",), lambda: [None])])


class Untestable(Exception):
    """The build says nothing about the trial."""


@dataclass(frozen=True)
class Build:
    name: str
    settings: Settings
    release: str | None = None  # None: the settings name the compiler, and the runtime is the installed one


class Bench:
    """A build that is ready for one trial on one device."""

    def __init__(self, build: Build, engine: Engine, trial: Trial, target: Target) -> None:
        self._build, self._engine, self._trial = build, engine, trial
        self._target = _spelled_for(engine.compiler, target)
        self._limits = engine.settings.limits(trial.timeout)

    def outcome(self) -> Outcome:
        """Raises Untestable."""
        outcome = self._engine.check(self._trial, self._target)
        if outcome.stage is Stage.REFERENCE or outcome.verdict is Verdict.SKIPPED:
            raise Untestable(outcome.message)
        if outcome.verdict.is_failure:
            self._check_for_other_causes(outcome)
        return outcome

    def _check_for_other_causes(self, outcome: Outcome) -> None:
        if found := re.search(
            r"Unknown command line argument '[^']*'|for the -\S+ option.*|cannot start .*", outcome.log
        ):
            raise Untestable(found[0])
        if outcome.stage is Stage.COMPILE and outcome.verdict is Verdict.ERROR and (error := self._parse_error()):
            raise Untestable(f"it cannot parse the module: {error}")
        if outcome.stage in (Stage.LOAD, Stage.RUN) and (found := _OUR_MISUSE.search(outcome.log)):
            raise Untestable(f"its runtime has another Python interface: {found[0]}")
        if self._build.release or outcome.stage is Stage.LOAD:
            control = self._engine.check(_CONTROL, self._target)
            if control.verdict.is_failure:
                raise Untestable(f"it fails on a single addition too: {control.message}")

    def _parse_error(self) -> str | None:
        with tempfile.TemporaryDirectory(prefix="harness-") as folder:
            (source := Path(folder, MODULE_FILE)).write_text(self._trial.module, encoding="utf-8")
            command = [str(self._engine.compiler.path), str(source), "--compile-to=start", "-o", os.devnull]
            try:
                _, log = run_tool("the compiler", command, Stage.COMPILE, self._limits)
            except StageError:
                return None
        # Newer compilers refuse to stop so early, but only once they have parsed the module.
        found = "must precede" not in log and _PARSE_ERROR.search(log)
        return found[1][:200] if found else None

    def seconds(self, metric: str) -> float:
        """One sample. For a run it is the sum over the trial's calls."""
        engine, module, target = self._engine, self._trial.module, self._target
        try:
            if metric == "compile_seconds":
                cost = engine.compiler.compile(module, target, self._limits).cost
                assert cost
                return cost.wall_seconds
            with turn_on(target):
                engine.runtime.load(target, engine.builder.build(module, target, self._limits).binary, self._limits)
                calls = self._trial.calls()
                budget = _TIMING_SECONDS / len(calls)
                return sum(engine.runtime.time_call(c.function, c.inputs, self._limits, budget)[metric] for c in calls)
        except StageError as error:
            raise Untestable(f"it cannot be timed: {error}") from None


@contextlib.contextmanager
def opened(build: Build, trial: Trial, target: Target) -> Iterator[Bench]:
    """Raises Untestable."""
    try:
        folder = install_release(build.release) if build.release else None
        engine = Engine(replace(build.settings, compiler=compiler_in(folder)) if folder else build.settings)
    except UsageError as error:
        raise Untestable(f"it cannot be installed: {error}" if build.release else str(error)) from None
    if folder:
        paths = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        engine.runtime = Runtime({"PYTHONPATH": os.pathsep.join(paths)})
    with engine:
        yield Bench(build, engine, trial, target)


def _spelled_for(compiler: Compiler, target: Target) -> Target:
    """Older compilers name some backends with other flags."""
    try:
        Compiler(compiler.path, target.flags).check_flags()
    except UsageError:
        return replace(target, device=replace(target.device, flags=_older(target.flags)))
    return target


def _older(flags: Sequence[str]) -> tuple[str, ...]:
    for new, old in _OLDER_SPELLINGS.items():
        flags = [flag.replace(new, old) for flag in flags]
    return tuple(filter(None, flags))
