"""Tries one trial on one build of IREE, and tells a failure of the trial from a build that cannot be tested."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.backends.iree.compiler import Compiler
from harness.backends.iree.devices import SMALLEST_KERNEL
from harness.backends.iree.diagnostics import MODULE_FILE
from harness.backends.iree.releases import compiler_in, install_release
from harness.backends.process.child import run_tool
from harness.core.artifact import Artifact
from harness.core.config import Config
from harness.core.errors import StageError, UsageError, reached
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.timing import Stopwatch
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
_CONTROL = Trial(SMALLEST_KERNEL, (Call((_ONES,), ("result",), (2 * _ONES,), [None]),))


class Untestable(Exception):
    """The build says nothing about the trial."""


@dataclass(frozen=True)
class Build:
    name: str
    config: Config
    release: str | None = None  # None: the config names the compiler, and the runtime is the installed one


class Attempt:
    """A build that is ready for one trial on one device."""

    def __init__(self, build: Build, engine: Engine, trial: Trial, target: Target) -> None:
        self._build, self._engine, self._trial, self._target = build, engine, trial, target
        self._artifact: Artifact | None = None

    def outcome(self) -> Outcome:
        """Raises Untestable."""
        outcome = reached(self._engine.judge(self._trial, self._target))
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
            control = reached(self._engine.judge(_CONTROL, self._target))
            if control.verdict.is_failure:
                raise Untestable(f"it fails on a single addition too: {control.message}")

    def _parse_error(self) -> str | None:
        with tempfile.TemporaryDirectory(prefix="harness-") as folder:
            (source := Path(folder, MODULE_FILE)).write_text(self._trial.module, encoding="utf-8")
            command = [
                str(Compiler(self._target.config.compiler).path),
                str(source),
                "--compile-to=start",
                "-o",
                os.devnull,
            ]
            try:
                _, log = run_tool("the compiler", command, Stage.COMPILE, self._engine.settings.limits())
            except StageError:
                return None
        # Newer compilers refuse to stop so early, but only once they have parsed the module.
        found = "must precede" not in log and _PARSE_ERROR.search(log)
        return found[1][:200] if found else None

    def seconds(self, metric: str) -> float:
        """One sample. For a run it is the sum over the trial's timed calls."""
        if metric == "compile_seconds":
            trial, target = self._trial, replace(self._target, absence="only its compile is timed")
        else:
            trial, target = replace(self._trial, artifact=self._artifact), self._target
        outcome = self._engine.judge(trial, target, Stopwatch(_TIMING_SECONDS / max(len(trial.calls), 1)))
        if not outcome.artifact or not outcome.verdict.is_success:
            raise Untestable(f"it cannot be timed: {outcome.signature}")
        self._artifact = outcome.artifact
        return sum(figures[metric] for figures in outcome.timings.values() or [outcome.artifact.figures])


@contextlib.contextmanager
def opened(build: Build, trial: Trial, target: Target, settings: Settings) -> Iterator[Attempt]:
    """Raises Untestable."""
    config = build.config
    try:
        if build.release:
            folder = install_release(build.release)
            config = replace(config, compiler=str(compiler_in(folder)), runtime=str(folder))
        target = _spelled_for(Compiler(config.compiler), replace(target, config=config))
    except UsageError as error:
        raise Untestable(f"it cannot be installed: {error}" if build.release else str(error)) from None
    with Engine(settings) as engine:
        yield Attempt(build, engine, trial, target)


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
