import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import edge_stability
from harness.core.advice import Advice, Crossover, Strategy
from harness.report.text.advice import advice_lines
from harness.tools.advisor.arithmetic import best_edges, choose_probes, crossovers, fastest, interpolate
from harness.tools.advisor.edges import bucket_sets, cheapest_edges


@given(st.lists(st.tuples(st.integers(1, 1000), st.floats(0.1, 2), st.floats(1e-4, 0.1)), min_size=1, max_size=7))
def test_no_other_edges_cost_less(rows):
    counts, compiles, calls = map(np.array, zip(*rows, strict=True))
    last = len(rows) - 1

    def cost(edges):
        return sum(compiles[list(edges)]) + sum(
            n * calls[min(e for e in edges if e >= i)] for i, n in enumerate(counts)
        )

    every = [(*inner, last) for size in range(last + 1) for inner in itertools.combinations(range(last), size)]
    assert cost(best_edges(counts, compiles, calls)) == pytest.approx(min(map(cost, every)))


def test_the_winner_changes_where_the_totals_cross():
    strategies = [
        Strategy("each", 50, 31.0, 0.125),
        Strategy("buckets", 3, 3.0, 0.25),
        Strategy("dynamic", 1, 1.0, 0.5),
        Strategy("module", 1, 11.0, 0.125),
    ]
    assert crossovers(strategies) == [Crossover(0, "dynamic"), Crossover(8, "buckets"), Crossover(64, "module")]


@pytest.mark.parametrize(("target", "options"), [("cpu", ""), ("pi+fast", " --device pi --config fast+workarounds")])
def test_buckets_are_to_be_shipped_as_they_were_measured(target, options):
    strategies = (Strategy("each", 2, 2.0, 0.1), Strategy("buckets", 1, 1.0, 0.1, workarounds=("scatter",)))
    advice = Advice("mine.py::f", "f", target, "n", (7, 8), (1, 1), strategies, "buckets", edges=(8,))
    assert f"to build them: harness ship mine.py::f --buckets n=8{options}" in advice_lines(advice)


def test_a_wrong_strategy_never_wins_and_noise_makes_no_crossover():
    wrong = Strategy("buckets", 1, 0.1, 1e-6, "padding changes the answer")
    assert crossovers([wrong, Strategy("dynamic", 1, 1.0, 1.0), Strategy("each", 9, 9.0, 0.97)]) == [
        Crossover(0, "dynamic")
    ]
    assert crossovers([wrong]) == []


def test_probes_span_the_lengths_and_include_the_busiest():
    probes = choose_probes({**dict.fromkeys(range(64, 121), 1), 77: 1000}, 8)
    assert {64, 77, 120} <= set(probes) and len(probes) <= 9
    assert any(length % 8 for length in set(probes) - {77})


def test_a_power_law_is_interpolated_exactly():
    assert interpolate({10: 1.0, 40: 16.0}, [20]) == pytest.approx([4.0])


def test_noise_hardly_moves_the_edges():
    calls = edge_stability.WORKLOADS["40 to 399, 1,000 calls each"]
    plans = Counter(edge_stability.plans(calls, seed)[0] for seed in range(20))
    assert max(plans.values()) >= 17


def test_a_busy_length_is_not_padded():
    calls = {**dict.fromkeys(range(65, 128), 1), 77: 100_000}
    lengths = np.array(list(calls))
    assert lengths[cheapest_edges(calls, np.ones(len(calls)), 1e-6 * lengths)].tolist() == [77, 127]


def test_more_buckets_are_larger_and_faster():
    lengths = np.arange(1, 500)
    sets = bucket_sets(dict.fromkeys(lengths.tolist(), 1), np.full(len(lengths), 1e4), 1e-6 * lengths)
    assert len(sets) > 3 and sets[0].edges == (499,) and all(each.edges[-1] == 499 for each in sets)
    assert all(a.binary_bytes < b.binary_bytes and a.call_seconds > b.call_seconds for a, b in itertools.pairwise(sets))


def test_within_a_size_the_smallest_of_the_fastest_wins():
    rows = {"each": (1.0, 900), "buckets": (1.05, 300), "dynamic": (2.0, 100)}
    assert fastest([Strategy(name, 1, 1.0, seconds, None, size) for name, (seconds, size) in rows.items()]) == "buckets"
