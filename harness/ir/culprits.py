"""Finds the line of the user's Python that an op came from."""

import linecache
import re
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
from harness.ir import mlir
from harness.ir.edits import opened, operations

_FRAME = re.compile(r'"([^"]+)":(\d+):\d+')  # in a printed location, the innermost comes first
_PACKAGE = Path(harness.__file__).parent


@dataclass(frozen=True)
class Culprit:
    name: str
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        path = Path(self.file)
        return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.name} at {self.place}" + (f": {self.code}" if self.code else "") if self.file else self.name


def _is_library(file: str) -> bool:
    if Path(file).is_relative_to(_PACKAGE):
        return not Path(file).is_relative_to(_PACKAGE / "cases")
    return "site-packages" in Path(file).parts or file.startswith(sysconfig.get_path("stdlib"))


def _culprit(operation: Any) -> Culprit:
    frames = [(_unescaped(file), int(line)) for file, line in _FRAME.findall(str(operation.location))]
    frames = [frame for frame in frames if frame[0] != "-"]  # a position in text that was parsed
    return Culprit(operation.name, *next((frame for frame in frames if not _is_library(frame[0])), ()))


def _unescaped(text: str) -> str:
    raw = re.sub(
        rb"\\([0-9A-F]{2}|\\)", lambda found: bytes.fromhex(found[1].replace(b"\\", b"5C").decode()), text.encode()
    )
    return raw.decode(errors="replace")


def remaining(text: str) -> list[Culprit]:
    with mlir.parsed(text) as module:
        return [_culprit(op) for op in operations(module) if op.name != "stablehlo.constant"]


def source_of_result(text: str, result: int) -> Culprit | None:
    with opened(text) as (_, main):
        operation = mlir.defining_op(mlir.children(main)[-1].operands[result])
        return operation and _culprit(operation)
