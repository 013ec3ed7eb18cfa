"""How one variant ended on one target, as a run stores it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from harness.core.config import DEFAULT_CONFIG, target_name
from harness.core.outcome import Stage, Verdict

RESULT_FORMAT = 1


@dataclass(frozen=True)
class Result:
    """One line of results.jsonl. docs/formats.md describes the fields."""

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

    @property
    def target(self) -> str:
        return target_name(self.device, self.config)

    @property
    def is_red(self) -> bool:
        return self.fixed or (self.verdict.is_failure and not self.known)

    def to_json(self) -> dict[str, Any]:
        return {"format": RESULT_FORMAT, **asdict(self), "verdict": str(self.verdict), "stage": str(self.stage)}

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> "Result":
        """Raises KeyError or ValueError if the line is not a result. A null or unknown field is ignored."""
        values = {name: value for name, value in line.items() if value is not None and name in _JSON_TYPES}
        for name, value in values.items():
            if not isinstance(value, _JSON_TYPES[name]):
                raise ValueError(f"{name} cannot be {value!r:.40}")
        verdict = values["verdict"] = Verdict(values["verdict"])
        values["stage"] = Stage(values["stage"] if verdict.is_failure else values.get("stage", Stage.NUMERICS))
        return cls(values.pop("id"), values.pop("case"), values.pop("device"), **values)


_JSON_TYPES: Mapping[str, Any] = {
    **dict.fromkeys((f.name for f in fields(Result)), object),
    **{f.name: str for f in fields(Result) if f.type in (str, str | None)},
    **{f.name: int | float for f in fields(Result) if f.type in (float, float | None)},
    **dict.fromkeys(("known", "fixed"), bool),
    **dict.fromkeys(("variant", "tags"), Mapping),
}
