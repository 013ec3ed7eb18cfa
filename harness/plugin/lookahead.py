"""Which items this process will run next, so that they can share a compile.

Under xdist, that is the rest of its block. plugin/scheduling.py hands the blocks out whole.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence

import pytest

from harness.plugin.state import STATE

_POSITIONS = pytest.StashKey[dict[pytest.Item, int]]()
_BLOCK_ENDS = pytest.StashKey[list[int]]()
_HORIZON = 2048
_MOST_BATCHES = 16  # in one block


def unit_of(item: pytest.Item) -> str:
    """The same for all the targets of one variant, which stay together: they share its export and its reference."""
    return item.listing.unit if hasattr(item, "listing") else item.nodeid


def cut_into_blocks(units: Sequence[str], workers: int) -> list[int]:
    """The index after each block, given each item's unit.

    Blocks are whole batches, and shrink towards the end so that the workers finish together. In a run too small
    for that, each worker gets a share.
    """
    from harness.run.batches import BATCH_SIZE

    unit_ends = list(itertools.accumulate(len(list(same)) for _, same in itertools.groupby(units)))
    least = min(BATCH_SIZE, math.ceil(len(unit_ends) / workers))
    ends, taken = [], 0
    while left := len(unit_ends) - taken:
        batches = min(left // (2 * workers * BATCH_SIZE), _MOST_BATCHES)
        taken += min(max(batches * BATCH_SIZE, least), left)
        ends.append(unit_ends[taken - 1])
    return ends


def block_ends(session: pytest.Session) -> list[int]:
    if _BLOCK_ENDS not in session.stash:
        workers = session.config.stash[STATE].workers
        units = list(map(unit_of, session.items))
        session.stash[_BLOCK_ENDS] = cut_into_blocks(units, workers) if workers > 1 else [len(units)]
    return session.stash[_BLOCK_ENDS]


def upcoming_items(item: pytest.Item) -> Iterator[pytest.Item]:
    session = item.session
    if _POSITIONS not in session.stash:
        session.stash[_POSITIONS] = {each: index for index, each in enumerate(session.items)}
    if (position := session.stash[_POSITIONS].get(item)) is None:
        return iter(())
    ends = block_ends(session)
    return iter(session.items[position + 1 : min(ends[bisect.bisect(ends, position)], position + _HORIZON)])
