"""The one place that says whether a run is green: all that it planned was judged, something was, and nothing is red."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Objected(StrEnum):
    RED = "red"  # the only one that a comparison with an earlier run can show to be no news
    INCOMPLETE = "incomplete"
    OTHER_FAILURE = "other-failure"
    NOT_RUN = "not-run"


class Objection(NamedTuple):
    kind: Objected
    text: str


@dataclass(frozen=True)
class Account:
    """What became of a run's plan."""

    red: int
    judged: int
    absent: Sequence[str] = ()  # devices on which it was to run
    lost: int = 0  # results whose device could not be reached
    gaps: Sequence[str] = ()
    other_failures: Sequence[str] = ()
    exit_status: int = 0
    may_be_empty: bool = False


def objections(account: Account) -> list[Objection]:
    found = [Objection(Objected.RED, f"{account.red:,} result(s) are red")] if account.red else []
    found += [Objection(Objected.INCOMPLETE, gap) for gap in account.gaps]
    if others := account.other_failures:
        text = f"{len(others):,} failure(s) that are no result of a case, such as {others[0]}"
        found.append(Objection(Objected.OTHER_FAILURE, text))
    for name in account.absent:
        found.append(Objection(Objected.NOT_RUN, f"{name} is absent; to only compile for it, pass --compile-only"))
    if account.lost:
        found.append(Objection(Objected.NOT_RUN, f"{account.lost:,} case(s) lost the connection to their device"))
    if not (account.judged or account.absent or account.may_be_empty):
        found.append(Objection(Objected.NOT_RUN, "nothing was judged: no program both ran and could be checked"))
    if account.exit_status and not found:
        text = f"it exited with {account.exit_status} for a reason that no result records"
        found.append(Objection(Objected.OTHER_FAILURE, text))
    return found


def is_green(account: Account) -> bool:
    return not objections(account)


def faults_besides_results(account: Account) -> list[str]:
    """What no earlier run can excuse, and what the table of results does not show."""
    return [each.text for each in objections(account) if each.kind is not Objected.RED]
