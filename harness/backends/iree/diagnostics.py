"""Picks the cause out of what the compiler printed."""

import re

from harness.backends.process.child import Exit
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict

_LONGEST_LINE = 400
_ERROR = re.compile(r"(?:^|: )(?:error|LLVM ERROR): (.*)")
_ASSERTION = re.compile(r"Assertion .* failed|LLVM ERROR: .*|UNREACHABLE executed.*|terminate called.*")
_CURRENT_OPERATION = re.compile(r'see current operation:\s+(?:%\S+ = )?"?([\w.]+)')


def compile_failure(ending: Exit, log: str) -> StageError:
    if ending.signal_name or "Stack dump" in log:
        cause = _ASSERTION.search(log)
        message = f"the compiler {ending}" + (f": {cause[0][:_LONGEST_LINE]}" if cause else "")
        return StageError(Verdict.CRASH, Stage.COMPILE, message, log)
    errors = [found[1].strip() for line in log.splitlines() if (found := _ERROR.search(line[:2000]))]
    lines = list(dict.fromkeys(line[:_LONGEST_LINE] for line in errors if line))[:3]
    if not lines:
        lines = [f"the compiler {ending}", *(line[:_LONGEST_LINE] for line in log.strip().splitlines()[:3])]
    operation = _CURRENT_OPERATION.search(log)
    if operation and operation[1] not in lines[0]:
        lines.append(f"while compiling {operation[1]}")
    return StageError(Verdict.ERROR, Stage.COMPILE, "\n".join(lines), log)
