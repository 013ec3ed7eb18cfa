"""What a run was meant to judge and did not. A run with a gap is never green."""

import re

from harness.store.stored import RunFacts, StoredRun

_SHARD_GAP = re.compile(r"shard \d+/\d+ (is missing|did not finish)")


def unreported_cases(run: RunFacts) -> list[str]:
    """The node ids that were collected, and of which no worker sent a result."""
    listed = run.fields.get("unreported") or []
    return [str(each) for each in listed] if isinstance(listed, list) else [str(listed)]


def gaps_in(run: StoredRun) -> list[str]:
    """Unlike the reasons for which a run is partial, such as -k, nobody asked for these."""
    gaps = [reason for reason in run.partial if _SHARD_GAP.fullmatch(reason)]
    if not run.is_finished:
        gaps.append("it did not finish")
    if unreported := unreported_cases(run):
        gaps.append(f"{len(unreported):,} collected case(s) gave no result, such as {unreported[0]}")
    return gaps
