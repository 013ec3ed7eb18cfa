"""Reads a user's file, and refuses one that is too large before it is all in memory."""

from pathlib import Path

from harness.core.errors import UsageError


def read_limited(path: Path, most_bytes: int, fix: str) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > most_bytes:
        raise UsageError(f"{path} is over the limit of {most_bytes // 2**20} MiB; {fix}")
    return data
