"""Puts a user's text into Markdown so that it stays text."""

import re
from collections.abc import Iterable, Sequence

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;"}
_SPECIAL = re.compile(
    r"""
    [&<>@|\\`*\[\]~$]
    | (?<![^\W_])_ | _(?![^\W_])     # emphasis, which an underscore inside a word is not
    | :(?=//) | (?<=www)\.           # an address that would become a link
    | :(?=[\w+-]+:)                  # an emoji
    | ^[#+=-](?=[ #=-]|$)            # a heading, a bullet or a rule
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")


def escape(text: str) -> str:
    """One line that no Markdown or HTML reader takes for markup, in a paragraph or in a table's cell."""
    line = _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), " ".join(text.split()))
    return _LIST_NUMBER.sub(r"\g<0>\\", line)


def code_span(text: str) -> str:
    line = " ".join(text.splitlines())  # a blank line would end the span
    ticks = _more_ticks_than_in(line, least=1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def fenced(text: str, language: str = "") -> str:
    fence = _more_ticks_than_in(text, least=3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> list[str]:
    """The lines of a table whose cells are Markdown already."""
    return ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]


def text_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> list[str]:
    """The lines of a table whose cells are plain text."""
    return table([escape(cell) for cell in header], ([escape(str(cell)) for cell in row] for row in rows))


def _more_ticks_than_in(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
