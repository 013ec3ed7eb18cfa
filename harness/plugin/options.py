"""Command-line options. Each is always there as --iree-NAME, and as --NAME wherever that is free."""

import argparse
import math
from typing import Any

import pytest


def positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


_FLAG = {"action": "store_true"}
_TAKE_A_FLAG = ("--compile-flag", "--iree-compile-flag", "--baseline-flag", "--iree-baseline-flag")
_OPTIONS: dict[str, dict[str, Any]] = {
    "device": {
        "action": "append",
        "metavar": "NAME",
        "help": "cpu, cpu-sync, vmvx, vulkan, cuda, hip or metal; repeat it or use commas; cuda:1 picks a card. "
        "Default: every device that is present",
    },
    "require-device": {**_FLAG, "help": "an absent device is an error"},
    "results": {"metavar": "DIR", "help": "where runs and index.html go. Default: reports"},
    "compile-flag": {"action": "append", "metavar": "FLAG", "help": "an extra flag for the compiler; repeatable"},
    "case-timeout": {"type": positive, "metavar": "SECONDS", "help": "limit for one compile or one run. Default: 120"},
    "memory-limit": {"type": positive, "metavar": "GIB", "help": "limit for one compile or one run. Default: 8"},
    "input-seed": {"type": whole, "metavar": "N", "help": "seed for the inputs that specs yield. Default: 0"},
    "compile-cache": {"metavar": "DIR", "help": "where compiles are kept for reuse. Default: ~/.cache/harness"},
    "no-compile-cache": {**_FLAG, "help": "reuse nothing from earlier runs"},
    "no-batch": {**_FLAG, "help": "compile every program alone"},
    "suite": {"action": "append", "metavar": "NAME", "help": "jax or stablehlo:DIR; alone, unless paths are given too"},
    "sample": {"type": count, "metavar": "N", "help": "only N variants, seeded and spread over the op groups"},
    "shard": {"metavar": "I/N", "help": "only the I-th of N parts; join the parts with `harness merge`"},
    "resume": {**_FLAG, "help": "continue the last run of this command, if it was killed or interrupted"},
    "known-issues": {"metavar": "FILE", "help": "default: known_issues.toml beside the cases"},
    "update-known-issues": {**_FLAG, "help": "propose rules for new failures, and remove the rules that are fixed"},
    "paired": {**_FLAG, "help": "with --benchmark-only: interleave this run's compiler and flags with a baseline"},
    "baseline-compile": {"metavar": "PATH", "help": "the baseline of --paired. Default: the installed compiler"},
    "baseline-flag": {"action": "append", "metavar": "FLAG", "help": "an extra flag for that baseline; repeatable"},
}


def _group(parser: pytest.Parser) -> pytest.OptionGroup:
    return parser.getgroup("harness", "JAX through IREE (harness)")


def _destination(name: str) -> str:
    return "harness_" + name.replace("-", "_")


def add_prefixed(parser: pytest.Parser) -> None:
    group = _group(parser)
    group.addoption("--iree-compile", dest="harness_compiler", metavar="PATH", help="your own build of iree-compile")
    group.addoption("--iree-shipped-cases", dest="harness_shipped_cases", action="store_true", help=argparse.SUPPRESS)
    for name, settings in _OPTIONS.items():
        shown = {**settings, "help": f"--{name}, where another plugin has taken that name"}
        group.addoption(f"--iree-{name}", dest=_destination(name), **shown)


def add_free_short_names(parser: pytest.Parser) -> None:
    for name, settings in _OPTIONS.items():
        if _is_free(parser, f"--{name}"):
            _group(parser).addoption(f"--{name}", dest=_destination(name), **settings)


def _is_free(parser: pytest.Parser, flag: str) -> bool:
    try:
        return flag in parser.parse_known_and_unknown_args([flag])[1]
    except pytest.UsageError:  # it exists, and wants a value
        return False


def attach_flag_values(arguments: list[str]) -> None:
    """Turns `--compile-flag --x` into `--compile-flag=--x`: argparse takes --x for an option of its own."""
    position = 0
    while position < len(arguments) - 1:
        if arguments[position] in _TAKE_A_FLAG and arguments[position + 1].startswith("-"):
            arguments[position : position + 2] = ["=".join(arguments[position : position + 2])]
        position += 1
