"""What a user can choose about a run. pytest and the harness command take the same options, under the same names."""

import argparse
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self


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


SWITCH = {"action": "store_true"}
_TAKE_A_FLAG = ("--compile-flag", "--iree-compile-flag", "--baseline-flag", "--iree-baseline-flag")

# Each is --iree-NAME, and --NAME too. Only --iree-compile has no short name.
RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "device": {
        "action": "append",
        "metavar": "NAME",
        "help": "cpu, cpu-sync, cpu-aarch64, vmvx, vulkan, vulkan-baseline, "
        "cuda, hip, metal, xla, xla-cuda or interpreter; repeat "
        "it or use commas; cuda:1 picks a card. Default: every IREE device that is present, but for vulkan-baseline",
    },
    "config": {
        "action": "append",
        "metavar": "NAME",
        "help": "default, O2, O3, jax-export, workarounds or your own; repeat it or use commas; A+B applies both. "
        "Default: no optimisation",
    },
    "compile": {"metavar": "PATH", "help": "your own build of iree-compile. The module's file is its first argument"},
    "compile-flag": {
        "action": "append",
        "metavar": "FLAG",
        "help": "an extra flag for the compiler, in place of any of ours with that name; repeatable",
    },
    "require-device": {**SWITCH, "help": "an absent device is an error, and so is a run that finds no case"},
    "case-timeout": {
        "type": positive,
        "metavar": "SECONDS",
        "help": "limit for one trace, compile, run or reference. Default: 120. A trace and a reference get 20 or more",
    },
    "memory-limit": {
        "type": positive,
        "metavar": "GIB",
        "help": "limit for one trace, compile, run or reference, which also limits the size of inputs. "
        "Default: 8, or half the machine's if that is less",
    },
    "input-seed": {
        "type": whole,
        "metavar": "N",
        "help": "seed for the inputs that specs yield, and for --sample. Default: 0",
    },
    "compile-cache": {"metavar": "DIR", "help": "where compiles are kept for reuse. Default: ~/.cache/harness"},
    "no-compile-cache": {**SWITCH, "help": "reuse nothing from earlier runs"},
    "no-batch": {**SWITCH, "help": "compile every program alone"},
    "piecewise": {**SWITCH, "help": "check each program piece by piece too, each piece on the reference's values"},
    "fail-weak": {**SWITCH, "help": "a pass that shows little is a failure, as with fail_weak in [tool.harness]"},
    "suite": {
        "action": "append",
        "metavar": "NAME",
        "help": "jax, models, stablehlo:DIR or one that a package adds; alone, unless paths are given too",
    },
    "sample": {"type": count, "metavar": "N", "help": "only N variants, seeded and spread over the op groups"},
    "shard": {"metavar": "I/N", "help": "only the I-th of N parts; join the parts with `harness merge`"},
    "known-issues": {"metavar": "FILE", "help": "the rules to use. Default: known_issues.toml beside the cases"},
}


@dataclass(frozen=True)
class Options:
    device: Sequence[str] = ()
    config: Sequence[str] = ()
    compile: str | None = None
    compile_flag: Sequence[str] = ()
    require_device: bool = False
    case_timeout: float | None = None
    memory_limit: float | None = None  # in GiB
    input_seed: int = 0
    compile_cache: str | None = None
    no_compile_cache: bool = False
    no_batch: bool = False
    piecewise: bool = False
    fail_weak: bool = False
    suite: Sequence[str] = ()
    sample: int | None = None
    shard: str | None = None
    known_issues: str | None = None

    @classmethod
    def parsed(cls, namespace: argparse.Namespace) -> Self:
        given = {each.name: getattr(namespace, destination(each.name), None) for each in fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


def destination(name: str) -> str:
    return "harness_" + name.replace("-", "_")


def add_run_options(parser: argparse.ArgumentParser, names: Iterable[str] = RUN_OPTIONS) -> None:
    for name in names:
        spellings = [f"--iree-{name}"] if name == "compile" else [f"--{name}", f"--iree-{name}"]
        parser.add_argument(*spellings, dest=destination(name), **RUN_OPTIONS[name])


def attach_flag_values(arguments: list[str]) -> None:
    """Turns `--compile-flag --x` into `--compile-flag=--x`: argparse takes --x for an option of its own."""
    position = 0
    while position < len(arguments) - 1:
        if arguments[position] in _TAKE_A_FLAG and arguments[position + 1].startswith("-"):
            arguments[position : position + 2] = ["=".join(arguments[position : position + 2])]
        position += 1
