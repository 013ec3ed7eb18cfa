"""What the site remembers of each run. A run is named by its position in the history."""

from collections import Counter

from msgspec import Struct, field

from harness.core.outcome import Outcome
from harness.core.result import Result
from harness.oracle.worsening import KNOWN_STATES, PASS_STATES, RED_STATES, Worsening
from harness.report.history.conditions import Conditions, differences
from harness.report.history.reasons import Reasons
from harness.store.benchmarks import STUDIES
from harness.store.green import Objected, Objection

STATE_TITLES = {
    "pass": "pass",
    "weak": "weak pass",
    "compiled": "compiled",
    "skipped": "skipped",
    "known": "known",
    "unconfirmed": "known, unconfirmed",
    **{state: state for state in RED_STATES},
    "overwritten": "right results, argument overwritten",
    "stale": "stale rule",
}
_FAILING_STATES = tuple(state for state in RED_STATES if state != "stale")


def key_of(result: "Result | ListedCase") -> str:
    return f"{result.target}\n{result.id}"


def signature_of(result: Result) -> str:
    return result.signature or Outcome(result.verdict, result.stage, result.message).signature


class ListedCase(Struct):
    """A variant on a target, in one of a run's lists."""

    id: str
    target: str
    state: str
    first_bad: int | None = None
    last_good: int | None = None
    is_flaky: bool = False
    case: str = ""
    message: str = ""
    cause: str = ""  # equal for those that went wrong in the same way
    worsening: Worsening | None = None


class CaseList(Struct):
    entries: list[ListedCase] = []
    total: int = 0  # an old run keeps only its first entries

    def add(self, entry: ListedCase) -> None:
        self.entries.append(entry)
        self.total += 1


class TargetTally(Struct):
    device: str
    ran: bool  # whether any program was really executed on it
    absence: str | None
    states: dict[str, int]

    def count(self, *states: str) -> int:
        return sum(self.states.get(state, 0) for state in states)

    @property
    def failing(self) -> int:
        return self.count(*_FAILING_STATES)

    @property
    def pass_rate(self) -> float | None:
        """Known failures count against it, and skips do not count. An absent device has none."""
        passed = self.count(*PASS_STATES)
        judged = passed + self.failing + self.count(*KNOWN_STATES)
        return passed / judged if judged and (self.ran or not (self.absence or self.count("compiled"))) else None


class Slowdown(Struct):
    trend: str  # its key among the ledger's trends
    before: float
    after: float
    run: int
    since: int  # the run that gave `before`


class BenchmarkNews(Struct):
    """A run's benchmarks against the last run on that machine that had each."""

    compared: int = 0
    slower: list[Slowdown] = []
    unproven: list[Slowdown] = []  # they look slower, on too little evidence
    sensitivity: str = ""


class Summary(Struct):
    id: str
    started: str
    kind: str
    conditions: Conditions
    machine: str
    hardware: dict[str, int]  # by device, the ledger's number for its chip and driver
    arguments: list[str]
    selection: list[str]  # the paths and suites that were asked for
    suites: list[str]  # of which it has results
    partial: list[str]
    gaps: list[str]
    objections: list[Objection]
    unreported: int
    unjudged: list[Reasons]  # of what it planned
    weak: Reasons
    overwritten: int  # known or not
    targets: dict[str, TargetTally]
    has_benchmarks: bool
    broken: CaseList = field(default_factory=CaseList)  # all that got worse
    standing: CaseList = field(default_factory=CaseList)  # failures that are neither new nor known
    known: CaseList = field(default_factory=CaseList)  # and known ones that are not new
    fixed: CaseList = field(default_factory=CaseList)
    idle: CaseList = field(default_factory=CaseList)  # passed before; now only compiled, or skipped
    gone: CaseList = field(default_factory=CaseList)
    uncovered: CaseList = field(default_factory=CaseList)  # red when they last ran, and not judged by this run
    benchmark_news: BenchmarkNews | None = None  # None where it was not worked out

    @property
    def slower(self) -> list[Slowdown]:
        return self.benchmark_news.slower if self.benchmark_news else []

    @property
    def faults(self) -> list[Objection]:
        """Why it is not green, unless that is only for red results, which have lists of their own."""
        return self.objections if any(each.kind is not Objected.RED for each in self.objections) else []

    def count(self, *states: str) -> int:
        return sum(target.count(*states) for target in self.targets.values())

    @property
    def failing(self) -> int:
        return self.count(*_FAILING_STATES)

    @property
    def status(self) -> tuple[str, str]:
        """One of red, green and neither, and the same in words."""
        worse = Counter(entry.worsening for entry in self.broken.entries)
        faults = {
            "failing": self.failing,
            "with a stale known issue": self.count("stale"),
            "newly failing under a known issue": worse[Worsening.NEWLY_KNOWN],
            "newly weak": worse[Worsening.WEAKER],
            "no longer showing anything": worse[Worsening.NO_EVIDENCE],
        }
        found = [f"{count:,} {text}" for text, count in faults.items() if count]
        if self.unreported:
            found.append(f"no result from {self.unreported:,}")
        others = [each for each in self.objections if each.kind in (Objected.OTHER_FAILURE, Objected.NOT_RUN)]
        found += [] if self.gaps else [each.text for each in others if each.kind is Objected.OTHER_FAILURE]
        if found:
            return "red", "Red: " + ", ".join(found)
        passed, weak = self.count("pass", "weak"), self.count("weak")
        if self.gaps:
            return "neither", f"Unfinished: {passed:,} passed so far"
        if others and self.targets:
            return "red", f"Red: {others[0].text}"
        if passed and not self.objections:
            return "green", f"Green: {passed:,} passed" + (f", {weak:,} of them weakly" if weak else "")
        if self.targets:
            return "neither", "Nothing passed, and nothing unexpected failed"
        return "neither", f"{STUDIES[self.kind]} only" if self.kind in STUDIES else "No case was judged"

    @property
    def caveats(self) -> list[tuple[str, str, str]]:
        """For each kind of result that is counted apart: its state, how many there are, and what to do."""
        counts = {"weak": self.count("weak"), "unconfirmed": self.count("unconfirmed"), "overwritten": self.overwritten}
        return [
            (state, f"{counts[state]:,} {title}", advice)
            for state, (title, advice) in _CAVEATS.items()
            if counts[state]
        ]


_CAVEATS = {
    "weak": (
        "weak pass(es)",
        "A wrong result could have passed too. Check a whole model with --piecewise, or give the case inputs under "
        "which its results vary.",
    ),
    "unconfirmed": (
        "unconfirmed known failure(s)",
        "A rule covers them, but no exact list for this target and toolchain does, so a new bug could hide among "
        "them. Read them, and then run with --update-known-issues to write the list.",
    ),
    "overwritten": (
        "with right results, argument overwritten",
        "The compiled program wrote over an argument that was not donated. Pass it a copy of any that you use again.",
    ),
}


def what_changed(before: Summary, after: Summary) -> list[str]:
    """Labels such as "IREE 3.13.0 → 3.14.0"."""
    return [f"{name} {old} → {new}" for name, old, new in differences(before.conditions, after.conditions)]
