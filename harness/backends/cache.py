"""A content-addressed store on disk: safe under concurrent workers, bounded, and damage is a miss."""

import contextlib
import hashlib
import io
import os
import tempfile
from pathlib import Path
from typing import Any

from harness.backends.process import wire
from harness.core.errors import UsageError

CACHE_FORMAT = 1
MAX_CACHE_BYTES = 2 * 2**30
_DIGEST_BYTES = 32


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harness"


def content_key(*parts: Any) -> str:
    """A digest of anything that can go on the wire."""
    digest = hashlib.sha256()
    for piece in wire.encode(parts):
        digest.update(piece)
    return digest.hexdigest()


class Cache:
    """With no folder, it stores nothing."""

    def __init__(self, folder: Path | None, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._folder = folder / f"entries-v{CACHE_FORMAT}" if folder else None
        self._max_bytes = max_bytes
        self._written = 0

    def check_writable(self) -> None:
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to the compile cache {self._folder}: {error.strerror}. "
                "Choose another with --compile-cache, or pass --no-compile-cache"
            ) from None

    def get(self, key: str) -> Any:
        if self._folder is None:
            return None
        try:
            data = (self._folder / key).read_bytes()
        except OSError:
            return None
        digest = hashlib.sha256(key.encode())
        digest.update(memoryview(data)[_DIGEST_BYTES:])
        if digest.digest() != data[:_DIGEST_BYTES]:
            return None
        with contextlib.suppress(OSError):
            (self._folder / key).touch()  # the least recently used go first
        stream = io.BytesIO(data)
        stream.seek(_DIGEST_BYTES)
        return wire.decode(stream.readinto)

    def put(self, key: str, value: Any) -> None:
        """Best effort: a full or read-only disk only costs time."""
        if self._folder is None:
            return
        parts = wire.encode(value)
        size = sum(len(part) for part in parts)
        if size > self._max_bytes // 8:
            return
        digest = hashlib.sha256(key.encode())
        for part in parts:
            digest.update(part)
        partial = self._folder / f"{key}.{os.urandom(6).hex()}"
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.writelines([digest.digest(), *parts])
                partial.replace(self._folder / key)
            finally:
                partial.unlink(missing_ok=True)
        self._written += size
        if self._written > self._max_bytes // 8:
            self.trim()

    def trim(self) -> None:
        if self._folder is None or not self._written:
            return
        self._written = 0
        entries = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError):  # another worker may be trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._max_bytes:
                with contextlib.suppress(OSError):
                    path.unlink()
