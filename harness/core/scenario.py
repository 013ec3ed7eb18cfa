"""The @scenario decorator and the data that it records."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from harness.core.case import Case, case
from harness.core.declaration import DECLARATIONS, Function, declare
from harness.core.errors import UsageError


@dataclass(frozen=True, eq=False)
class Scenario:
    program: type
    options: Case  # of the scenario's function, with no arguments


def scenario(
    program: type,
    *,
    ir: Mapping[str, str | Mapping[str, str]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    devices: str | Iterable[str] | None = None,
    timeout: float | None = None,
    raises: Any = None,
    marks: Any = (),
) -> Callable[[Function], Function]:
    """Declares a function that calls the methods of one instance of a Program. The keywords are those of @case."""
    if not isinstance(program, type):
        raise UsageError(f"@scenario takes a Program class, as in @scenario(Counter), not {program!r:.60}")
    as_case = case(ir=ir, rtol=rtol, atol=atol, devices=devices, timeout=timeout, raises=raises, marks=marks)
    return lambda function: declare(function, Scenario(program, getattr(as_case(function), DECLARATIONS)[0]))
