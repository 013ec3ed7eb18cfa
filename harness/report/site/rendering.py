"""The templates, and the addresses of pages."""

import contextlib
import functools
import math
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from harness.core.benchmark import show_amount
from harness.core.config import without_target
from harness.core.result import Result
from harness.oracle.worsening import KNOWN_STATES, RED_STATES, overwrote_argument, state_of
from harness.report.history.summaries import STATE_TITLES, ListedCase, key_of, signature_of, what_changed
from harness.report.names import shortened, without_file
from harness.report.site.pages import PAGES, stamp_of
from harness.report.site.run_view import by_name, causes
from harness.store.benchmarks import STUDIES

TEMPLATES = Path(__file__).parent / "templates"


def run_page(run_id: str) -> str:
    return f"runs/{run_id}.html"


def failure_page(run_id: str, failure: Result | ListedCase) -> str:
    return f"runs/{run_id}/{stamp_of(key_of(failure))}.html"


def group_anchor(failure: Result) -> str:
    """Of the failures that share its signature, on their run's page."""
    return f"s{stamp_of(signature_of(failure), failure.known)[:8]}"


def trend_page(case: str, suffix: str = "html") -> str:
    return f"trends/{stamp_of(case)}.{suffix}"


def ratio_text(after: float, before: float) -> str:
    return f"×{after / before:.2f}" if before else "from 0"


def _margin_text(margin: float) -> str:
    if not math.isfinite(margin):
        return str(margin)
    return "exact" if margin == 0 else f"{math.ceil(margin * 100)}%"


def _url(path: str) -> str:
    return quote(path, errors="surrogateescape")


@functools.cache
def asset(name: str) -> Markup:
    return Markup((TEMPLATES / name).read_text(encoding="utf-8"))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    with contextlib.suppress(OSError, RuntimeError):  # compiling the templates would be most of a small build
        environment.bytecode_cache = jinja2.FileSystemBytecodeCache()
    helpers = (
        *(run_page, failure_page, trend_page, asset, ratio_text, show_amount, without_file, without_target),
        *(group_anchor, key_of, state_of, overwrote_argument, what_changed, causes),
    )
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {"STATE_TITLES": STATE_TITLES, "RED_STATES": RED_STATES, "KNOWN_STATES": KNOWN_STATES}
    environment.globals["STUDIES"] = STUDIES
    environment.filters |= {
        "url": _url,
        "shell": shlex.quote,
        "margin": _margin_text,
        "count": "{:,}".format,
        "cut": shortened,
        "by_name": functools.partial(sorted, key=by_name),
    }
    environment.tests["plain_pass"] = lambda result: state_of(result) == "pass"
    return environment


def render(template: str, page: str | None, **values: Any) -> str:
    """`page` is the path among the pages that the text is for; None stands for index.html."""
    root = "" if page is None else "../" * (page.count("/") + 1)
    places = {"root": root, "pages": f"{root}{PAGES}/", "is_index": page is None}
    return _environment().get_template(template).render(**places, **values)
