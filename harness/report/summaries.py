"""What the site remembers of each run. A run is named by its position in the history."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.store.stored import RunFacts

_VERSION_TITLES = {
    "jax": "JAX",
    "jaxlib": "jaxlib",
    "iree_compiler": "IREE",
    "iree_runtime": "IREE runtime",
    "python": "Python",
    "numpy": "NumPy",
}
_FOLLOWS = {"jaxlib": "JAX", "IREE runtime": "IREE"}


def key_of(result: "Result | Entry") -> str:
    return f"{result.device}\n{result.id}"


def state_of(result: Result) -> str:
    """The verdict, unless a known issue covers the failure ("known") or claims one that did not happen ("stale")."""
    if result.fixed:
        return "stale"
    return "known" if result.known and result.verdict.is_failure else str(result.verdict)


class Entry(Struct):
    """A case on a device, in one of a run's lists."""

    id: str
    device: str
    state: str
    message: str = ""
    first_bad: int | None = None
    last_good: int | None = None
    is_flaky: bool = False


class Listing(Struct):
    entries: list[Entry] = []
    total: int = 0  # an old run keeps only its first entries

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.total += 1


class DeviceTally(Struct):
    ran: bool  # whether any program was really executed on it
    absence: str | None
    states: dict[str, int]

    def count(self, *states: str) -> int:
        return sum(self.states.get(state, 0) for state in states)

    @property
    def failing(self) -> int:
        return self.count(*(verdict for verdict in Verdict if verdict.is_failure))

    @property
    def pass_rate(self) -> float | None:
        """Known failures count against it, and skips do not count. An absent device has none."""
        passed = self.count("pass", "stale")
        judged = passed + self.failing + self.count("known")
        return passed / judged if judged and (self.ran or not (self.absence or self.count("compiled"))) else None


class Slowdown(Struct):
    trend: str  # its key among the ledger's trends
    before: float
    after: float
    run: int
    since: int  # the run that gave `before`


class Comparison(Struct):
    """A run's benchmarks against the last run on that machine that had each."""

    compared: int = 0
    slower: list[Slowdown] = []
    unproven: list[Slowdown] = []  # they look slower, on too little evidence


class Summary(Struct):
    id: str
    started: str
    kind: str
    setup: dict[str, str]  # what could explain a change
    machine: str
    arguments: list[str]
    selection: list[str]  # the paths and suites that were asked for
    partial: list[str]
    is_complete: bool  # whether it ran to its end
    devices: dict[str, DeviceTally] = {}
    broken: Listing = field(default_factory=Listing)
    standing: Listing = field(default_factory=Listing)  # failures that are not new
    fixed: Listing = field(default_factory=Listing)
    idle: Listing = field(default_factory=Listing)  # passed before; now only compiled, or skipped
    gone: Listing = field(default_factory=Listing)
    newly_red: int = 0
    still_failing: int = 0  # and not known
    uncovered: int = 0  # red when they last ran, and not judged by this run
    has_benchmarks: bool = False
    comparison: Comparison | None = None  # None where it was not worked out

    @property
    def slower(self) -> list[Slowdown]:
        return self.comparison.slower if self.comparison else []

    def count(self, *states: str) -> int:
        return sum(device.count(*states) for device in self.devices.values())

    @property
    def failing(self) -> int:
        return sum(device.failing for device in self.devices.values())

    @property
    def status(self) -> tuple[str, str]:
        """One of red, green and neither, and the same in words."""
        passed, stale = self.count("pass"), self.count("stale")
        if self.failing or stale:
            parts = {f"{self.failing:,} failing": self.failing, f"{stale:,} with a stale known issue": stale}
            return "red", "Red: " + ", ".join(text for text, count in parts.items() if count)
        if not self.is_complete:
            return "neither", f"Unfinished: {passed:,} passed so far"
        if passed:
            return "green", f"Green: {passed:,} passed"
        if self.devices:
            return "neither", "Nothing passed, and nothing unexpected failed"
        return "neither", "Shape advice only" if self.kind == "advice" else "No case was judged"


def setup_of(run: RunFacts) -> dict[str, str]:
    fields: Mapping[str, Any] = run.fields
    machine = " ".join(str(run.machine[name]) for name in ("cpu", "id") if run.machine.get(name))
    found = {
        **{_VERSION_TITLES.get(name, name): version for name, version in run.versions.items()},
        "commit": str(fields.get("commit") or "")[:12],
        "compiler": fields.get("compiler"),
        "flags": " ".join(map(str, fields.get("flags", ()))),
        "input seed": fields.get("seed"),
        "machine": machine if "id" in run.machine else run.machine_id,
    }
    return {name: str(value) for name, value in found.items() if value}


def what_changed(before: Summary, after: Summary) -> list[str]:
    """Labels such as "IREE 3.13.0 → 3.14.0"."""
    pairs = {name: (before.setup.get(name), after.setup.get(name)) for name in before.setup | after.setup}
    return [
        f"{name} {old or 'none'} → {new or 'none'}"
        for name, (old, new) in pairs.items()
        if old != new and (old, new) != pairs.get(_FOLLOWS.get(name, ""))
    ]
