"""How cases are named, ordered and cut short wherever the report lists them."""

import re

from harness.core.benchmark import Series
from harness.core.config import without_target

_DIGITS = re.compile(r"\d+")


def without_file(name: str) -> str:
    return name.partition("::")[2] or name


def benchmark_name(series: Series) -> str:
    """The same for one measurement on every target."""
    node_id, bracket, sizes = series.title.rpartition("]")
    return without_target(node_id + bracket, series.target) + sizes


def in_natural_order(name: str) -> str:
    """A sort key that puts n4 before n16, and a[cpu] before a[cpu+O2]."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name).replace("]", " ")


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def first_line(message: str, longest: int = 200) -> str:
    return shortened(message.strip().partition("\n")[0], longest)
