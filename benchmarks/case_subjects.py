"""The cases of some files, for a study that judges them in its own process."""

import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.case import Case
from harness.core.declaration import DECLARATIONS
from harness.sources.cases import case_subjects
from harness.sources.subject import Subject


def subjects_in(files: Sequence[Path]) -> Iterator[Subject]:
    """The last variant of each plain case."""
    for file in files:
        for name, value in runpy.run_path(str(file)).items():
            for declaration in getattr(value, DECLARATIONS, ()):
                if isinstance(declaration, Case) and not (declaration.marks or declaration.refusal):
                    yield case_subjects(name, declaration)[-1]
