"""Exports subjects before their turn, so that the compilers are busy with the next batches while one runs."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import psutil

from harness.core.target import Target
from harness.core.trial import Subject
from harness.run.batches import BATCH_SIZE

_MOST_BYTES_AHEAD = 2**29  # an exported subject holds its inputs


class Planner:
    def __init__(
        self,
        jobs: int,
        module_of: Callable[[Subject, Target], str | None],
        submit: Callable[[Sequence[str], Target], None],
    ) -> None:
        """`module_of` exports a subject, and gives its module if that is to join a batch."""
        self.reach = (2 * jobs + 2) * BATCH_SIZE
        self._module_of, self._submit = module_of, submit
        # For each device, the subjects that wait for their turn, with the memory that each one's export took.
        self._planned: dict[str, dict[int, tuple[Subject, int]]] = {}

    def forget(self) -> None:
        self._planned.clear()

    def advance(self, subject: Subject, target: Target, upcoming: Iterable[Subject]) -> None:
        """The subject's turn has come."""
        planned = self._planned.setdefault(target.name, {})
        is_due = planned.pop(id(subject), None) is None
        held = sum(size for _, size in planned.values())
        if not is_due and (len(planned) > self.reach - BATCH_SIZE or held > _MOST_BYTES_AHEAD // 2):
            return
        later = (each for each in itertools.islice(upcoming, self.reach - 1) if id(each) not in planned)
        waiting, process = itertools.chain([subject] if is_due else [], later), psutil.Process()
        # A small batch waits until its turn, in case more subjects come.
        while len(batch := list(itertools.islice(waiting, BATCH_SIZE))) >= (1 if is_due else BATCH_SIZE // 2):
            modules, is_due = [], False
            for each in batch:
                before = process.memory_info().rss
                modules.append(self._module_of(each, target))
                if each is not subject:
                    planned[id(each)] = each, (size := max(process.memory_info().rss - before, 0))
                    held += size
                if held > _MOST_BYTES_AHEAD:
                    waiting = itertools.chain()
                    break
            self._submit([module for module in modules if module], target)
