"""Keeps the harness from replacing a file that it did not write, or that was edited since.

A module or an archive has no room for a mark, so the digest of each that is written is noted in the user's cache.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.atomic import replacing
from harness.core.errors import UsageError

if TYPE_CHECKING:
    from harness.backends.cache import Cache


class Written(StrEnum):
    """A file is replaced only by another of its kind."""

    MODULE = "module"
    BINARY = "binary"
    FIGURE = "figure"
    STATE = "state"
    EXTRACTED_ARCHIVE = "extracted archive"
    EDITED_ARCHIVE = "edited archive"


class NotOurs(UsageError):
    def __init__(self, path: Path, how_to_insist: str) -> None:
        super().__init__(
            f"{path} exists, and is not what the harness last wrote there; choose another name, or {how_to_insist}"
        )


def holds_nothing(path: Path) -> bool:
    """Whether writing there loses nothing: it is absent, empty, or a stream such as /dev/stdout."""
    return not path.is_file() or path.stat().st_size == 0


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _note_on(path: Path, kind: Written) -> "tuple[Cache, str]":
    """Where it is kept, and its key."""
    from harness.backends.cache import Cache, content_key  # imports NumPy
    from harness.core.machine import default_cache_folder

    return Cache(default_cache_folder()), content_key("written", str(kind), bytes(path.resolve()))


def is_replaceable(path: Path, kind: Written, new_digest: str) -> bool:
    cache, key = _note_on(path, kind)
    return holds_nothing(path) or _digest(path) in (new_digest, cache.get(key))


@contextlib.contextmanager
def replacing_own(path: Path, kind: Written, how_to_insist: str | None) -> Iterator[Path]:
    """As `replacing`. Raises NotOurs, unless `how_to_insist` is None because the user has insisted."""
    with replacing(path) as partial:
        yield partial
        digest = _digest(partial) if partial.is_file() else ""
        if how_to_insist and not is_replaceable(path, kind, digest):
            raise NotOurs(path, how_to_insist)
    cache, key = _note_on(path, kind)
    cache.put(key, digest)
