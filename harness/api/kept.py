"""@kept: a case that is a stored module with its inputs, as `harness keep` writes one."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from harness.core.case import as_tuple
from harness.core.declaration import DECLARATIONS, Function, declare
from harness.core.failure import Failure
from harness.core.kept import Kept
from harness.sources.decorators import case


def kept(
    folder: str | os.PathLike[str],
    *,
    flags: Iterable[str] = (),
    devices: str | Iterable[str] | None = None,
    timeout: float | None = None,
    marks: object = (),
) -> Callable[[Function], Function]:
    """Declares a case that `harness keep` has made from a failure. The function only gives it its name.

    Args:
        folder: The folder with its module, its inputs and its expected values. It counts from the case's file.
        flags: What the compiler is told beside the run's own config, such as the flags under which it failed.
        devices: The names of the devices that the case is for. It is skipped on any other.
        timeout: The seconds that one compile or one run may take, in place of `--case-timeout`.
        marks: A pytest mark or its name, or a list of them.

    Returns:
        A decorator for a function with no parameters.
    """
    path = Path(sys._getframe(1).f_code.co_filename).absolute().parent / Path(folder).expanduser()
    as_case, read = case(devices=devices, timeout=timeout, marks=marks), functools.partial(_read, path, as_tuple(flags))
    return lambda function: declare(function, Kept(read, getattr(as_case(function), DECLARATIONS)[0]))


def _read(folder: Path, flags: tuple[str, ...]) -> Failure:
    from harness.store.failures import read_failure  # slow to import

    failure = read_failure(folder)
    return replace(failure, trial=replace(failure.trial, flags=flags))
