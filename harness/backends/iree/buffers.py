"""Moves arrays to and from an IREE device, as raw bytes so that every dtype takes one path."""

from typing import Any

import iree.runtime as rt
import numpy as np

from harness.core import dtypes

_KINDS = {"b": "BOOL", "i": "SINT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX", "V": "BFLOAT"}


def _element_type(dtype: np.dtype) -> Any:
    return getattr(rt.HalElementType, f"{_KINDS[dtype.kind]}_{dtype.itemsize * 8}")


def _dtype(element_type: int) -> np.dtype:
    kind, bits = rt.HalElementType(element_type).name.rsplit("_", 1)
    names = {"BOOL": "i1", "INT": f"i{bits}", "SINT": f"i{bits}", "UINT": f"ui{bits}", "FLOAT": f"f{bits}"}
    names |= {"BFLOAT": "bf16", "COMPLEX": "complex<f32>" if bits == "64" else "complex<f64>"}
    return dtypes.from_mlir_name(names.get(kind, f"{kind}_{bits}"))


def to_device(device: Any, array: np.ndarray) -> Any:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    buffer = device.allocator.allocate_buffer_copy(rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, device, data)
    return rt.HalBufferView(buffer, array.shape, _element_type(array.dtype))


def to_host(device: Any, view: Any) -> np.ndarray:
    dtype = _dtype(int(view.element_type))
    if not view.byte_length:
        return np.empty(view.shape, dtype)
    # Through a staging buffer: the runtime's own to_host() fails on Vulkan, and device memory may not be mappable.
    source = view.get_buffer()
    staging = device.allocator.allocate_buffer(
        rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
        rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
        source.byte_length(),
    )
    semaphore = device.create_semaphore(0)
    copied = rt.HalFence.create_at(semaphore, 1)
    device.queue_copy(source, staging, rt.HalFence.create_at(semaphore, 0), copied)
    copied.wait()
    data = staging.map().asarray([view.byte_length], np.dtype(np.uint8)).copy()
    return data.view(dtype).reshape(view.shape)
