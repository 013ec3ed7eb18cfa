"""--sample, --shard and --resume. The devices of one variant stay together: they share its export and compile."""

import pytest

from harness.core.selection import parse_shard, sample
from harness.plugin.items import CaseItem
from harness.plugin.state import STATE, usage_errors


def pytest_configure(config: pytest.Config) -> None:
    if config.option.harness_shard:
        with usage_errors():
            parse_shard(config.option.harness_shard)


def _unit(item: pytest.Item) -> str:
    """The same on machines with different devices."""
    return item.nodeid.removesuffix(f"{item.target.name}]") if isinstance(item, CaseItem) else item.nodeid


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    option, chosen = config.option, items
    if option.harness_sample is not None:
        tags = {_unit(item): item.subject.tags if isinstance(item, CaseItem) else {} for item in items}
        if option.harness_suite:  # the cases that are named beside a suite all run
            tags = {unit: each for unit, each in tags.items() if "suite" in each}
        groups = {unit: f"{unit.partition('::')[0]} {each.get('group', '')}" for unit, each in tags.items()}
        units = sample(groups, option.harness_sample, option.harness_input_seed or 0)
        chosen = [item for item in chosen if _unit(item) in units or _unit(item) not in tags]
    if option.harness_shard:
        index, count = parse_shard(option.harness_shard)
        units = set(sorted(set(map(_unit, chosen)))[index - 1 :: count])
        config.stash[STATE].is_empty_shard = bool(chosen) and not units
        chosen = [item for item in chosen if _unit(item) in units]
    chosen = [item for item in chosen if item.nodeid not in config.stash[STATE].finished]
    if len(chosen) < len(items):
        kept = set(chosen)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = chosen
