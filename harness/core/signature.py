"""Reduces a diagnostic to the part that names its cause."""

import re

_LONGEST = 200
_NOISE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^at [^:]*: ", ""),
        (r"^(result|grad|state)\S* [a-z]+\d*\[[\d,]*\]: ", ""),
        (r"\S+:\d+(:\d+)?: ", ""),
        (r"(?<!\w)/[\w.+/-]+", "PATH"),
        (r"\b(tensor|vector|memref)<(?:[^<>]|<[^<>]*>)*>", r"\1"),
        (r"[%@^][\w.$#-]+", "_"),
        (r"\b0x[0-9a-fA-F]+\b", "N"),
        (r"(?<![\w.])-?\d+(\.\d+)?(e[+-]?\d+)?", "N"),
        (r"\s+", " "),
    )
]


def normalise(message: str) -> str:
    """The first line of a message, less its locations, shapes, symbols and numbers."""
    text = message.strip().partition("\n")[0][: 10 * _LONGEST]
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    return text.strip()[:_LONGEST]
