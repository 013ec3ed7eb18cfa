"""What a run allows, and how it goes about its work. How it compiles is in each target's config."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.backends.process.child import Limits
from harness.core.machine import memory_bytes

DEFAULT_TIMEOUT = 120.0


def default_memory_limit() -> int:
    return min(8 * 2**30, memory_bytes() // 2)


@dataclass(frozen=True)
class Settings:
    timeout: float = DEFAULT_TIMEOUT
    memory_limit: int | None = field(default_factory=default_memory_limit)
    cache: Path | None = None
    batch: bool = False
    jobs: int = 1  # how many batches compile at once
    seed: int = 0
    piecewise: bool = False

    @property
    def usable_memory(self) -> int:
        return self.memory_limit or memory_bytes()

    def limits(self, timeout: float | None = None) -> Limits:
        """A case's own timeout replaces the run's."""
        return Limits(timeout or self.timeout, self.memory_limit)
