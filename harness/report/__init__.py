"""HTML and other views of stored runs."""

from pathlib import Path

import jinja2

from harness.history.atomic import write_atomically
from harness.history.runs import RESULTS_FILE
from harness.history.stored import read_run
from harness.model.errors import UsageError

_PAGE = """<!doctype html>
<meta charset="utf-8"><title>harness: run {{ run }}</title>
<h1>Run {{ run }}</h1>
<table><tr><th>case</th>{% for device in devices %}<th>{{ device }}</th>{% endfor %}</tr>
{% for name, row in rows.items() %}<tr><th>{{ name }}</th>{% for device in devices %}
<td title="{{ row[device].message if device in row }}">{% if device in row %}{{ "known " if row[device].known }}
{{- "fixed" if row[device].fixed else row[device].verdict }}{% endif %}</td>{% endfor %}</tr>
{% endfor %}</table>
"""


def build_site(results: Path) -> Path:
    """Writes index.html for the newest run, and returns its path."""
    runs = sorted(results.glob(f"runs/*/{RESULTS_FILE}"))
    if not runs:
        raise UsageError(f"{results} holds no runs; give the folder that --results named")
    rows: dict[str, dict[str, object]] = {}
    lines = read_run(runs[-1].parent).results
    for result in lines:
        rows.setdefault(result.id.removesuffix(f"{result.device}]").rstrip("[-"), {})[result.device] = result
    devices = list(dict.fromkeys(result.device for result in lines))
    page = jinja2.Template(_PAGE, autoescape=True).render(run=runs[-1].parent.name, devices=devices, rows=rows)
    write_atomically(results / "index.html", page)
    return results / "index.html"
