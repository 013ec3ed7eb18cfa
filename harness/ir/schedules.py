"""Reads IREE's schedule of a module, in its stream dialect: what each dispatch does, and for which lines of Python."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.ir import mlir
from harness.ir.places import Frame, call_stack, shown_frames

NO_LINE = Frame("", 0)

_DISPATCH = "stream.cmd.dispatch"
_TRANSFERS = {"stream.cmd.copy": "copy", "stream.cmd.fill": "fill"}
_DEAR_OP = 10  # a sine or a division, in additions
_STEP_END = """util.func private @step_end(%done: !stream.timepoint) {
  %fence = stream.timepoint.export %done => (!hal.fence)
  %forever = arith.constant -1 : i32
  %status = hal.fence.await until([%fence]) timeout_millis(%forever) flags("None") : i32
  util.return
}"""


@dataclass(frozen=True)
class Site:
    """One place in the schedule that dispatches, copies or fills. Equal work at several places has one name."""

    number: int
    name: str
    lines: Mapping[Frame, float]  # the share of each in its work
    bytes: int | None = None
    operations: int | None = None
    is_dispatch: bool = True


@dataclass(frozen=True)
class Schedule:
    submissions: Sequence[Sequence[Site]]  # what is given to the device together
    allocated_bytes: int | None  # by all its allocations, if none has a dynamic size

    @property
    def sites(self) -> list[Site]:
        return [site for submission in self.submissions for site in submission]


@dataclass(frozen=True)
class _Kernel:
    home: Frame
    lines: Mapping[Frame, float]
    bytes: int | None
    operations: int | None


def read_schedule(text: str, dynamic_size: int) -> Schedule:
    """Each dynamic axis is taken to be of that size, only to weigh the lines of one dispatch against each other."""
    with mlir.parsed(text, by_iree=True) as module:
        executables = [each for each in mlir.children(module.operation) if each.name == "stream.executable"]
        functions = [each for executable in executables for each in mlir.walk(executable) if each.name == "func.func"]
        kernels = {mlir.symbol_name(each): _kernel(each, dynamic_size) for each in functions if mlir.children(each)}
        submissions, count = [], 0
        for execute in _in_functions(module, "stream.cmd.execute"):
            submissions.append([_site(number, each, kernels) for number, each in enumerate(_commands(execute), count)])
            count += len(submissions[-1])
        sizes = [_constant(each.operands[0]) for each in _in_functions(module, "stream.resource.alloca")]
        return Schedule(submissions, None if None in sizes else sum(filter(None, sizes)))


def in_steps(text: str) -> str:
    """The schedule with each site submitted alone and waited for, between a trace of "" and one of its number."""
    with mlir.parsed(text, by_iree=True) as module:
        api, number = mlir.bindings(module), 0
        template = api.Module.parse(_STEP_END)

        def trace(key: str) -> None:
            api.Operation.create("hal.buffer_view.trace", attributes={"key": api.StringAttr.get(key)})

        for execute in _in_functions(module, "stream.cmd.execute"):
            commands = _commands(execute)
            if not commands:
                continue
            with api.InsertionPoint(execute):
                trace("")
                for kept in range(len(commands)):
                    step = execute.clone().operation
                    for position, command in enumerate(_commands(step)):
                        if position != kept:
                            command.erase()
                    export, forever, wait = (
                        each.clone() for each in mlir.children(mlir.children(template.operation)[0])[:-1]
                    )
                    export.operands[0] = step.result
                    wait.operands[0], wait.operands[1] = forever.result, export.result
                    trace(str(number + kept))
            mlir.replace_op(execute, [step.result])
            number += len(commands)
        return str(module.operation.get_asm(print_generic_op_form=True))  # a trace of nothing has no other form


def _in_functions(module: Any, name: str) -> list[Any]:
    """An initializer runs at the load, and so is no part of a call."""
    functions = (each for each in mlir.children(module.operation) if each.name == "util.func")
    return [each for function in functions for each in mlir.walk(function) if each.name == name]


def _commands(execute: Any) -> list[Any]:
    return [each for each in mlir.walk(execute) if each.name == _DISPATCH or each.name in _TRANSFERS]


def _site(number: int, command: Any, kernels: Mapping[str, _Kernel]) -> Site:
    line = _line_of(command)
    if command.name != _DISPATCH:
        is_copy = command.name == "stream.cmd.copy"
        length = _constant(command.operands[len(command.operands) - (1 if is_copy else 2)])
        name = _TRANSFERS[command.name] + (f"_{length}_bytes" if length else "")
        return Site(number, name, {line: 1}, length and length * (1 + is_copy), 0, is_dispatch=False)
    name = command.attributes["entry_points"][0].value[-1]
    if not (kernel := kernels.get(name)):
        return Site(number, name, {line: 1})
    # The compiler keeps one of several equal kernels, and that has only the lines of the first place that needed it.
    is_its_own = kernel.lines and line in (kernel.home, NO_LINE)
    return Site(number, name, kernel.lines if is_its_own else {line: 1}, kernel.bytes, kernel.operations)


def _line_of(operation: Any) -> Frame:
    frames = shown_frames(call_stack(operation, ()))
    return next((each for each in frames if not each.file.endswith(".mlir")), NO_LINE)


def _constant(value: Any) -> int | None:
    source = mlir.defining_op(value)
    return int(source.attributes["value"].value) if getattr(source, "name", "") == "arith.constant" else None


def _kernel(function: Any, dynamic_size: int) -> _Kernel:
    costs: Counter[Frame] = Counter()
    moved, operations, is_static = 0, 0, True
    for operation in mlir.children(function):
        tensors = [each.type for each in (*operation.operands, *operation.results) if _is_a_tensor(each.type)]
        is_static &= all(each.has_static_shape for each in tensors)
        if operation.name.endswith(("tensor.load", "tensor.store")):
            elements = 0 if _is_only_looked_up_in(operation) else math.prod(_sizes(tensors[0], dynamic_size))
            moved += elements * _bits(tensors[0]) // 8
        elif operation.name.startswith(("linalg.", "iree_linalg_ext.")) and operation.name != "linalg.fill":
            steps, own = _steps(operation, tensors, dynamic_size), _line_of(operation)
            scalars = list(_arithmetic(operation))
            operations += steps * len(scalars)
            costs[own] += steps
            for scalar in scalars:
                line = _line_of(scalar)
                is_dear = scalar.name.startswith(("math.", "arith.div", "arith.rem"))
                costs[own if line == NO_LINE else line] += steps * (_DEAR_OP if is_dear else 1)
    del costs[NO_LINE]
    lines = {line: cost / costs.total() for line, cost in costs.items() if cost}
    return _Kernel(_line_of(function), lines, *((moved, operations) if is_static else (None, None)))


def _is_a_tensor(mlir_type: Any) -> bool:
    return type(mlir_type).__name__ == "RankedTensorType"


def _sizes(tensor: Any, dynamic_size: int) -> list[int]:
    return [dynamic_size if tensor.is_dynamic_dim(axis) else size for axis, size in enumerate(tensor.shape)]


def _bits(tensor: Any) -> int:
    element = tensor.element_type
    return 2 * element.element_type.width if hasattr(element, "element_type") else getattr(element, "width", 64)


def _is_only_looked_up_in(load: Any) -> bool:
    """A gather loads its whole table in name, and reads only a few rows."""
    users = [use.owner.operation.name for result in load.results for use in result.uses]
    return bool(users) and set(users) <= {"tensor.extract", "iree_linalg_ext.gather"}


def _steps(operation: Any, tensors: Sequence[Any], dynamic_size: int) -> int:
    """How often the op's body runs: for linalg's ops, the product of the sizes of its loops."""
    from iree.compiler.dialects import linalg

    maps = linalg.get_indexing_maps(operation)
    if maps is None:
        return max((math.prod(_sizes(each, dynamic_size)) for each in tensors), default=1)
    sizes: dict[int, int] = {}
    for indexing, operand in zip(maps, operation.operands, strict=True):
        if _is_a_tensor(operand.type):
            axes = zip(indexing.value.results, _sizes(operand.type, dynamic_size), strict=True)
            sizes |= {axis.position: size for axis, size in axes if type(axis).__name__ == "AffineDimExpr"}
    return math.prod(sizes.values())


def _arithmetic(operation: Any) -> Iterator[Any]:
    return (each for each in mlir.walk(operation) if each.name.startswith(("arith.", "math.", "complex.")))
