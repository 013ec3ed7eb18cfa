"""How one variant ended on one target, as a run stores it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from harness.core.config import DEFAULT_CONFIG, target_name
from harness.core.outcome import OVERWROTE, Finding, Kind, Outcome, Stage, Verdict, plain_finding

RESULT_FORMAT = 1
_FROM_THE_OUTCOME = ("verdict", "stage", "message", "hints", "rewrites", "margin", "resolution", "weak", "findings")


@dataclass(frozen=True)
class Result:
    """One line of results.jsonl. docs/reference/formats.md describes the fields."""

    id: str
    case: str
    device: str
    verdict: Verdict
    stage: Stage
    message: str = ""
    known: bool = False
    fixed: bool = False
    rule: str | None = None
    reason: str | None = None
    link: str | None = None
    fault: str | None = None
    signature: str | None = None
    failure: str | None = None
    margin: float | None = None
    seconds: float = 0.0
    variant: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    config: str = DEFAULT_CONFIG
    weak: bool = False
    resolution: float | None = None
    unconfirmed: bool = False
    workaround: str | None = None
    rewrites: tuple[str, ...] = ()
    cause: str | None = None
    place: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    fingerprint: str | None = None
    findings: tuple[Finding, ...] = ()

    def __post_init__(self) -> None:
        """Earlier releases stored no findings. Their message was all that told an overwritten argument apart."""
        if self.verdict.is_failure and not self.findings:
            finding = plain_finding(self.verdict, self.stage, self.message)
            if finding.kind is Kind.VALUES and OVERWROTE in self.message:
                finding = replace(finding, kind=Kind.OVERWRITTEN)
            object.__setattr__(self, "findings", (finding,))

    @property
    def kind(self) -> Kind | None:
        return self.findings[0].kind if self.verdict.is_failure else None

    @property
    def target(self) -> str:
        return target_name(self.device, self.config)

    @property
    def state(self) -> str:
        return "known" if self.known else "fixed" if self.fixed else str(self.verdict)

    def ending_in(self, outcome: Outcome) -> "Result":
        signature = outcome.signature if outcome.verdict.is_failure else None
        found: dict[str, Any] = {name: getattr(outcome, name) for name in _FROM_THE_OUTCOME}
        return replace(self, signature=signature, **found)

    @property
    def has_wrong_piece(self) -> bool:
        return any(each.kind is Kind.PIECE for each in self.findings)

    @property
    def lost_its_device(self) -> bool:
        """Then it says nothing about the program, and nothing excuses it."""
        return any(each.kind is Kind.CONNECTION for each in self.findings)

    @property
    def is_red(self) -> bool:
        return self.fixed or (self.verdict.is_failure and not self.known)

    def to_json(self) -> dict[str, Any]:
        """With plain strings for the enums, as xdist needs."""
        return {"format": RESULT_FORMAT, **asdict(self, dict_factory=_with_plain_names)}

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> "Result":
        """For a line that to_json made. It needs no msgspec, which the host of a bundle lacks.

        What comes from a user's disk is validated in store/stored.py.
        """
        values = {each.name: line[each.name] for each in fields(cls) if each.name in line}
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
        values.update(verdict=Verdict(line["verdict"]), stage=Stage(line["stage"]))
        values.update(findings=tuple(map(finding_from_json, line.get("findings", ()))))
        return cls(**values)


def _with_plain_names(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, StrEnum) else value for name, value in items}


def finding_from_json(stored: Mapping[str, Any]) -> Finding:
    values = {each.name: stored[each.name] for each in fields(Finding) if each.name in stored}
    values.update(kind=Kind(stored["kind"]), verdict=Verdict(stored["verdict"]), stage=Stage(stored["stage"]))
    return Finding(**values)
