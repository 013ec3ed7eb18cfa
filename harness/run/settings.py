"""How a run compiles and what it allows. Reads the user's device rows from pyproject.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.backends.process.child import Limits
from harness.core.errors import UsageError
from harness.core.machine import memory_bytes
from harness.core.target import BUILT_IN, Device
from harness.store.toml_files import read_toml

DEFAULT_TIMEOUT = 120.0


def default_memory_limit() -> int:
    return min(8 * 2**30, memory_bytes() // 2)


@dataclass(frozen=True)
class Settings:
    compiler: Path | None = None  # None: the installed wheel's
    flags: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT
    memory_limit: int = field(default_factory=default_memory_limit)
    cache: Path | None = None
    batch: bool = False
    jobs: int = 1  # how many batches compile at once
    seed: int = 0

    def limits(self, timeout: float | None = None) -> Limits:
        """A case's own timeout replaces the run's."""
        return Limits(timeout or self.timeout, self.memory_limit)


def device_table(start: Path) -> Mapping[str, Device]:
    """The built-in devices, and those of the nearest pyproject.toml at or above a folder."""
    file = next((f for folder in (start, *start.parents) if (f := folder / "pyproject.toml").is_file()), None)
    rows: Any = read_toml(file).get("tool", {}).get("harness", {}).get("devices", {}) if file else {}
    table = dict(BUILT_IN)
    for name, row in (rows if isinstance(rows, dict) else {"NAME": rows}).items():
        if not _is_row(row) or not name.replace("-", "").replace("_", "").isalnum():
            raise UsageError(
                f'{file}: [tool.harness.devices.{name}] needs a plain name, driver = "..." and flags = ["..."], '
                'and may have default_chip = "..." and exclusive = true'
            )
        table[name.lower()] = Device(**{**row, "name": name.lower(), "flags": tuple(row["flags"])})
    return table


def _is_row(row: object) -> bool:
    kinds = {"driver": str, "flags": list, "default_chip": str, "exclusive": bool}
    return (
        isinstance(row, dict)
        and row.keys() >= {"driver", "flags"}
        and all(type(value) is kinds.get(key) for key, value in row.items())
        and all(isinstance(flag, str) for flag in row["flags"])
    )
