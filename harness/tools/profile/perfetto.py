"""A call's timeline in the Trace Event format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from harness.tools.profile.sites import Ran

_NANOSECONDS = 1e9
# Perfetto drops a slice that starts before the last one on its track has ended, even by an error of rounding.
_GAP_NANOSECONDS = 2


def trace_text(timelines: Mapping[str, Sequence[Ran]]) -> str:
    """Each call is shown as a process of that name. Dispatches that overlap get a track each."""
    events: list[dict[str, Any]] = []
    for process, (title, timeline) in enumerate(timelines.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        ordered = sorted(timeline, key=lambda ran: ran.span.start)
        ends: list[int] = []  # of the last dispatch on each track
        for ran in ordered:
            start, end = (
                round((each - ordered[0].span.start) * _NANOSECONDS) for each in (ran.span.start, ran.span.end)
            )
            track = next((number for number, last in enumerate(ends) if last <= start), len(ends))
            where = {"pid": process, "tid": track + 1}
            if track == len(ends):
                events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": "dispatches"}})
            ends[track : track + 1] = [end]
            lines = sorted((each for each in ran.site.lines if each.file), key=lambda each: -ran.site.lines[each])
            times = {"ts": start / 1000, "dur": max(end - start - _GAP_NANOSECONDS, 0) / 1000}  # in microseconds
            notes = {"lines": ", ".join(map(str, lines)), "code": lines[0].code if lines else ""}
            events.append({"ph": "X", "name": ran.site.name, **where, **times, "args": notes})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"
