"""FileCheck patterns. The filecheck package matches; this module refuses what it would silently ignore."""

import difflib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from filecheck.compiler import compile_uops
from filecheck.error import CheckError, ParseError
from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from harness.core.errors import UsageError

_DIRECTIVE = re.compile(r"CHECK(?:-(NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-[1-9]\d{0,5}))?(\{LITERAL\})?:(.*)")
_VALID = "CHECK:, CHECK-NEXT:, CHECK-SAME:, CHECK-NOT:, CHECK-DAG:, CHECK-LABEL:, CHECK-EMPTY:, CHECK-COUNT-n:"
_NEVER = re.compile(r"(?!)")
_CONTEXT_LINES = 2
_LONGEST_LINE = 240


@dataclass(frozen=True)
class _Line:
    directive: str
    shown: str  # how a failure names it


def _lines(pattern: str) -> Iterator[_Line]:
    for raw in pattern.splitlines():
        line = raw.strip().removeprefix("//").removeprefix("#").strip()
        is_comment = raw.strip().startswith(("//", "#")) and not re.match(r"(?i)check\b|[A-Z_\d-]+:", line)
        if not line or is_comment or line.startswith(("COM:", "RUN:")):
            continue
        found = _DIRECTIVE.fullmatch(line)
        if not found:
            raise UsageError(f"{line!r} is not a FileCheck directive. Start each line with one of {_VALID} or COM:")
        yield _Line(line, line)
        if (found[1] or "").startswith("COUNT"):
            # FileCheck reads COUNT-n as "at least n". Whoever writes it means exactly n.
            yield _Line(f"CHECK-NOT{found[2] or ''}:{found[3]}", f"{line} (found more)")


def check_file(pattern: str) -> str:
    """The pattern as a file in which any FileCheck finds the meaning that it has here."""
    return "".join(line.directive + "\n" for line in _lines(pattern))


def _parser(lines: list[_Line], options: Options) -> Parser:
    text = "".join(line.directive + "\n" for line in lines)
    return Parser(options, io.StringIO(text), pattern_for_opts(options)[0], _NEVER)


def validate(pattern: str) -> None:
    """Raises UsageError unless every line is a directive that can be matched."""
    lines = list(_lines(pattern))
    if not lines:
        raise UsageError("the pattern has no directive, so it could never fail. Add a line such as 'CHECK: text'")
    options = Options("pattern")
    defined: dict[str, str | int] = {}
    try:
        for check in _parser(lines, options):
            defined.update(dict.fromkeys(compile_uops(check, defined, options)[1], ""))
    except (ParseError, CheckError) as error:
        raise UsageError(f"malformed pattern: {error.message}") from None
    except (NotImplementedError, ValueError) as error:
        raise UsageError(f"malformed pattern: {error}") from None


def mismatch(pattern: str, ir: str) -> str | None:
    """None if the IR matches; otherwise the directive that failed and the nearest IR."""
    validate(pattern)
    lines, options = list(_lines(pattern)), Options("pattern")
    if not ir.strip():
        return "there is no such code for this program on this device"
    matcher = Matcher(options, FInput("ir", ir.replace("\r\n", "\n") + "\n"), _parser(lines, options))
    matcher.stderr = report = io.StringIO()
    if matcher.run() == 0:
        return None
    failed = lines[int(report.getvalue().split(":")[1]) - 1]
    forbidden = re.search(r"Matching at: .*\n(.*)", report.getvalue())  # the text: its line numbers are unreliable
    ir_lines = ir.splitlines()
    at = (
        ir_lines.index(forbidden[1])
        if forbidden and forbidden[1] in ir_lines
        else _nearest(failed.directive.partition(":")[2], ir_lines)
    )
    excerpt = [
        f"{'>' if number == at else ' '}{number + 1:5} {ir_lines[number][:_LONGEST_LINE]}"
        for number in range(max(at - _CONTEXT_LINES, 0), min(at + _CONTEXT_LINES + 1, len(ir_lines)))
    ]
    return "\n".join([failed.shown, "found here:" if forbidden else "nearest IR:", *excerpt])


def _nearest(wanted: str, lines: list[str]) -> int:
    """The line that shares the longest stretches of text with the directive."""
    matcher = difflib.SequenceMatcher(b=wanted.strip(), autojunk=False)

    def likeness(number: int) -> int:
        matcher.set_seq1(lines[number].strip()[:_LONGEST_LINE])
        return sum(block.size**2 for block in matcher.get_matching_blocks())

    return max(range(min(len(lines), 20_000)), key=likeness)
