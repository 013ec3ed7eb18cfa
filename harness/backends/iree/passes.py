"""Follows one compile from pass to pass."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.backends.iree.compiler import PHASES, Compiler
from harness.backends.iree.diagnostics import MODULE_FILE
from harness.backends.process.child import Limits, run_tool
from harness.core.outcome import Stage
from harness.core.target import Target

_HEADER = re.compile(r"// -----// IR Dump (Before|After) (\S+?):? (Failed)?(?:.*operation: @(\S+)\))?")
_ENDS_A_PHASE = "DumpModulePass"
_FIRST_WITH_KERNELS = PHASES.index("executable-sources")


@dataclass(frozen=True)
class Place:
    """A run of one pass."""

    phase: str
    name: str
    symbol: str = ""  # of the function that it ran on

    @property
    def dispatch(self) -> str:
        return self.symbol if PHASES.index(self.phase) >= _FIRST_WITH_KERNELS and "_dispatch_" in self.symbol else ""


@dataclass(frozen=True)
class _Dump:
    place: Place
    is_before: bool
    has_failed: bool
    text: str


def changes(compiler: Compiler, module: str, target: Target, limits: Limits) -> Iterator[tuple[Place, str]]:
    """Each pass that changes the module, with the whole module after it, until the kernels are machine code.

    The module as it was given comes first, under a pass with no name.
    """
    # The first phase is a small part of the work, and often all that the caller needs.
    yield from (first := list(_changes_until("input", compiler, module, target, limits)))
    yield from itertools.islice(
        _changes_until("executable-targets", compiler, module, target, limits), len(first), None
    )


def _changes_until(
    phase: str, compiler: Compiler, module: str, target: Target, limits: Limits
) -> Iterator[tuple[Place, str]]:
    flags = ["--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-ir-module-scope"]
    running: list[Place] = []
    last = None
    for dump in _dumps(compiler, module, target, limits, [*flags, f"--compile-to={phase}"]):
        if last is None:
            yield Place(PHASES[0], ""), dump.text
        # A pass that runs others may also change the module itself, before or between them.
        elif dump.text != last and running:
            yield running[-1], dump.text
        running, last = [*running, dump.place] if dump.is_before else running[:-1], dump.text


def failing_pass(compiler: Compiler, module: str, target: Target, limits: Limits, is_crash: bool) -> Place | None:
    """The pass that reports an error, or in which the compiler crashes. None if it is outside all of them."""
    running: list[Place] = []
    flags = ["--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-skip-regions"]
    for dump in _dumps(compiler, module, target, limits, flags):
        if dump.has_failed:
            return None if is_crash else dump.place
        running = [*running, dump.place] if dump.is_before else running[:-1]
    return running[-1] if running and is_crash else None


def _dumps(compiler: Compiler, module: str, target: Target, limits: Limits, flags: Sequence[str]) -> Iterator[_Dump]:
    with tempfile.TemporaryDirectory(prefix="harness-") as name, contextlib.ExitStack() as stack:
        source, log = Path(name, MODULE_FILE), Path(name, "log")
        source.write_text(module, encoding="utf-8")
        command = [str(compiler.path), str(source), *compiler.flags(target, module), *flags, "-o", f"{name}/output"]
        command += ["--mlir-disable-threading"] * ("--mlir-disable-threading" not in command)
        command += [f"--dump-compilation-phases-to={name}/phases"]
        # What a child prints is cut short, so this goes to a file.
        run_tool("the compiler", ["sh", "-c", 'exec "$@" 2>"$0"', str(log), *command], Stage.COMPILE, limits)
        phase = 0
        for header, text in _sections(stack.enter_context(log.open(encoding="utf-8", errors="replace"))):
            when, pass_name, failed, symbol = header.groups()
            if pass_name == _ENDS_A_PHASE:
                phase = min(phase + (when == "After"), PHASES.index("vm"))
            else:
                yield _Dump(Place(PHASES[phase], pass_name, symbol or ""), when == "Before", bool(failed), text)


def _sections(lines: Iterator[str]) -> Iterator[tuple[re.Match[str], str]]:
    header = None
    body: list[str] = []
    for line in lines:
        if found := _HEADER.match(line):
            yield from [(header, "".join(body).strip())] if header else []
            header, body = found, []
        else:
            body.append(line)
    yield from [(header, "".join(body).strip())] if header else []
