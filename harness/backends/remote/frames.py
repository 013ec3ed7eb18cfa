"""What the host and the agent say to each other over a runner's pipe."""

import struct
import zlib
from collections.abc import Callable
from enum import IntEnum

LARGEST = 2**18  # bytes in a frame, so that a sign of life never waits long behind one
_HEADER = struct.Struct("<BII")


class Frame(IntEnum):
    BEAT = 1  # the agent sends one every second, with the worker's resident bytes, and the host echoes it
    DATA = 2  # part of a request to the worker, or of its reply
    ANSWER = 3  # from the agent, in JSON: to its own start, to FIND and to KEEP
    ENDED = 4  # from the agent, once for each START: how the worker ended, and what it printed
    START = 5
    STOP = 6
    SIGNAL = 7
    FIND = 8  # the name and the size of a file. The answer is its path, or that there is now room for it
    PART = 9  # of that file
    KEEP = 10  # ends that file
    FEED = 11  # the name of a kept file, which stands for its bytes in a request


class Garbled(Exception):
    """Something else has written to the pipe."""


def framed(kind: Frame, payload: bytes | memoryview = b"") -> bytes:
    return _HEADER.pack(kind, len(payload), zlib.crc32(payload)) + payload


def next_frame(read: Callable[[int], bytes]) -> tuple[Frame, bytes]:
    """`read` gives up to so many bytes. Raises EOFError or Garbled."""
    kind, length, checksum = _HEADER.unpack(_exactly(_HEADER.size, read))
    if not min(Frame) <= kind <= max(Frame) or length > LARGEST:
        raise Garbled
    payload = _exactly(length, read)
    if zlib.crc32(payload) != checksum:
        raise Garbled
    return Frame(kind), payload


def _exactly(count: int, read: Callable[[int], bytes]) -> bytes:
    parts = []
    while count:
        parts.append(read(count))
        if not parts[-1]:
            raise EOFError
        count -= len(parts[-1])
    return b"".join(parts)
