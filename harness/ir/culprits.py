"""The ops that remain in a reduced module, with the lines of the user's Python that they came from."""

from dataclasses import dataclass
from typing import Any

from harness.ir import mlir
from harness.ir.edits import opened, operations
from harness.ir.places import Frame, call_stack, scope, shown_frames


@dataclass(frozen=True)
class Culprit:
    name: str
    scope: str = ""
    stack: tuple[Frame, ...] = ()  # the innermost first

    @property
    def callers(self) -> list[str]:
        return [f"called from {_with_code(frame)}" for frame in self.stack[1:]]

    def __str__(self) -> str:
        title = self.name + (f" in {self.scope}" if self.scope else "")
        return f"{title} at {_with_code(self.stack[0])}" if self.stack else title


def _with_code(frame: Frame) -> str:
    return frame.position + (f": {frame.code}" if frame.code else "")


def _culprit(operation: Any) -> Culprit:
    return Culprit(operation.name, scope(operation.location), tuple(shown_frames(call_stack(operation))))


def remaining(text: str) -> list[Culprit]:
    with mlir.parsed(text) as module:
        return [_culprit(op) for op in operations(module) if op.name != "stablehlo.constant"]


def source_of_result(text: str, result: int) -> Culprit | None:
    with opened(text) as (_, main):
        operation = mlir.defining_op(mlir.children(main)[-1].operands[result])
        return operation and _culprit(operation)
