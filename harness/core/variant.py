"""One choice of sizes, static values and substituted constants, and its name."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_LONGEST_VALUE = 32
_MOST_ELEMENTS = 16


@dataclass(frozen=True)
class Variant:
    label: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)
    static: Mapping[str, Any] = field(default_factory=dict)
    substitute: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in {**self.sizes, **self.static, **self.substitute}.items()}


def value_labels(name: str, values: tuple[Any, ...]) -> list[str]:
    """Distinct labels such as strides2x2, the same in every process."""
    texts = [re.sub(r"[^\w.+-]+", "_", _text(_plain(value)), flags=re.ASCII) for value in values]
    if len(set(texts)) < len(texts) or any(len(text) > _LONGEST_VALUE for text in texts):
        texts = [f"_{position}" for position in range(len(values))]
    return [name + text for text in texts]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _plain(value: Any) -> Any:
    """The value as JSON, with no memory address in it."""
    if isinstance(value, bool | int | str | None):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, complex):
        return str(value)
    if hasattr(value, "__name__"):
        return value.__name__
    if hasattr(value, "tolist"):
        return _plain(value.tolist()) if value.size <= _MOST_ELEMENTS else f"{value.dtype}{list(value.shape)}"
    return str(getattr(value, "name", type(value).__name__))
