"""--sample, --shard and --resume. The targets of one variant stay together: they share its export and compile."""

import pytest

from harness.plugin.items import CaseItem
from harness.plugin.state import STATE


def _unit(item: pytest.Item) -> str:
    return item.listing.unit if isinstance(item, CaseItem) else item.nodeid


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    state, chosen = config.stash[STATE], items
    if state.options.sample or state.options.shard:
        from harness.run.listing import chosen_units

        tags = {_unit(item): item.subject.tags if isinstance(item, CaseItem) else {} for item in items}
        units = chosen_units(tags, state.options)
        state.is_empty_shard = bool(items) and not units
        chosen = [item for item in items if _unit(item) in units]
    chosen = [item for item in chosen if item.nodeid not in state.finished]
    if len(chosen) < len(items):
        kept = set(chosen)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = chosen
