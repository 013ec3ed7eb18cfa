"""What a shadowed run ends with: how many programs came to what, and which causes block the most tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.store.shadowed import LEFT_OUT, OBSTACLE, Shadowed

# A program that tests gave different arguments counts as the last of these that it was for any.
_STATES = ("passed", "only compiled", "skipped", "not capturable", "failed as known", "failed")
_MOST_CAUSES = 20
_LONGEST_CAUSE = 200


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _state(result: Result) -> str:
    if result.verdict.is_failure:
        return "failed as known" if result.known else "failed"
    if result.verdict is Verdict.SKIPPED:
        return "not capturable" if OBSTACLE in result.tags else "skipped"
    return "passed" if result.verdict is Verdict.PASS else "only compiled"


def _cause(result: Result) -> str:
    if result.known:
        return f"known: {result.reason}"
    if result.verdict is Verdict.SKIPPED:
        return result.message.partition("\n")[0]
    return f"{result.verdict} at {result.stage}: {result.cause}" if result.cause else str(result.signature)


@dataclass
class _Blocked:
    tests: int = 0
    programs: set[str] = field(default_factory=set)
    targets: dict[str, None] = field(default_factory=dict)
    places: dict[str, None] = field(default_factory=dict)


class ShadowSummary:
    def __init__(self, is_script: bool = False) -> None:
        self._is_script, self._most_places = is_script, 20 if is_script else 3
        self._counts: Counter[str] = Counter()
        self._states: dict[str, dict[str, str]] = defaultdict(dict)  # by target and program
        self._failures: dict[str, _Blocked] = defaultdict(_Blocked)
        self._unjudged: dict[str, _Blocked] = defaultdict(_Blocked)
        self._lacking_callbacks: set[str] = set()

    def add(self, test: Shadowed, results: Sequence[Result]) -> None:
        self._counts.update(tests=1, calls=test.calls, passed_over=test.passed_over, idle=int(not test.calls))
        self._counts["outside"] = max(self._counts["outside"], test.calls_outside)
        met = {}
        for result in results:
            states, program = self._states[result.target], result.variant["program"]
            states[program] = max(_state(result), states.get(program, _STATES[0]), key=_STATES.index)
            if LEFT_OUT in result.tags:
                self._lacking_callbacks.add(program)
            if not result.verdict.is_success:
                cause = _cause(result)
                blocked = met[cause] = (self._failures if result.verdict.is_failure else self._unjudged)[cause]
                blocked.programs.add(program)
                blocked.targets[result.target] = None
                self._note_places(blocked, result.place)
        for blocked in met.values():
            blocked.tests += 1

    def _note_places(self, blocked: _Blocked, place: Iterable[str]) -> None:
        for line in (each for each in place if not each.startswith(" ")):
            if len(blocked.places) < self._most_places:
                blocked.places[line.removeprefix("also ")] = None

    @property
    def ran_nothing(self) -> bool:
        return not self._states

    def lines(self, live_target: str | None) -> list[str]:
        counts, programs = self._counts, {program for states in self._states.values() for program in states}
        where = "" if self._is_script else f" in {_counted(counts['tests'], 'test')}"
        lines = [f"{_counted(counts['calls'], 'program')} seen{where}, {len(programs):,} distinct"]
        if self.ran_nothing:
            lines.append("IREE ran nothing: no JAX program came to be judged")
        elif live_target:
            lines.append(f"live: the results came from {live_target}")
        for target, states in self._states.items():
            tally = Counter(states.values())
            shown = [state for state in _STATES if tally[state] or state in ("passed", "failed", "not capturable")]
            lines.append(f"{target}: " + ", ".join(f"{tally[state]:,} {state}" for state in shown))
        title = "in the way:" if self._is_script else "failures, by the tests that each cause blocks:"
        lines += self._ranked(title, self._failures)
        lines += self._ranked("not judged, so nothing is known of these on IREE:", self._unjudged)
        return [*lines, *self._left_out()]

    def _ranked(self, title: str, causes: dict[str, _Blocked]) -> Iterator[str]:
        ranked = sorted(causes.items(), key=lambda each: (-each[1].tests, -len(each[1].programs), each[0]))
        yield from [title] if ranked else []
        for cause, blocked in ranked[:_MOST_CAUSES]:
            tests = "" if self._is_script else f"{_counted(blocked.tests, 'test')}, "
            programs = _counted(len(blocked.programs), "program")
            yield f"  {tests}{programs} on {', '.join(blocked.targets)}: {cause[:_LONGEST_CAUSE]}"
            yield from (f"      {place}" for place in blocked.places)
        if len(ranked) > _MOST_CAUSES:
            yield f"  and {_counted(len(ranked) - _MOST_CAUSES, 'other cause')}, which the report lists"

    def _left_out(self) -> Iterator[str]:
        counts = self._counts
        if self._lacking_callbacks:
            programs = _counted(len(self._lacking_callbacks), "program")
            yield f"callbacks that only print or raise were left out of {programs}: they ran on XLA alone"
        if counts["passed_over"]:
            yield (
                f"{_counted(counts['passed_over'], 'later call')} not judged: "
                "past the limit of --shadow-calls, only the calls of a program whose number is a power of two are"
            )
        if counts["outside"]:
            yield f"{_counted(counts['outside'], 'call')} outside any test, as at import: on XLA alone, and not judged"
        if counts["idle"] and counts["calls"]:
            yield f"{_counted(counts['idle'], 'test')} ran no JAX program"
