"""How often the advisor plans the same bucket edges when only the noise in its measurements differs. Nothing is run."""

import argparse
from collections import Counter
from collections.abc import Mapping

import numpy as np

from harness.tools.advisor.arithmetic import best_edges, choose_probes, interpolate
from harness.tools.advisor.edges import cheapest_edges, smoothed

NOISE = 0.1  # of each measured time
COMPILE_SECONDS = 0.4
WORKLOADS = {
    "50 to 99, 100 calls each": dict.fromkeys(range(50, 100), 100),
    "40 to 399, 100 calls each": dict.fromkeys(range(40, 400), 100),
    "40 to 399, 1,000 calls each": dict.fromkeys(range(40, 400), 1000),
    "a long tail to 2,000, 100,000 calls": dict(
        sorted(Counter(np.random.default_rng(0).lognormal(5, 0.7, 100_000).clip(1, 2000).astype(int).tolist()).items())
    ),
}


def call_seconds(lengths: np.ndarray) -> np.ndarray:
    return 3e-5 + 4e-9 * lengths**2.0


def cost(calls: Mapping[int, int], plan: tuple[int, ...]) -> float:
    edges = np.array(list(calls))[list(plan)]
    padded = edges[np.searchsorted(edges, list(calls))]
    return len(plan) * COMPILE_SECONDS + float(call_seconds(padded) @ list(calls.values()))


def plans(calls: Mapping[int, int], seed: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The advisor's, and the plain optimum of the interpolated times."""
    random, lengths, probes = np.random.default_rng(seed), list(calls), choose_probes(calls, 8)
    runs = dict(zip(probes, call_seconds(np.array(probes)) * random.lognormal(0, NOISE, len(probes)), strict=True))
    compiles = dict(zip(probes, COMPILE_SECONDS * random.lognormal(0, NOISE, len(probes)), strict=True))
    plain = best_edges(list(calls.values()), interpolate(compiles, lengths), interpolate(runs, lengths))
    return tuple(cheapest_edges(calls, smoothed(compiles, lengths), smoothed(runs, lengths))), tuple(plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print(
        "| lengths | the same edges | their cost over the least | the same, by the plain optimum |\n|---|---|---|---|"
    )
    for title, calls in WORKLOADS.items():
        ours, plain = map(Counter, zip(*(plans(calls, seed) for seed in range(runs)), strict=True))
        truth = call_seconds(np.array(list(calls)))
        least = cost(calls, tuple(best_edges(list(calls.values()), np.full(len(calls), COMPILE_SECONDS), truth)))
        excess = max(cost(calls, plan) for plan in ours) / least - 1
        print(
            f"| {title} | {max(ours.values()) / runs:.0%} | {excess:.0%} at most | {max(plain.values()) / runs:.0%} |"
        )


if __name__ == "__main__":
    main()
