"""Turns outside test programs into subjects. Each kind of suite is a row of a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.errors import UsageError, unknown_name
from harness.core.extensions import Group, described, installed, loaded
from harness.sources.case_files import SHIPPED_CASES
from harness.sources.subject import Subject

SHIPPED_RULES = Path(__file__).with_name("known_issues.toml")
_USERS_TAG = {"author": "user"}


@dataclass(frozen=True)
class SuiteRow:
    """A kind of suite, which `--suite NAME` runs.

    Args:
        subjects: Lists its programs, in the same order in every process. It is given the folder, if it takes one.
        takes_folder: Whether it is named with a folder, as in `--suite NAME:DIR`.
        rules_file: Its known issues. A `known_issues.toml` in the folder takes their place.
    """

    subjects: Callable[..., Iterable[Subject]]
    takes_folder: bool = False
    rules_file: Path | None = None


def _jax_primitives() -> list[Subject]:
    from harness.sources.suites.jax_primitives import primitive_subjects  # imports JAX

    return primitive_subjects()


def _stablehlo_files(folder: Path) -> list[Subject]:
    from harness.sources.suites.own_programs import stablehlo_tests_in  # imports JAX
    from harness.sources.suites.stablehlo_folder import folder_subjects

    tests = stablehlo_tests_in(folder)
    return [
        each if (each.case, each.label) in tests else replace(each, tags={**each.tags, **_USERS_TAG})
        for each in folder_subjects(folder)
    ]


def _models() -> list[Subject]:
    from harness.sources.suites.models import model_subjects  # imports JAX

    return model_subjects()


_OUR_OWN = {
    "jax": SuiteRow(_jax_primitives, rules_file=SHIPPED_RULES),
    "stablehlo": SuiteRow(_stablehlo_files, takes_folder=True, rules_file=SHIPPED_RULES),
    "models": SuiteRow(_models, rules_file=SHIPPED_CASES / SHIPPED_RULES.name),
}


def _row(kind: str) -> SuiteRow | None:
    if kind in _OUR_OWN or not (entry := installed(Group.SUITES, _OUR_OWN).get(kind)):
        return _OUR_OWN.get(kind)
    if not isinstance(row := loaded(entry), SuiteRow):
        raise UsageError(f"{described(entry)} must be a harness.extend.SuiteRow, not {row!r:.60}")
    return row


@dataclass(frozen=True)
class Suite:
    """One that a run has named."""

    kind: str
    row: SuiteRow
    folder: Path | None = None

    @classmethod
    def parse(cls, text: str, start: Path = Path()) -> "Suite":
        kind, colon, folder = text.partition(":")
        kind = kind.strip().lower()
        row = _row(kind)
        if row is None or (colon and not row.takes_folder):
            ours = [name + ":DIR" * each.takes_folder for name, each in _OUR_OWN.items()]
            raise unknown_name("suite", text, [*ours, *installed(Group.SUITES, _OUR_OWN)])
        if not row.takes_folder:
            return cls(kind, row)
        if not folder:
            raise UsageError(f"the {kind} suite needs its folder: --suite {kind}:DIR")
        path = start / Path(folder).expanduser()
        if not path.is_dir():
            raise UsageError(f"--suite {text}: there is no folder {path}")
        return cls(kind, row, path)

    def __str__(self) -> str:
        return f"{self.kind}:{self.folder}" if self.folder else self.kind

    @property
    def rules_file(self) -> Path | None:
        """The folder's own known issues if it has any, or else those that come with the suite."""
        own = self.folder and self.folder / SHIPPED_RULES.name
        return own if own and own.is_file() else self.row.rules_file

    def subjects(self) -> list[Subject]:
        """Each is tagged with its suite, which --sample and the report go by."""
        found = self.row.subjects(self.folder) if self.folder else self.row.subjects()
        return [replace(each, tags={**each.tags, "suite": self.kind}) for each in found]


def is_suites_own(tags: Mapping[str, str]) -> bool:
    """Whether a program is one of JAX's or StableHLO's own tests, which the shipped rules are about."""
    row = _OUR_OWN.get(tags.get("suite", ""))
    return bool(row and row.rules_file == SHIPPED_RULES) and not _USERS_TAG.items() <= tags.items()


def is_shipped_rules(file: Path | None) -> bool:
    return file is not None and file.resolve() == SHIPPED_RULES.resolve()


def named_suites(texts: Sequence[str], start: Path) -> dict[str, Suite]:
    """By node id."""
    suites: dict[str, Suite] = {}
    for suite in dict.fromkeys(Suite.parse(text, start) for text in texts):
        number = 1 + sum(each.kind == suite.kind for each in suites.values())
        suites[f"suite-{suite.kind}" + (f"-{number}" if number > 1 else "")] = suite
    return suites
