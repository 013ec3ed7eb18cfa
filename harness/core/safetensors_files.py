"""Maps and writes safetensors files. The library copies each array, and a host with only the runtime lacks it."""

import json
import math
import mmap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.packing import packed

_NAMES = {
    **{name: name.lower() for name in ("BOOL", "F16", "BF16", "F32", "F64", "C64")},
    **{f"{sign}{bits}": f"{sign.lower()}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)},
    "F8_E4M3": "f8e4m3fn",
    "F8_E4M3FNUZ": "f8e4m3fnuz",
    "F8_E5M2": "f8e5m2",
    "F8_E5M2FNUZ": "f8e5m2fnuz",
    "F8_E8M0": "f8e8m0fnu",
}
_BY_SHORT_NAME = {dtypes.short_name(dtype): dtype for dtype in dtypes.ALL}
_LENGTH_BYTES = 8


def described_by(name: str, entry: Mapping[str, Any]) -> tuple[np.dtype, list[int]]:
    """The dtype and the shape in one entry of a header."""
    if entry["dtype"] not in _NAMES:
        raise UsageError(f"{name!r} has the packed dtype {entry['dtype']}, which cannot be read; convert it")
    return _BY_SHORT_NAME[_NAMES[entry["dtype"]]], entry["shape"]


def safetensors_name(dtype: np.dtype) -> str | None:
    return next((name for name, ours in _NAMES.items() if ours == dtypes.short_name(dtype)), None)


def as_safetensors(arrays: Mapping[str, np.ndarray]) -> tuple[bytes, dict[str, int]]:
    """A file's bytes, and where each array starts in it. A type that the format lacks is stored as IREE's bytes."""
    data, header, end = {name: packed(each) for name, each in arrays.items()}, dict[str, Any](), 0
    for name, array in arrays.items():
        dtype, start, end = safetensors_name(array.dtype), end, end + data[name].size
        header[name] = {
            "dtype": dtype or "U8",
            "shape": (array if dtype else data[name]).shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header, ensure_ascii=False).encode()  # IREE does not undo escapes
    text += b" " * (-(_LENGTH_BYTES + len(text)) % 64)
    first = len(text).to_bytes(_LENGTH_BYTES, "little") + text
    starts = {name: len(first) + entry["data_offsets"][0] for name, entry in header.items()}
    return b"".join([first, *(each.data for each in data.values())]), starts


def map_safetensors(path: Path) -> dict[str, np.ndarray]:
    """Read-only views, in the file's order: no value is read until it is used."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as checked:
            names = checked.offset_keys()
    except safetensors.SafetensorError as error:
        raise UsageError(f"not a whole .safetensors file ({error!s:.200}); it may be truncated or damaged") from None
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    header, arrays = json.loads(data[_LENGTH_BYTES:start]), {}
    for name in names:
        dtype, shape = described_by(name, header[name])
        offset = start + header[name]["data_offsets"][0]
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
    return arrays


def written_plainly(path: Path, names: Iterable[str]) -> list[str]:
    """Those that the header spells with no escape. IREE does not undo one, and so would not find the others."""
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little"))
    return [name for name in names if b"\\" not in header or f'"{name}"'.encode() in header]
