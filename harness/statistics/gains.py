"""Decides, a round at a time, whether one side of a pair is faster than the other by more than the noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special


@dataclass(frozen=True)
class Standard:
    """What is asked of a gain. Since it is asked after every round, `chance` is well below the errors that we allow."""

    least_gain: float  # as a share of the time
    chance: float
    fewest_rounds: int
    most_rounds: int
    patience: int  # the rounds after which a side that is not ahead is given up


TO_GO_ON = Standard(least_gain=0.03, chance=0.04, fewest_rounds=2, most_rounds=8, patience=3)
TO_BE_NAMED = Standard(least_gain=0.05, chance=0.001, fewest_rounds=4, most_rounds=24, patience=8)
_HOPELESS = (2.0, 1.2)  # the ratio at which a side is dropped after one round, and after two


def typical(ratios: Sequence[float]) -> float:
    return math.exp(statistics.median(map(math.log, ratios)))


def is_faster(ratios: Sequence[float], standard: Standard) -> bool | None:
    """Each ratio is one round's time over the other side's. None asks for another round."""
    rounds, is_ahead = len(ratios), typical(ratios) <= 1 - standard.least_gain
    if is_ahead and rounds >= standard.fewest_rounds and _bound(ratios, standard.chance) < 1 - standard.least_gain / 2:
        return True
    is_hopeless = rounds <= len(_HOPELESS) and min(ratios) > _HOPELESS[rounds - 1] and standard is TO_GO_ON
    if is_hopeless or rounds >= standard.most_rounds or (rounds >= standard.patience and not is_ahead):
        return False
    return None


def _bound(ratios: Sequence[float], chance: float) -> float:
    """What the true ratio exceeds only with that chance, by Student's t on the logarithms."""
    logs = list(map(math.log, ratios))
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return math.exp(min(statistics.fmean(logs) + special.stdtrit(len(logs) - 1, 1 - chance) * error, 100))
