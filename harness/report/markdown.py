"""The newest run's first screen, for a CI job page."""

import re
from collections.abc import Iterable, Sequence

from harness.core.benchmark import show_amount
from harness.report.ledger import Ledger
from harness.report.rendering import ratio_text
from harness.report.summaries import Entry, Slowdown, what_changed

_MOST_ROWS = 25
_LONGEST_TEXT = 300
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "&#64;", "|": "&#124;"}
_SPECIAL = re.compile(r"[&<>@|\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|:(?=[\w+-]+:)")


def _text(text: str) -> str:
    """One line that no Markdown or HTML reader takes for markup."""
    line = " ".join(text.split())[:_LONGEST_TEXT]
    return _SPECIAL.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), line)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    body = list(rows)
    lines = ["| " + " | ".join(_text(str(cell)) for cell in row) + " |" for row in [header, *body[:_MOST_ROWS]]]
    lines.insert(1, "|---" * len(header) + "|")
    more = ["", f"and {len(body) - _MOST_ROWS:,} more"] if len(body) > _MOST_ROWS else []
    return [f"### {title} ({len(body):,})", "", *lines, *more, ""] if body else []


def markdown_summary(ledger: Ledger, earlier: Sequence[Slowdown], warnings: Sequence[str]) -> str:
    runs, run = ledger.runs, ledger.runs[-1]

    def failure(entry: Entry) -> list[str]:
        since = [runs[at].id if at is not None else "none" for at in (entry.first_bad, entry.last_good)]
        return [entry.id, entry.state + (", flaky" if entry.is_flaky else ""), entry.message, *since]

    def slowdown(each: Slowdown) -> list[str]:
        trend = ledger.trends[each.trend]
        amounts = [show_amount(trend.metric, value) for value in (each.before, each.after)]
        causes = "; ".join(what_changed(runs[each.since], runs[each.run]))
        return [trend.title, trend.metric, *amounts, ratio_text(each.after, each.before), runs[each.run].id, causes]

    notes = [f"Run {run.id}. " + ", ".join(f"{name} {value}" for name, value in run.setup.items())]
    notes += [f"Partial run: {', '.join(run.partial)}"] if run.partial else []
    before, benchmarked = ledger.previous(len(runs) - 1), ledger.last_benchmarked
    slower = [] if benchmarked is None else runs[benchmarked].slower
    if before is not None and (changed := what_changed(runs[before], run)):
        notes.append(f"Changed since the run before: {'; '.join(changed)}")
    notes += [f"Skipped: {warning}" for warning in warnings]
    failures = ("case", "verdict", "message", "first bad", "last good")
    slowdowns = ("benchmark", "metric", "before", "after", "ratio", "at run", "what changed")
    devices = [
        [name, "yes" if d.ran else "no", d.count("pass"), d.failing, *map(d.count, ("known", "compiled", "skipped"))]
        for name, d in run.devices.items()
    ]
    lines = [
        f"## {run.status[1]}",
        "",
        *(line for note in notes for line in (_text(note), "")),
        *_table("Newly broken", failures, map(failure, run.broken.entries)),
        *_table("Slower", slowdowns, map(slowdown, slower)),
        *_table("Newly fixed", ("case", "now"), ((entry.id, entry.state) for entry in run.fixed.entries)),
        *_table("Devices", ("device", "ran", "pass", "failing", "known", "compiled only", "skipped"), devices),
        *_table("Still failing", failures, (failure(each) for each in run.standing.entries if each.state != "known")),
        *_table("Still slower", slowdowns, map(slowdown, earlier)),
    ]
    return "\n".join(lines)
