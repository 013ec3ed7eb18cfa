"""The table of targets by verdict that ends a run."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from harness.core.outcome import Verdict
from harness.core.result import Result

_COLUMNS = (*Verdict, "known", "fixed")


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, result: Result) -> None:
        self._counts[result.target, result.state] += 1

    def lines(self, devices: Mapping[str, Mapping[str, Any]]) -> list[str]:
        targets = dict.fromkeys(target for target, _ in self._counts)
        if not targets:
            return []
        width = max(map(len, ["device", *targets]))
        rows = [("device", _COLUMNS), *((name, [self._counts[name, c] or "." for c in _COLUMNS]) for name in targets)]
        lines = [name.ljust(width) + "".join(f"{cell:>9}" for cell in cells) for name, cells in rows]
        return lines + [
            f"nothing ran on {name}: it is absent, so cases were only compiled for it ({target['absence']})"
            for name, target in devices.items()
            if not target["present"]
        ]
