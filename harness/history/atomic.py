"""Writes files: one that must appear whole or not at all, or a folder of them."""

import os
from collections.abc import Mapping
from pathlib import Path


def write_atomically(path: Path, data: bytes | str) -> None:
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
        if name.endswith(".sh"):
            (folder / name).chmod(0o755)
