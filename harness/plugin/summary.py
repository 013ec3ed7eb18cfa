"""The table of targets by verdict that ends a run, and the lines that say what the table hides."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.oracle.worsening import overwrote_argument

NOTHING_RAN = "IREE ran nothing: no case was found. To check the JAX programs of ordinary tests, add --shadow"

_COLUMNS = (*Verdict, "known", "fixed")
_MOST_HINTS = 10
_COUNTED_APART: dict[str, tuple[Callable[[Result], bool], str]] = {
    "weak passes": (
        lambda result: result.weak and result.verdict is Verdict.PASS,
        "They show little, and the report says why. Give them inputs that exercise the program",
    ),
    "unconfirmed known failures": (
        lambda result: result.unconfirmed,
        "A rule fits, but its list lacks them. Check that they are that bug, then run with --update-known-issues",
    ),
    "right results, argument overwritten": (
        overwrote_argument,
        "They count as mismatches. Try --config workarounds, or do not use the argument after the call",
    ),
}


class _Groups:
    """How many results each group has, and its first."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, group: str, result: Result) -> None:
        self.counts[group] += 1
        self._first.setdefault(group, result.id)

    def counted(self, group: str) -> str:
        return _counted(self.counts[group], self._first[group])


def _counted(count: int, first: str) -> str:
    return f"{count:,} ({first}{', ...' if count > 1 else ''})"


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._apart, self._hints = _Groups(), _Groups()

    def add(self, result: Result) -> None:
        self._counts[result.target, result.state] += 1
        for title, (applies, _) in _COUNTED_APART.items():
            if applies(result):
                self._apart.add(title, result)
        for hint in dict.fromkeys(result.hints) if result.verdict is Verdict.PASS else ():
            self._hints.add(hint, result)

    def lines(self, devices: Mapping[str, Mapping[str, Any]], unreported: Collection[str]) -> Iterator[str]:
        yield from self._table()
        for name, device in devices.items():
            if not device["present"]:
                yield f"nothing ran on {name}, so its cases were at most compiled ({device['absence']})"
        for title, (_, advice) in _COUNTED_APART.items():
            if self._apart.counts[title]:
                yield f"{title}: {self._apart.counted(title)}. {advice}"
        for hint, _ in self._hints.counts.most_common(_MOST_HINTS):
            yield f"passes with a hint: {self._hints.counted(hint)}: {hint}"
        if (more := len(self._hints.counts) - _MOST_HINTS) > 0:
            yield f"{more:,} more hints are in results.jsonl"
        if unreported:
            missing = _counted(len(unreported), next(iter(unreported)))
            yield f"not green, cases with no result: {missing}. Repeat the command with --resume to run them"

    def _table(self) -> Iterator[str]:
        targets = dict.fromkeys(target for target, _ in self._counts)
        width = max(map(len, ["device", *targets]))
        rows = [(name, [self._counts[name, column] or "." for column in _COLUMNS]) for name in targets]
        for name, cells in [("device", _COLUMNS), *rows] if rows else ():
            yield name.ljust(width) + "".join(f"{cell:>9}" for cell in cells)
