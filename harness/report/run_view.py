"""One run's results, arranged for its page: the matrix, the groups of failures, the margins and the heat maps."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from harness.core.outcome import Outcome, Verdict
from harness.core.result import Result
from harness.report.summaries import state_of

MARGIN_EDGES = (0.0, 0.01, 0.1, 0.25, 0.5, 0.75)
MARGIN_TITLES = ("exact", "up to 1%", "up to 10%", "up to 25%", "up to 50%", "up to 75%", "over 75%")
_URGENCY = {"pass": 3, "compiled": 3, "skipped": 2, "known": 1}  # red states come first


@dataclass
class Row:
    name: str
    cells: dict[str, Result] = field(default_factory=dict)

    @property
    def words(self) -> str:
        """What else a search should find the row by."""
        first = next(iter(self.cells.values()))
        tags = [f"{name}:{value}" for name, value in first.tags.items() if name in ("suite", "group", "dtype")]
        return " ".join(tags if first.case in self.name else [first.case, *tags])


@dataclass
class Group:
    signature: str
    members: list[Result]
    is_known: bool


@dataclass
class HeatCell:
    passed: int = 0
    failed: int = 0
    out_of_scope: int = 0  # among the failed
    compiled: int = 0

    @property
    def kind(self) -> str:
        """A cell with only skips is no evidence either way."""
        if self.failed:
            return "some" if self.passed else "scope" if self.out_of_scope == self.failed else "none"
        return "all" if self.passed else "built" if self.compiled else "untested"


@dataclass
class HeatMap:
    suite: str
    device: str
    cells: dict[tuple[str, str], HeatCell]

    @property
    def groups(self) -> list[str]:
        return sorted({group for group, _ in self.cells})

    @property
    def dtypes(self) -> list[str]:
        names = {dtype for _, dtype in self.cells}
        return sorted(names, key=lambda name: (name.rstrip("0123456789"), len(name), name))


def row_name(node_id: str, device: str) -> str:
    for ending, replacement in ((f"[{device}]", ""), (f"-{device}]", "]")):
        if node_id.endswith(ending):
            return node_id.removesuffix(ending) + replacement
    return node_id


def matrix(results: Iterable[Result]) -> list[Row]:
    rows: dict[str, Row] = {}
    for result in results:
        name = row_name(result.id, result.device)
        if name in rows and result.device in rows[name].cells:
            name = f"{result.id} on {result.device}"
        rows.setdefault(name, Row(name)).cells[result.device] = result

    def urgency(row: Row) -> int:
        return min(_URGENCY.get(state_of(result), 0) for result in row.cells.values())

    return sorted(rows.values(), key=lambda row: (urgency(row), row.name))


def failure_groups(results: Iterable[Result]) -> list[Group]:
    """The unexpected ones and then the known ones, each with the largest first."""
    members = defaultdict(list)
    for result in results:
        if result.verdict.is_failure:
            signature = result.signature or Outcome(result.verdict, result.stage, result.message).signature
            members[signature, result.known].append(result)
    groups = [
        Group(signature, sorted(found, key=lambda result: (result.id, result.device)), is_known)
        for (signature, is_known), found in members.items()
    ]
    return sorted(groups, key=lambda group: (group.is_known, -len(group.members), group.signature))


def by_margin(results: Iterable[Result]) -> list[Result]:
    """The passes that compared numbers, the closest to its tolerance first."""
    passes = [result for result in results if result.verdict is Verdict.PASS and result.margin is not None]
    return sorted(passes, key=lambda result: (-(result.margin or 0), result.id))


def margin_histogram(passes: Sequence[Result]) -> list[tuple[str, int]]:
    counts = Counter(bisect.bisect_left(MARGIN_EDGES, result.margin or 0) for result in passes)
    return [(title, counts[position]) for position, title in enumerate(MARGIN_TITLES)]


def heat_maps(results: Iterable[Result]) -> list[HeatMap]:
    maps: dict[tuple[str, str], dict[tuple[str, str], HeatCell]] = defaultdict(lambda: defaultdict(HeatCell))
    for result in results:
        if "suite" in (tags := result.tags):
            place = str(tags.get("group", "other")), str(tags.get("dtype", "other"))
            cell = maps[str(tags["suite"]), result.device][place]
            cell.passed += result.verdict is Verdict.PASS
            cell.compiled += result.verdict is Verdict.COMPILED
            cell.failed += result.verdict.is_failure
            cell.out_of_scope += result.verdict.is_failure and result.fault == "scope"
    return [HeatMap(suite, device, dict(cells)) for (suite, device), cells in sorted(maps.items())]
