"""Chooses part of a run: a sample, or a shard."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

from harness.core.errors import UsageError


def sample(groups: Mapping[str, str], count: int, seed: int) -> set[str]:
    """`count` of the names, taken from each group in turn, so that a large group cannot crowd out the rest."""

    def shuffled(name: str) -> bytes:
        return hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest()

    members = defaultdict(list)
    for name in sorted(groups, key=shuffled):
        members[groups[name]].append(name)
    rounds = itertools.zip_longest(*(members[group] for group in sorted(members, key=shuffled)))
    return set([name for names in rounds for name in names if name is not None][:count])


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard {text}: write I/N, with I from 1 to N, as in --shard 2/4")
    return int(found[1]), int(found[2])
