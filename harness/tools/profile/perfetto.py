"""A call's timeline in the Trace Event format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from harness.tools.profile.sites import Ran

_MICROSECONDS = 1e6


def trace_text(timelines: Mapping[str, Sequence[Ran]]) -> str:
    """Each call is shown as a process of that name. Dispatches that overlap get a track each."""
    events: list[dict[str, Any]] = []
    for process, (title, timeline) in enumerate(timelines.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        ordered = sorted(timeline, key=lambda ran: ran.span.start)
        ends: list[float] = []  # of the last dispatch on each track
        for ran in ordered:
            track = next((number for number, end in enumerate(ends) if end <= ran.span.start), len(ends))
            ends[track : track + 1] = [ran.span.end]
            lines = sorted((each for each in ran.site.lines if each.file), key=lambda each: -ran.site.lines[each])
            start, seconds = ran.span.start - ordered[0].span.start, ran.span.end - ran.span.start
            times = {"ts": round(start * _MICROSECONDS, 3), "dur": round(seconds * _MICROSECONDS, 3)}
            notes = {"lines": ", ".join(map(str, lines)), "code": lines[0].code if lines else ""}
            events.append({"ph": "X", "name": ran.site.name, "pid": process, "tid": track + 1, **times, "args": notes})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"
