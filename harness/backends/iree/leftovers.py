"""Keeps one program's results out of the memory that the next one gets.

A case runs on one target after another, with the same inputs. If a kernel fails to write its result, the allocator
may hand it the very buffer in which the last target left the right one, and it would pass.
"""

import contextlib
from typing import Any

import iree.runtime as rt
import numpy as np

from harness.backends.iree.buffers import copy_buffer, to_device

_MOST_KEPT_BYTES = 2**28


class Leftovers:
    """The results of one instance. They may share memory with its state, so they are held until it is replaced."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._views: list[Any] = []
        self._bytes = 0

    def keep(self, results: Any) -> None:
        for position in range(len(results)):
            view = results.get_as_object(position, rt.HalBufferView)
            is_constant = view.get_buffer().allowed_usage() & int(rt.BufferUsage.SHARING_IMMUTABLE)  # as weights are
            if not is_constant and 0 < view.byte_length <= _MOST_KEPT_BYTES - self._bytes:
                self._views.append(view)
                self._bytes += view.byte_length

    def wipe(self) -> None:
        """With zeros, as a fresh process would find them."""
        while self._views:
            buffer = self._views.pop().get_buffer()
            zeros = to_device(self._device, np.zeros(buffer.byte_length(), np.uint8))
            with contextlib.suppress(RuntimeError, ValueError):  # a constant cannot be written, and is not reused
                copy_buffer(self._device, zeros.get_buffer(), buffer)
