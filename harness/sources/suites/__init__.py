"""Turns outside test programs into subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import UsageError, unknown_name
from harness.sources.subject import Subject

SHIPPED_RULES = Path(__file__).with_name("known_issues.toml")


@dataclass(frozen=True)
class Suite:
    kind: str
    folder: Path | None = None

    @classmethod
    def parse(cls, text: str, start: Path) -> "Suite":
        kind, colon, folder = text.partition(":")
        kind = kind.strip().lower()
        if kind == "jax" and not colon:
            return cls(kind)
        if kind != "stablehlo":
            raise unknown_name("suite", text, ("jax", "stablehlo:DIR"))
        if not folder:
            raise UsageError("the stablehlo suite needs its folder: --suite stablehlo:DIR")
        path = start / Path(folder).expanduser()
        if not path.is_dir():
            raise UsageError(f"--suite {text}: there is no folder {path}")
        return cls(kind, path)

    def __str__(self) -> str:
        return f"{self.kind}:{self.folder}" if self.folder else self.kind

    @property
    def rules_file(self) -> Path:
        """The folder's own known issues if it has any, or else those that ship with the suites."""
        own = self.folder and self.folder / "known_issues.toml"
        return own if own and own.is_file() else SHIPPED_RULES

    def subjects(self) -> list[Subject]:
        if self.folder:
            from harness.sources.suites.stablehlo_folder import folder_subjects

            return folder_subjects(self.folder)
        from harness.sources.suites.jax_primitives import primitive_subjects

        return primitive_subjects()


def named_suites(texts: Sequence[str], start: Path) -> dict[str, Suite]:
    """By node id."""
    suites: dict[str, Suite] = {}
    for suite in dict.fromkeys(Suite.parse(text, start) for text in texts):
        number = 1 + sum(each.kind == suite.kind for each in suites.values())
        suites[f"suite-{suite.kind}" + (f"-{number}" if number > 1 else "")] = suite
    return suites
