"""pytest's options. Each is always there as --iree-NAME, and as --NAME wherever that is free."""

import argparse
from typing import Any

import pytest

from harness.run.options import RUN_OPTIONS, SWITCH, destination

_OPTIONS: dict[str, dict[str, Any]] = {
    **RUN_OPTIONS,
    "results": {"metavar": "DIR", "help": "where runs and index.html go. Default: reports"},
    "resume": {**SWITCH, "help": "continue the last run of this command, if it was killed or interrupted"},
    "update-known-issues": {**SWITCH, "help": "propose rules, remove those that are fixed, and write their lists"},
    "shadow": {**SWITCH, "help": "also judge every JAX program that ordinary tests run, on its real arguments"},
    "shadow-live": {**SWITCH, "help": "the same, and the tests get IREE's results in place of XLA's"},
    "paired": {**SWITCH, "help": "with --benchmark-only: interleave this run's compiler and flags with a baseline"},
    "baseline-compile": {"metavar": "PATH", "help": "the baseline of --paired. Default: the installed compiler"},
    "baseline-flag": {"action": "append", "metavar": "FLAG", "help": "an extra flag for that baseline; repeatable"},
}
_SHORT = {name: settings for name, settings in _OPTIONS.items() if name != "compile"}


def _group(parser: pytest.Parser) -> pytest.OptionGroup:
    return parser.getgroup("harness", "JAX through IREE (harness)")


def add_prefixed(parser: pytest.Parser) -> None:
    group = _group(parser)
    group.addoption("--iree-shipped-cases", dest="harness_shipped_cases", action="store_true", help=argparse.SUPPRESS)
    for name, settings in _OPTIONS.items():
        shown = {"help": f"--{name}, where another plugin has taken that name"} if name in _SHORT else {}
        group.addoption(f"--iree-{name}", dest=destination(name), **settings | shown)


def add_free_short_names(parser: pytest.Parser) -> None:
    for name, settings in _SHORT.items():
        if _is_free(parser, f"--{name}"):
            _group(parser).addoption(f"--{name}", dest=destination(name), **settings)


def _is_free(parser: pytest.Parser, flag: str) -> bool:
    try:
        return flag in parser.parse_known_and_unknown_args([flag])[1]
    except pytest.UsageError:  # it exists, and wants a value
        return False
