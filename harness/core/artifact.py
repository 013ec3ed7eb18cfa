"""What a backend makes of a module."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = Mapping[str, float]  # by metric


@dataclass(frozen=True)
class Artifact:
    binary: bytes = field(repr=False)
    ir: Mapping[str, str] = field(default_factory=dict, repr=False)  # by phase
    figures: Figures = field(default_factory=dict)  # what compiling it cost; empty if that was not just now
    log: str = field(default="", repr=False)
    prefix: str = ""  # before the name of each function, where several modules share one binary
    origin: str = ""  # the name of its file, if the user built it


@dataclass(frozen=True)
class Profile:
    """What a compiler says about its own work."""

    counts: Mapping[str, int] = field(default_factory=dict)  # by metric
    phases: Mapping[str, float] = field(default_factory=dict)  # seconds, in order
    passes: Mapping[str, float] = field(default_factory=dict)
