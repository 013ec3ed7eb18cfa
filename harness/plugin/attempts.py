"""Says what this process is about to try, so that its death is put down to the right case and not repeated.

Cases are exported ahead of their turn, so the one that kills the process is often not the one that is running.
"""

import contextlib
from collections.abc import Callable, Iterator

from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict


def attempt_at(stage: Stage, name: str) -> str:
    """The name is a node id, or a unit for the code that all its targets share."""
    return f"{stage} {name}"


def name_in(attempt: str) -> str:
    return attempt.partition(" ")[2]


def death_in(attempt: str, message: str) -> Outcome:
    return Outcome(Verdict.CRASH, Stage(attempt.partition(" ")[0]), message)


class Attempts:
    def __init__(self) -> None:
        self.fatal: dict[str, str] = {}  # the attempts that are not to be made again, each with its message
        self.announce: Callable[[str], object] = str  # to a place that outlives this process
        self._current = ""

    def earlier_death(self, stage: Stage, name: str) -> Outcome | None:
        attempt = attempt_at(stage, name)
        return death_in(attempt, self.fatal[attempt]) if attempt in self.fatal else None

    @contextlib.contextmanager
    def at(self, stage: Stage, name: str) -> Iterator[None]:
        """Raises StageError if this has been fatal before."""
        if death := self.earlier_death(stage, name):
            raise StageError.of(death)
        previous = self._current
        self._now(attempt_at(stage, name))
        try:
            yield
        finally:
            self._now(previous)

    def _now(self, attempt: str) -> None:
        self._current = attempt
        self.announce(attempt)
