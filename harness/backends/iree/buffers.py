"""Moves arrays to and from an IREE device, as raw bytes so that every dtype takes one path."""

import functools
from typing import Any

import iree.runtime as rt
import numpy as np

from harness.core import dtypes
from harness.core.packing import packed, packed_size, unpacked

_LARGEST_KEPT_STAGING = 2**28
_WIDTH_MASK = 0xFF  # an element type is a family of numbers, with the width in its low byte
_FAMILIES = {"b": "BOOL_8", "i": "SINT_8", "u": "UINT_8", "f": "FLOAT_32", "c": "COMPLEX_64"}
_OWN_FAMILIES = {
    "bf16": "BFLOAT_16",
    "f8e4m3fn": "FLOAT_8_E4M3_FN",
    "f8e4m3fnuz": "FLOAT_8_E4M3_FNUZ",
    "f8e5m2": "FLOAT_8_E5M2",
    "f8e5m2fnuz": "FLOAT_8_E5M2_FNUZ",
    "f8e8m0fnu": "FLOAT_8_E8M0_FNU",
}


def _element_type(family: str, dtype: np.dtype) -> int:
    return int(getattr(rt.HalElementType, family)) & ~_WIDTH_MASK | dtypes.bits(dtype)


def _family(dtype: np.dtype) -> str:
    """Empty if the runtime has none. Its compiler refuses such a type too."""
    common = "" if dtypes.is_tiny_float(dtype) else _FAMILIES[dtypes.kind(dtype)]
    family = _OWN_FAMILIES.get(dtypes.short_name(dtype), common)
    return family if hasattr(rt.HalElementType, family) else ""


_ELEMENT_TYPES = {dtype: _element_type(_family(dtype), dtype) for dtype in dtypes.ALL if _family(dtype)}
_SIGNLESS = {_element_type("INT_8", dtype): dtype for dtype in dtypes.ALL if dtypes.kind(dtype) == "i"}
_DTYPES = {element: dtype for dtype, element in _ELEMENT_TYPES.items()} | _SIGNLESS


def element_type(dtype: np.dtype) -> int:
    if dtype not in _ELEMENT_TYPES:
        raise TypeError(f"IREE's runtime has no element type for {dtypes.mlir_name(dtype)}")
    return _ELEMENT_TYPES[dtype]


def to_device(device: Any, array: np.ndarray) -> Any:
    element, data = element_type(array.dtype), packed(array)
    buffer = device.allocator.allocate_buffer_copy(rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, device, data)
    return rt.HalBufferView(buffer, array.shape, element)


def to_host(device: Any, view: Any) -> np.ndarray:
    if view.element_type not in _DTYPES:
        raise TypeError(f"a result has the unknown element type {view.element_type:#x}")
    dtype = _DTYPES[view.element_type]
    size = packed_size(dtype, view.shape)
    if not size:
        return np.empty(view.shape, dtype)
    return unpacked(staging_for(device).read(view.get_buffer(), size), dtype, view.shape)


def copy_on_device(device: Any, view: Any, is_cpu: bool) -> Any:
    """A CPU copies in this thread, since waking the device's own costs more than most copies."""
    source, memory, usage = view.get_buffer(), rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
    if not view.byte_length:
        return view
    if is_cpu:
        data = source.map().asarray([view.byte_length], np.dtype(np.uint8))
        copy = device.allocator.allocate_buffer_copy(memory, usage, device, data)
    else:
        copy_buffer(device, source, copy := device.allocator.allocate_buffer(memory, usage, source.byte_length()))
    return rt.HalBufferView(copy, view.shape, view.element_type)


def copy_buffer(device: Any, source: Any, target: Any) -> None:
    """Returns when the device is done."""
    semaphore = device.create_semaphore(0)
    copied = rt.HalFence.create_at(semaphore, 1)
    device.queue_copy(source, target, rt.HalFence.create_at(semaphore, 0), copied)
    copied.wait()


class Staging:
    """Host memory that a device copies into: its own may not be mappable, and the runtime's to_host fails on Vulkan."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.buffer: Any = None

    def read(self, source: Any, size: int) -> np.ndarray:
        """The first bytes of a device's buffer."""
        length = source.byte_length()
        if length < size:
            raise ValueError(f"a result needs {size} bytes, and its buffer has {length}")
        staging = self.buffer
        if staging is None or staging.byte_length() < length:
            staging = self._allocate(length)
            if length <= _LARGEST_KEPT_STAGING:
                self.buffer = staging
        copy_buffer(self._device, source, staging)
        return staging.map().asarray([size], np.dtype(np.uint8)).copy()

    def _allocate(self, length: int) -> Any:
        """Unless it is asked for cached memory, CUDA's allocator gives write-combined, which is slow to read."""
        memory = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
        usage = rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED
        try:
            return self._device.allocator.allocate_buffer(memory | int(rt.MemoryType.HOST_CACHED), usage, length)
        except (RuntimeError, ValueError):
            return self._device.allocator.allocate_buffer(memory, usage, length)


@functools.cache
def staging_for(device: Any) -> Staging:
    return Staging(device)
