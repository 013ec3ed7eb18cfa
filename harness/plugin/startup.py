"""Keeps collection short: nearly all of it is imports."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest

from harness.core.garbage import no_cycle_collection


class _PlainImports:
    """Finds our own modules before pytest does, which would rewrite their asserts and so not use their bytecode."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        is_ours = name.startswith("harness.") and not name.startswith("harness.cases")
        return PathFinder.find_spec(name, path) if is_ours else None


def import_plainly(config: pytest.Config) -> None:
    finder = _PlainImports()
    sys.meta_path.insert(0, finder)
    config.add_cleanup(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """What is made inside lives until the process ends, so the garbage collector need never look at it."""
    with no_cycle_collection():
        yield
        gc.freeze()
    atexit.register(gc.unfreeze)  # or IREE's bindings report their types as leaked
