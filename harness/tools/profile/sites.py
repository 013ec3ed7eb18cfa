"""Finds the place in the schedule that each recorded dispatch came from, and the seconds to lay on it."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.timeline import Recording, Span, Timeline, shared_out
from harness.ir.schedules import Schedule, Site


@dataclass(frozen=True)
class Ran:
    site: Site
    span: Span
    share: float  # of the whole of its timeline


@dataclass(frozen=True)
class Placed:
    """The calm timelines of a recording, fastest first."""

    timelines: Sequence[Sequence[Ran]]
    calls: int

    @property
    def share_inside(self) -> float:
        return sum(ran.share for timeline in self.timelines for ran in timeline) / len(self.timelines)


def by_submission(recording: Recording, schedule: Schedule) -> Placed | None:
    """The profiler tells only a dispatch's name, so the names in a submission must tell which one it is.

    None if they do not, as for two loops on different lines that have the same body.
    """
    alike: dict[tuple[str, ...], list[list[Site]]] = defaultdict(list)
    for submission in schedule.submissions:
        dispatches = [site for site in submission if site.is_dispatch]
        alike[tuple(site.name for site in dispatches)].append(dispatches)
    timelines = []
    for timeline in recording.calm:
        sites: list[Site] = []
        for _, spans in itertools.groupby(timeline.spans, lambda span: span.submission):
            first, *others = alike.get(tuple(span.name for span in spans)) or [[]]
            if not first or any([each.lines for each in other] != [each.lines for each in first] for other in others):
                return None
            sites += first
        timelines.append(_shares(timeline, sites, shared_out(timeline.spans), timeline.seconds))
    return Placed(timelines, sum(each.calls for each in recording.calm))


def by_step(recording: Recording, schedule: Schedule, call_seconds: float) -> Placed:
    """Each step has the cost of a wait in it. That is at most the shortest step, and what the waits add to a call."""
    sites, timelines = schedule.sites, []
    for timeline in recording.calm:
        busy = [span.busy for span in timeline.spans]
        wait = min([*busy, max(timeline.seconds - call_seconds, 0) / max(len(busy), 1)])
        own = [sites[int(span.name)] for span in timeline.spans]
        timelines.append(_shares(timeline, own, [each - wait for each in busy], timeline.seconds - wait * len(busy)))
    return Placed(timelines, len(timelines))


def _shares(timeline: Timeline, sites: Sequence[Site], seconds: Sequence[float], whole: float) -> list[Ran]:
    whole = max(whole, sum(seconds), 1e-12)  # a card's clock is not the host's
    return [Ran(site, span, each / whole) for site, span, each in zip(sites, timeline.spans, seconds, strict=True)]
