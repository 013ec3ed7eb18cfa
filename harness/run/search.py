"""What every search here shares: delta debugging, and a time budget."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


def minimise(items: Sequence[Item], suffices: Callable[[list[Item]], bool]) -> list[Item]:
    """A sublist that suffices, and from which no one item can go. The whole is taken to suffice, and the empty not.

    Earlier parts are tried first, so of two independent causes it finds the first.
    """
    kept, parts = list(range(len(items))), 2
    tried: set[tuple[int, ...]] = set()
    while len(kept) > 1:
        edges = [len(kept) * part // parts for part in range(parts + 1)]
        spans = [(edges[part], edges[part + 1]) for part in range(parts)]
        alone = [(kept[start:end], 2) for start, end in spans]
        without = [(kept[:start] + kept[end:], max(parts - 1, 2)) for start, end in reversed(spans)]
        for trying, next_parts in [*alone, *without]:
            if tuple(trying) not in tried and suffices([items[i] for i in trying]):
                kept, parts = trying, min(next_parts, len(trying))
                break
            tried.add(tuple(trying))
        else:
            if parts == len(kept):
                break
            parts = min(2 * parts, len(kept))
    return [items[i] for i in kept]


class OutOfTime(KeyboardInterrupt):
    """An interrupt, so that no handler on the way takes it for a failure of the program under test."""


@contextlib.contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raises OutOfTime in the block after so long, even in mid-compile."""
    assert threading.current_thread() is threading.main_thread()

    def ring(*_: object) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        # It rings again later: an exception that is raised in a finaliser is lost.
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8), 10)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@dataclass
class Ending:
    out_of_time: bool = False
    interrupted: bool = False

    @property
    def is_early(self) -> bool:
        return self.out_of_time or self.interrupted


@contextlib.contextmanager
def budget(seconds: float) -> Iterator[Ending]:
    """Leaves the block at the deadline, on Ctrl-C or on SIGTERM, even in mid-compile. The result says which."""
    ending = Ending()
    previous = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        with alarm(seconds):
            yield ending
    except OutOfTime:
        ending.out_of_time = True
    except KeyboardInterrupt:
        ending.interrupted = True
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
