"""What the shape advisor found. docs/reference/formats.md describes the fields of advice.json."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

ADVICE_FORMAT = 1

STRATEGY_TITLES = {
    "each": "a compile for each size",
    "buckets": "padded buckets",
    "dynamic": "one dynamic artifact",
    "module": "all sizes in one module",
}


@dataclass(frozen=True)
class Strategy:
    """A predicted cost: so much once, and so much for each call. None where it could not be measured."""

    name: str
    compiles: int = 0
    compile_seconds: float | None = None  # export, compile and load
    call_seconds: float | None = None  # the mean over the user's mix of lengths
    problem: str | None = None  # why it must not be used
    binary_bytes: int | None = None  # of all its artifacts together
    workarounds: tuple[str, ...] = ()  # those that it was seen to need beyond the config

    @property
    def title(self) -> str:
        return STRATEGY_TITLES[self.name]

    def total(self, calls: float) -> float:
        assert self.compile_seconds is not None and self.call_seconds is not None
        return self.compile_seconds + calls * self.call_seconds


@dataclass(frozen=True)
class BucketSet:
    """One way to trade the size of the binaries for the time of a call. Its figures are predicted."""

    edges: tuple[int, ...]
    binary_bytes: int
    call_seconds: float


@dataclass(frozen=True)
class Crossover:
    calls: int  # from this many calls in all
    winner: str


@dataclass(frozen=True)
class Advice:
    id: str
    case: str
    device: str
    size: str  # the name of the size that varies
    lengths: tuple[int, ...]  # distinct, and in order
    counts: tuple[int, ...]  # the calls at each length
    strategies: tuple[Strategy, ...]
    winner: str | None
    crossovers: tuple[Crossover, ...] = ()  # the first is at 0 calls
    edges: tuple[int, ...] = ()  # the upper end of each bucket
    measured: tuple[int, ...] = ()  # the lengths that were really compiled and run
    kernels: Mapping[str, int] = field(default_factory=dict)  # sizes, apart, together
    variant: Mapping[str, Any] = field(default_factory=dict)
    bucket_sets: tuple[BucketSet, ...] = ()  # from the smallest
    max_bytes: int | None = None  # if it is set, the winner has the fastest call among the strategies that fit it

    @property
    def calls(self) -> int:
        return sum(self.counts)

    def strategy(self, name: str) -> Strategy:
        return next(each for each in self.strategies if each.name == name)

    def to_json(self) -> dict[str, Any]:
        strategies = [
            {**asdict(each), "total_seconds": None if each.call_seconds is None else each.total(self.calls)}
            for each in self.strategies
        ]
        return {"format": ADVICE_FORMAT, **asdict(self), "calls": self.calls, "strategies": strategies}
