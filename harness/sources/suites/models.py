"""The pretrained models in cases/models, each held to the decision that it must come to on its input."""

from dataclasses import replace

import numpy as np

from harness.core.trial import Call
from harness.sources.case_files import SHIPPED_CASES, import_case_file
from harness.sources.declared import declared_subjects
from harness.sources.subject import Context, Draft, Subject

FOLDER = SHIPPED_CASES / "models"


def model_subjects() -> list[Subject]:
    """A file's DECISIONS has the first output of each of its cases. Nothing is downloaded until one runs."""
    subjects = []
    for file in sorted(FOLDER.glob("*.py")):
        module = import_case_file(file)
        for name, decision in getattr(module, "DECISIONS", {}).items():
            for subject in declared_subjects(name, getattr(module, name), file):
                subjects.append(_deciding(subject, np.asarray(decision, np.int32)))
    return subjects


def _deciding(subject: Subject, decision: np.ndarray) -> Subject:
    """To name the suite is to ask for the downloads, so the mark that holds them back is dropped."""

    def export(context: Context) -> Draft:
        draft = subject.export(context)

        def calls() -> list[Call]:
            return [replace(call, expected=(decision,)) for call in draft.calls()]

        return replace(draft, calls=calls)

    return replace(subject, export=export, marks=(), tags={"group": subject.case})
