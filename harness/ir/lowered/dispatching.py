"""IREE's own ops, which cut a program into dispatches and give them buffers. A buffer is an array of bytes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir

from harness.ir import mlir
from harness.ir.lowered.computing import constant, in_result_rank, part_of
from harness.ir.lowered.machine import (
    Machine,
    Undecided,
    dtype_of,
    groups,
    member,
    members,
    runs,
    shape_of,
    unwritten,
    within,
)


@runs("tensor.cast", "memref.cast", "memref.assume_alignment", "flow.tensor.tie_shape", "flow.tensor.clone")
@runs("hal.tensor.import", "hal.tensor.export", "iree_tensor_ext.dispatch.workload.ordinal", "flow.dispatch.tie_shape")
@runs("iree_tensor_ext.compute_barrier.start", "iree_tensor_ext.compute_barrier.end", "stream.resource.retain")
def _first(_: Machine, operation: Any, value: Any, *others: Any) -> Any:
    return value


@runs("util.optimization_barrier", "util.assume.int", "stream.timepoint.await")
def _each(_: Machine, operation: Any, *values: Any) -> Any:
    return list(values[: len(operation.results)])


@runs("hal.element_type", "hal.encoding_type", "hal.buffer_view.assert", "stream.resource.dealloca")
@runs("stream.timepoint.immediate", "stream.timepoint.join", "memref.dealloc")
def _nothing(_: Machine, operation: Any, *operands: Any) -> Any:
    return [None] * len(operation.results)


@runs("hal.buffer_view.dim")
def _argument_size(_: Machine, operation: Any, array: Any) -> Any:
    return np.array(array.shape[operation.attributes["index"].value])


@runs("func.call", "util.call")
def _call(machine: Machine, operation: Any, *arguments: Any) -> Any:
    return machine.run(machine.symbol(operation.attributes["callee"]).regions[0], arguments)


@runs("util.global.load")
def _global(machine: Machine, operation: Any) -> Any:
    name = operation.attributes["global"]
    if name.value in machine.globals:
        return machine.globals[name.value]
    return constant(machine.symbol(name).attributes["initial_value"])


@runs("util.global.store")
def _set_global(machine: Machine, operation: Any, value: Any) -> None:
    machine.globals[operation.attributes["global"].value] = value


@runs("flow.tensor.reshape", "flow.tensor.bitcast")
def _reshaped(_: Machine, operation: Any, *operands: Any) -> Any:
    (array,), _sizes, sizes = groups(operation, operands)
    declared = operation.result.type
    return array.flatten().view(dtype_of(declared)).reshape(shape_of(declared, sizes))


@runs("flow.tensor.load")
def _on_the_host(_: Machine, operation: Any, array: Any, *rest: Any) -> Any:
    return within(array, rest[len(rest) - array.ndim :], [1] * array.ndim).reshape(())


@runs("flow.tensor.slice")
def _sliced(_: Machine, operation: Any, *operands: Any) -> Any:
    (array,), _sizes, starts, lengths, _result_sizes = groups(operation, operands)
    return within(array, starts, list(map(int, lengths)))


@runs("flow.tensor.update")
def _updated(_: Machine, operation: Any, *operands: Any) -> Any:
    (whole,), _sizes, starts, (part,), _part_sizes = groups(operation, operands)
    within(updated := whole.copy(), starts, part.shape)[...] = part
    return updated


@runs("flow.dispatch.region")
def _region(machine: Machine, operation: Any, *_: Any) -> Any:
    return machine.run(operation.regions[0])


@runs("flow.dispatch.workgroups", "flow.dispatch")
def _dispatch_of_tensors(machine: Machine, operation: Any, *operands: Any) -> Any:
    """A result is either written over a copy of an argument, or given to the body after the arguments."""
    _, arguments, _, result_sizes = groups(operation, operands)
    given, results, sizes = [np.array(each) for each in arguments], [], iter(result_sizes)
    ties = mlir.attributes(operation).get("tied_operands")
    for position, result in enumerate(operation.results):
        fresh = unwritten(shape_of(result.type, sizes), dtype_of(result.type))
        tied = ties[position].value if ties else -1
        results.append(given[tied] if tied >= 0 else fresh)
        given += [fresh] * (tied < 0)
    machine.run(operation.regions[0] if len(operation.regions) else _kernel(machine, operation), given)
    return results


def _kernel(machine: Machine, dispatch: Any) -> Any:
    export = machine.symbol(dispatch.attributes["entry_points"][0])
    module = next(each for each in members(export.parent) if each.name == "builtin.module")
    return member(module, export.attributes["sym_name"].value).regions[0]


@runs("iree_tensor_ext.dispatch.tensor.load")
def _tensor_load(_: Machine, operation: Any, *operands: Any) -> Any:
    (array,), _sizes, *dynamic = groups(operation, operands)
    return in_result_rank(operation, part_of(operation, array, [each for group in dynamic for each in group]).copy())


@runs("iree_tensor_ext.dispatch.tensor.store")
def _tensor_store(_: Machine, operation: Any, *operands: Any) -> None:
    (value,), (array,), _sizes, *dynamic = groups(operation, operands)
    place = part_of(operation, array, [each for group in dynamic for each in group])
    place[...] = value.reshape(place.shape)


@runs("iree_codegen.load_from_buffer")
def _buffer_load(_: Machine, operation: Any, array: Any) -> Any:
    return array.copy()


@runs("iree_codegen.store_to_buffer", "memref.copy")
def _buffer_store(_: Machine, operation: Any, value: Any, array: Any) -> None:
    array[...] = value


def _as_array(data: np.ndarray, declared: Any, sizes: Sequence[Any]) -> np.ndarray:
    shape, dtype = shape_of(declared, sizes), dtype_of(declared)
    return within(data, [0], [math.prod(shape) * dtype.itemsize]).view(dtype).reshape(shape)


@runs("stream.tensor.import")
def _bytes_of(_: Machine, operation: Any, array: Any, *sizes: Any) -> Any:
    return array.flatten().view(np.uint8)


@runs("stream.tensor.export")
def _array_of(_: Machine, operation: Any, data: Any, *sizes: Any) -> Any:
    return _as_array(data, operation.attributes["source_encoding"].value, sizes)


@runs("stream.resource.alloca", "stream.resource.alloc")
def _allocated(_: Machine, operation: Any, size: Any, *timepoints: Any) -> Any:
    return [unwritten([int(size)]), None][: len(operation.results)]


@runs("stream.resource.subview")
def _some_bytes(_: Machine, operation: Any, data: Any, size: Any, start: Any, length: Any) -> Any:
    return within(data, [start], [int(length)])


@runs("stream.cmd.execute", "stream.cmd.concurrent", "stream.cmd.serial")
def _commands(machine: Machine, operation: Any, *operands: Any) -> Any:
    machine.run(operation.regions[0], operands[: len(operation.regions[0].blocks[0].arguments)])
    return [None] * len(operation.results)


@runs("stream.cmd.copy")
def _copy(_: Machine, operation: Any, *operands: Any) -> None:
    source, _size, start, target, _target_size, target_start, length = operands
    within(target, [target_start], [int(length)])[...] = within(source, [start], [int(length)])


@runs("stream.cmd.fill")
def _fill(_: Machine, operation: Any, data: Any, size: Any, start: Any, length: Any, value: Any) -> None:
    within(data, [start], [int(length)]).view(value.dtype)[...] = value


@runs("stream.cmd.dispatch")
def _dispatch_of_buffers(machine: Machine, operation: Any, *operands: Any) -> None:
    _, machine.constants, resources, _, starts, lengths = groups(operation, operands)
    machine.bindings = [within(data, [at], [int(n)]) for data, at, n in zip(resources, starts, lengths, strict=True)]
    machine.spans, kernel = [], _kernel(machine, operation)
    bindings, constants = iter(machine.bindings), iter(machine.constants)
    arguments = [
        next(bindings if str(each.type) == "!stream.binding" else constants) for each in kernel.blocks[0].arguments
    ]
    machine.run(kernel, arguments)


@runs("hal.interface.constant.load")
def _push_constant(machine: Machine, operation: Any) -> Any:
    return machine.constants[operation.attributes["ordinal"].value]


@runs("hal.interface.binding.subspan")
def _binding(machine: Machine, operation: Any, *operands: Any) -> Any:
    starts, sizes = groups(operation, operands)
    data = machine.bindings[operation.attributes["binding"].value]
    return _span(machine, operation, data, starts[0] if starts else 0, *sizes)


@runs("stream.binding.subspan")
def _span(machine: Machine, operation: Any, data: Any, start: Any, *sizes: Any) -> Any:
    declared = operation.result.type
    if isinstance(declared, ir.MemRefType):
        return _as_array(data[int(start) :], declared, sizes)
    # The bindings have no class for the type !iree_tensor_ext.dispatch.tensor<ACCESS:TENSOR>.
    access, _, tensor = str(declared).partition("<")[2].removesuffix(">").partition(":")
    array, is_written = _as_array(data[int(start) :], ir.Type.parse(tensor), sizes), access != "readonly"
    if any(np.shares_memory(array, other) and (is_written or writes) for other, writes in machine.spans):
        raise Undecided("a dispatch writes to memory that it also has under another name")
    machine.spans.append((array, is_written))
    return array
