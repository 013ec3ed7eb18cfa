"""shadow.jsonl: a line for each test that was shadowed to its end, written after the results of its programs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from harness.core.result import Result

SHADOW_FILE = "shadow.jsonl"
SHADOW_FORMAT = 1
OBSTACLE = "obstacle"  # the tag of a result whose program could not be captured
LEFT_OUT = "left_out"  # the tag of a program that was judged without its callbacks


@dataclass(frozen=True)
class Shadowed:
    id: str
    calls: int
    passed_over: int  # calls that were not judged, because of the user's limit
    calls_outside: int  # that its process had made outside any test by then, as while importing
    failed: bool = False  # by itself
    files: Mapping[str, str] = field(default_factory=dict)  # digests of the user's files that no earlier line has

    def to_json(self) -> dict[str, Any]:
        return {"format": SHADOW_FORMAT, **asdict(self)}


def read_shadowed(run_folder: Path) -> list[Shadowed]:
    """Of two lines for one test, as after --resume, the later counts."""
    from harness.store.stored import read_lines  # slow to import

    tests = read_lines(run_folder / SHADOW_FILE, SHADOW_FORMAT, lambda line: msgspec.convert(line, Shadowed))[0]
    latest: dict[str, Shadowed] = {}
    for test in tests:
        earlier = latest.get(test.id, test)
        latest[test.id] = replace(test, files={**earlier.files, **test.files})
    return list(latest.values())


def with_results(tests: Iterable[Shadowed], results: Iterable[Result]) -> list[tuple[Shadowed, list[Result]]]:
    """A result's id is its test's, followed by the program and the target in brackets."""
    by_test = defaultdict(list)
    for result in results:
        by_test[result.id.rpartition("[")[0]].append(result)
    return [(test, by_test[test.id]) for test in tests]
