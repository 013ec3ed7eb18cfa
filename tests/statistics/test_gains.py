import numpy as np
import pytest

from harness.statistics.gains import TO_BE_NAMED, TO_GO_ON, is_faster


def race(random, ratio, noise, standard=TO_BE_NAMED):
    """The decision and the rounds that it took, with noise that has heavy tails."""
    ratios = []
    while not ratios or (decision := is_faster(ratios, standard)) is None:
        ratios.append(ratio * np.exp(noise * random.standard_t(3)))
    return decision, len(ratios)


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.3])
def test_equal_sides_are_hardly_ever_told_apart(noise):
    random = np.random.default_rng(0)
    assert sum(race(random, 1, noise)[0] for _ in range(500)) <= 2


@pytest.mark.parametrize(("ratio", "noise"), [(0.9, 0.02), (0.7, 0.1), (0.3, 0.3)])
def test_a_real_gain_is_named(ratio, noise):
    random = np.random.default_rng(0)
    assert sum(race(random, ratio, noise)[0] for _ in range(100)) >= 95


def test_a_sure_but_tiny_gain_is_not_named():
    assert race(np.random.default_rng(0), 0.97, 0.0001)[0] is False


def test_a_slow_candidate_is_dropped_after_one_round():
    assert race(np.random.default_rng(0), 3, 0.05, TO_GO_ON) == (False, 1)
