"""Workarounds: rewrites from StableHLO to what IREE compiles correctly, and the flags that some modules need.

Each is one file in this folder, and its public name is the file's, with dashes. The first line of its docstring says
what IREE gets wrong. The file defines one or both of these functions:

- `rewrite(module) -> bool` edits a module in place, and says whether it changed anything. Rewrites are applied in
  turn until none does, so one may emit what another mends, and none may match its own output.
- `flags(module, device) -> tuple[str, ...]` gives what the compiler must be told for the rewritten module.

It defines `MENDS`, the worst `Fault` that IREE shows without it. It may also define `MARKS`, strings of which one is
in the text of every module that it applies to. A module with no mark of any workaround is not even parsed.

`NEEDS` names the rewrites that mend what this one emits. They join in once it has changed the module, whether or not
they were asked for, so that every choice of rewrites is sound.

A rewrite whose name starts with `fast-` mends nothing, and has no `MENDS`. It is for speed, which it gives only to some
programs under some flags, so it is no workaround: `harness tune` tries it, and `*` does not stand for it.
"""

import functools
import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from importlib import import_module
from types import ModuleType
from typing import Any

from harness.core.errors import unknown_name
from harness.core.target import Device

_MOST_ROUNDS = 20
_FOR_SPEED = "fast-"


class Fault(StrEnum):
    WRONG_RESULT = "wrong-result"  # wrong numbers, or an access outside a buffer or to one that was only lent
    REFUSAL = "refusal"  # an error or a crash of the compiler, which nobody can mistake for a result


@dataclass(frozen=True)
class Rewritten:
    text: str
    used: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


@functools.cache
def _all_names() -> tuple[str, ...]:
    files = [file.name for file in pkgutil.iter_modules(__path__)]
    return tuple(sorted(name.replace("_", "-") for name in files if not name.startswith("_")))


def rewrite_names() -> tuple[str, ...]:
    """Of the workarounds."""
    return tuple(name for name in _all_names() if not name.startswith(_FOR_SPEED))


def speedup_names() -> tuple[str, ...]:
    return tuple(name for name in _all_names() if name.startswith(_FOR_SPEED))


def matching(patterns: Iterable[str]) -> list[str]:
    """The rewrites that a config names. One that is for speed needs a pattern that starts as its name does."""
    pools = {each: speedup_names() if each.startswith(_FOR_SPEED) else rewrite_names() for each in patterns}
    return sorted({name for pattern, names in pools.items() for name in names if fnmatchcase(name, pattern)})


@functools.cache
def mending_wrong_results() -> tuple[str, ...]:
    """The names of the workarounds without which a program may compile, run and be wrong. This imports JAX."""
    return tuple(name for name in rewrite_names() if _load(name).MENDS is Fault.WRONG_RESULT)


def describe(name: str) -> str:
    """What IREE gets wrong, in one line."""
    return str(_load(name).__doc__).splitlines()[0]


def needed_by(names: Iterable[str]) -> set[str]:
    """The rewrites that may join in with these, and with those in turn."""
    direct = {needed for name in names for needed in getattr(_load(name), "NEEDS", ())}
    return direct | needed_by(direct) if direct else direct


def rewritten(text: str, names: Iterable[str], device: Device) -> Rewritten:
    """The module with those of the named workarounds that it needs. If it needs none, the text is the same object."""
    from harness.ir import mlir  # imports JAX, which listing the names must not

    workarounds = {name: _load(name) for name in sorted(names)}
    marked = [name for name, each in workarounds.items() if _may_apply(each, text)]
    if not marked or mlir.is_quantized(text):
        return Rewritten(text)
    with mlir.parsed(text) as module:
        used = _rewrite_until_settled(module, workarounds, marked)
        if used:
            module.operation.verify()
            text = mlir.to_text(module, locations="loc(" in text)
        flags: list[str] = []
        for name, each in workarounds.items():
            if hasattr(each, "flags") and (needed := each.flags(module, device)):
                used.add(name)
                flags += needed
    return Rewritten(text, tuple(sorted(used)), tuple(flags))


def _load(name: str) -> ModuleType:
    if name not in _all_names():
        raise unknown_name("rewrite", name, _all_names())
    return import_module(f"{__name__}.{name.replace('-', '_')}")


def _may_apply(workaround: ModuleType, text: str) -> bool:
    marks: Sequence[str] = getattr(workaround, "MARKS", ("",))
    return any(mark in text for mark in marks)


def _rewrite_until_settled(module: Any, names: Iterable[str], marked: Sequence[str]) -> set[str]:
    chosen = {name for name in names if hasattr(_load(name), "rewrite")}
    used: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        # The marks speak only for the module as it was written.
        changed = [name for name in sorted(chosen) if (used or name in marked) and _load(name).rewrite(module)]
        if not changed:
            return used
        used.update(changed)
        chosen |= needed_by(changed)
    raise RuntimeError(f"these rewrites keep matching their own output: {', '.join(changed)}")
