"""When each dispatch of a call ran, as a backend recorded it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """Its times are in seconds, and count from any moment."""

    name: str
    start: float
    end: float
    busy: float  # summed over the threads that shared it
    submission: int  # equal for the dispatches that were given to the device together


@dataclass(frozen=True)
class Timeline:
    """Of `calls` calls in a row, which is more than one only where they could not be told apart."""

    seconds: float
    spans: Sequence[Span]  # in the order in which they were submitted
    calls: int = 1


@dataclass(frozen=True)
class Recording:
    timelines: Sequence[Timeline]
    peak_bytes: int | None = None  # of results and temporaries
    is_whole: bool = True  # False if the profiler had no room for some events

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> "Recording":
        timelines = [
            Timeline(seconds, [Span(*each) for each in spans], calls) for seconds, spans, calls in sent["timelines"]
        ]
        return cls(timelines, sent.get("peak_bytes"), sent.get("is_whole", True))

    @property
    def calm(self) -> list[Timeline]:
        """The faster half, fastest first. Other work on the machine only adds time, to whatever runs just then."""
        return sorted(self.timelines, key=lambda each: each.seconds / each.calls)[: (len(self.timelines) + 1) // 2]


def shared_out(spans: Sequence[Span]) -> list[float]:
    """The seconds to lay on each span. Those that overlap share their time, by how busy each kept the device."""
    seconds, order = [0.0] * len(spans), sorted(range(len(spans)), key=lambda each: spans[each].start)
    groups: list[tuple[list[int], float, float]] = []
    for each in order:
        members, start, end = groups[-1] if groups else ([], 0.0, float("-inf"))
        if spans[each].start < end:
            members.append(each)
            groups[-1] = members, start, max(end, spans[each].end)
        else:
            groups.append(([each], spans[each].start, spans[each].end))
    for members, start, end in groups:
        busy = sum(spans[each].busy for each in members)
        for each in members:
            seconds[each] = (end - start) * (spans[each].busy / busy if busy else 1 / len(members))
    return seconds
