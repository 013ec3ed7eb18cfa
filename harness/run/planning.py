"""Exports subjects before their turn, so that the compilers are busy with the next batches while one runs."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from harness.core.machine import resident_bytes
from harness.core.target import Target
from harness.core.trial import Trial
from harness.run.batches import BATCH_SIZE, Batches
from harness.sources.subject import Subject

_MOST_BYTES_AHEAD = 2**29  # an exported subject holds its arguments


class Planner:
    def __init__(self, jobs: int, batches: Batches, export: Callable[[Subject, Target], Trial | None]) -> None:
        self.reach = (2 * jobs + 2) * BATCH_SIZE
        self._batches, self._export = batches, export
        # For each target, the subjects that wait for their turn, with the memory that each one's export took.
        self._planned: dict[str, dict[Subject, int]] = {}

    def forget(self) -> None:
        self._planned.clear()

    def advance(self, subject: Subject, target: Target, upcoming: Iterable[Subject]) -> None:
        """The subject's turn has come."""
        planned = self._planned.setdefault(target.name, {})
        is_due = planned.pop(subject, None) is None
        if not is_due and (len(planned) > self.reach - BATCH_SIZE or sum(planned.values()) > _MOST_BYTES_AHEAD // 2):
            return
        later = [each for each in itertools.islice(upcoming, self.reach - 1) if each not in planned]
        waiting = [subject, *later] if is_due else later
        for start in range(0, len(waiting), BATCH_SIZE):
            batch = waiting[start : start + BATCH_SIZE]
            if len(batch) < BATCH_SIZE // 2 and subject not in batch:
                break  # a small batch waits until its turn, in case more subjects come
            if not self._submit(batch, target, planned):
                break
        planned.pop(subject, None)

    def _submit(self, batch: Sequence[Subject], target: Target, planned: dict[Subject, int]) -> bool:
        """Whether there is memory for more."""
        trials, has_room = [], True
        for subject in batch:
            before = resident_bytes()
            trials.append(self._export(subject, target))
            planned[subject] = max(resident_bytes() - before, 0)
            if not (has_room := sum(planned.values()) <= _MOST_BYTES_AHEAD):
                break
        self._batches.submit(filter(None, trials), target)
        return has_room
