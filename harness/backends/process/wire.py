"""Messages between processes: JSON, with arrays and bytes beside it as raw data."""

import gc
import json
import mmap
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.errors import Unsupported

_LENGTH = struct.Struct("<Q")
_BLOB = "$blob"
_LEAST_MAPPED = 2**22

Blob = bytes | bytearray  # what is sent as either arrives as a bytearray


def taken_text(blob: Blob) -> str:
    """The text in it. Its own memory is given back, although the request still refers to it."""
    text = blob.decode()
    if isinstance(blob, bytearray):
        blob.clear()
    return text


def encode(message: Any) -> list[memoryview]:
    blobs: list[memoryview] = []

    def set_aside(value: Any) -> dict[str, Any]:
        if isinstance(value, bytes | bytearray):
            blobs.append(memoryview(value))
            return {_BLOB: len(value)}
        array = np.asarray(value)
        entry = {_BLOB: array.nbytes, "dtype": dtypes.mlir_name(array.dtype), "shape": array.shape}
        blobs.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return entry

    header = json.dumps(message, default=set_aside).encode()
    return [memoryview(_LENGTH.pack(len(header)) + header), *blobs]


def decode(fill: Callable[[memoryview], object]) -> Any:
    """The next message, from a function that fills the whole of a buffer with what comes next."""

    def read(data: Any) -> Any:
        fill(memoryview(data))
        return data

    def restore(entry: dict[str, Any]) -> Any:
        if _BLOB not in entry:
            return entry
        if "dtype" not in entry:
            return read(bytearray(entry[_BLOB]))
        # XLA uses an array without copying it only if it is aligned, as whole pages are.
        data = (
            mmap.mmap(-1, entry[_BLOB], mmap.MAP_PRIVATE) if entry[_BLOB] >= _LEAST_MAPPED else bytearray(entry[_BLOB])
        )
        return np.frombuffer(read(data), dtypes.from_mlir_name(entry["dtype"])).reshape(entry["shape"])

    (length,) = _LENGTH.unpack(read(bytearray(_LENGTH.size)))
    return json.loads(read(bytearray(length)), object_hook=restore)


def receive(read_into: Callable[[memoryview], int]) -> Any:
    """The next message, from a function that reads what has come so far. Raises EOFError at the end."""

    def fill(rest: memoryview) -> None:
        while rest:
            received = read_into(rest)
            if not received:
                raise EOFError
            rest = rest[received:]

    return decode(fill)


def serve(service: object) -> None:
    """A worker's main loop, which calls the service's methods as the parent asks.

    The first two arguments of the process are the descriptors to read and to write. They may be pipes or a socket.
    """
    with (
        open(int(sys.argv[1]), "rb", closefd=False) as requests,
        open(int(sys.argv[2]), "wb", closefd=False) as replies,
    ):
        reply: Any = {"value": None}  # the first reply says that the imports are done
        while True:
            replies.writelines(encode(reply))
            replies.flush()
            gc.collect(0)  # JAX lets go of a request's arrays only then, and the next request may be as large
            try:
                reply = _answer(service, receive(requests.readinto))
            except EOFError:
                return


def _answer(service: object, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(service, request["method"])(*request["arguments"], **request["keywords"])}
    except Unsupported as error:
        return {"unsupported": str(error)}
    except Exception as error:
        return {"error": str(error) or repr(error), "log": traceback.format_exc()}
