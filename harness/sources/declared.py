"""The subjects that a module's functions declare with @case, @scenario and @kept."""

import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.core.case import Case
from harness.core.declaration import declarations_of
from harness.core.kept import Kept
from harness.core.scenario import Scenario
from harness.sources.helpers import HELPERS
from harness.sources.subject import Subject


def is_declared_here(module: ModuleType, name: str, obj: object) -> bool:
    """False for a case that is imported from the file that it belongs to, or made from one as by jax.grad."""
    if not declarations_of(obj):
        return False
    home, own_name = sys.modules.get(obj.__module__), getattr(obj, "__name__", "")
    is_elsewhere = home is not module or name != own_name
    return not (is_elsewhere and declarations_of(getattr(home, own_name, None)) is declarations_of(obj))


def declared_subjects(name: str, obj: Any, file: Path | None = None) -> list[Subject]:
    """Returns a subject for each variant of each of a function's decorators, with pytest's marks on the function.

    Args:
        name: The name of the case.
        obj: A function that `case` or `scenario` has decorated.
        file: The case's file, if it has helper modules beside it.

    Raises:
        UsageError: If the declaration does not fit the function.
    """
    from harness.sources.cases import case_subjects  # imports JAX
    from harness.sources.kept import kept_subjects
    from harness.sources.scenarios import scenario_subjects
    from harness.sources.tracing.user_jit import says_more_than_jit

    makers: dict[type, Any] = {Case: case_subjects, Scenario: scenario_subjects, Kept: kept_subjects}
    declarations, subjects = declarations_of(obj), []
    for number, declaration in enumerate(declarations, 1):
        if isinstance(declaration, Case) and says_more_than_jit(obj):  # the jit stands above @case
            declaration = replace(declaration, function=obj)
        for subject in makers[type(declaration)](name, declaration):
            subject = replace(subject, marks=(*subject.marks, *getattr(obj, "pytestmark", ())))
            if len(declarations) > 1:
                subject = replace(subject, label=f"{number}-{subject.label}".rstrip("-"), declaration=number)
            subjects.append(subject.within(lambda _: HELPERS.of(file)) if file else subject)
    return subjects
