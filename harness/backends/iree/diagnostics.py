"""Picks the cause out of what the compiler printed."""

import re

from harness.backends.process.child import Exit
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict

MODULE_FILE = "module.mlir"

_LONGEST_LINE = 400
_BLAMED_LINE = re.compile(rf"^{re.escape(MODULE_FILE)}:(\d+):\d+: error", re.MULTILINE)
_UNLINKED_FUNCTION = re.compile(r"^>>> .*\(_?(\w+)", re.MULTILINE)
_ERROR = re.compile(r"(?:^|: )(?:error|LLVM ERROR): (.*)")
_ASSERTION = re.compile(r"Assertion .* failed|LLVM ERROR: .*|UNREACHABLE executed.*|terminate called.*")
_CURRENT_OPERATION = re.compile(r'see current operation:\s+(?:%\S+ = )?"?([\w.]+)')


def compile_failure(ending: Exit, log: str) -> StageError:
    verdict, message = _cause(ending, log)
    lines, symbols = tuple(map(int, _BLAMED_LINE.findall(log))), tuple(_UNLINKED_FUNCTION.findall(log))
    return StageError.of(Outcome(verdict, Stage.COMPILE, message, log, lines=lines, symbols=symbols))


def _cause(ending: Exit, log: str) -> tuple[Verdict, str]:
    if ending.signal_name or "Stack dump" in log:
        cause = _ASSERTION.search(log)
        message = f"the compiler {ending}" + (f": {cause[0][:_LONGEST_LINE]}" if cause else "")
        return Verdict.CRASH, message
    errors = [found[1].strip() for line in log.splitlines() if (found := _ERROR.search(line[:2000]))]
    lines = list(dict.fromkeys(line[:_LONGEST_LINE] for line in errors if line))[:3]
    if not lines:
        lines = [f"the compiler {ending}", *(line[:_LONGEST_LINE] for line in log.strip().splitlines()[:3])]
    operation = _CURRENT_OPERATION.search(log)
    if operation and operation[1] not in lines[0]:
        lines.append(f"while compiling {operation[1]}")
    return Verdict.ERROR, "\n".join(lines)
