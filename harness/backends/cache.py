"""A content-addressed store on disk: private, safe under concurrent workers, bounded, and damage is a miss."""

import contextlib
import functools
import hashlib
import io
import os
import tempfile
from pathlib import Path
from typing import Any

from harness.backends.process import wire
from harness.core.atomic import replacing
from harness.core.errors import UsageError

CACHE_FORMAT = 1
MAX_CACHE_BYTES = 2 * 2**30
_DIGEST_BYTES = 32
_OURS = ("entries-v", "releases", "emulated", "received")  # the folders that we keep in the cache
_OTHERS = 0o077  # what a mode allows to anyone but the owner


def content_key(*parts: Any) -> str:
    """A digest of anything that can go on the wire."""
    digest = hashlib.sha256()
    for piece in wire.encode(parts):
        digest.update(piece)
    return digest.hexdigest()


def _make_private(entries: Path) -> None:
    """The folder above is closed too, unless the user keeps other things in it, as in a project or in /tmp."""
    entries.parent.mkdir(0o700, parents=True, exist_ok=True)
    entries.mkdir(0o700, exist_ok=True)
    if entries.stat().st_mode & _OTHERS or entries.stat().st_uid != os.geteuid():
        entries.chmod(0o700)  # which fails for another user's
        for entry in entries.iterdir():
            with contextlib.suppress(OSError):
                if not entry.is_symlink():
                    entry.chmod(0o600)
    is_all_ours = all(name.startswith(_OURS) for name in os.listdir(entries.parent))  # noqa: PTH208
    if is_all_ours and entries.parent.stat().st_mode & _OTHERS:
        with contextlib.suppress(OSError):
            entries.parent.chmod(0o700)


class Cache:
    """With no folder, or one that cannot be made private, it stores nothing."""

    def __init__(self, folder: Path | None, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._wanted = folder / f"entries-v{CACHE_FORMAT}" if folder else None
        self._max_bytes = max_bytes
        self._written = 0

    @functools.cached_property
    def _folder(self) -> Path | None:
        try:
            if self._wanted:
                _make_private(self._wanted)
        except OSError:
            return None
        return self._wanted

    def check_writable(self) -> None:
        try:
            if self._wanted:
                _make_private(self._wanted)
                tempfile.TemporaryFile(dir=self._wanted).close()
        except OSError as error:
            raise UsageError(
                f"cannot write to the compile cache {self._wanted}: {error.strerror}. "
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
        with contextlib.suppress(OSError):
            if not self._folder.is_dir():  # the user has emptied the cache
                _make_private(self._folder)
            with replacing(self._folder / key, private=True) as partial, partial.open("wb") as file:
                file.writelines([digest.digest(), *parts])
        self._written += size
        if self._written > self._max_bytes // 8:
            self.trim()

    def trim(self) -> None:
        if not self._written or self._folder is None:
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
