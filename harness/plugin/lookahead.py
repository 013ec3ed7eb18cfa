"""Which items this process will run next, so that they can share a compile."""

import itertools
from collections.abc import Iterator

import pytest

_POSITIONS = pytest.StashKey[dict[pytest.Item, int]]()
_HORIZON = 2048


def upcoming_items(item: pytest.Item) -> Iterator[pytest.Item]:
    session = item.session
    if hasattr(item.config, "workerinput"):
        return (session.items[index] for index in _assigned_by_xdist(item.config))
    if _POSITIONS not in session.stash:
        session.stash[_POSITIONS] = {each: index for index, each in enumerate(session.items)}
    start = session.stash[_POSITIONS].get(item, len(session.items)) + 1
    return iter(session.items[start : start + _HORIZON])


def _assigned_by_xdist(config: pytest.Config) -> list[int]:
    """xdist has no public view of a worker's queue. If this one changes, compiles are merely not batched."""
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "WorkerInteractor" and hasattr(getattr(plugin, "torun", None), "lock"):
            with plugin.torun.lock() as queue:
                indices = [getattr(plugin, "nextitem_index", None), *itertools.islice(queue, _HORIZON)]
            return [index for index in indices if isinstance(index, int)]
    return []
