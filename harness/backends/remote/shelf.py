"""The files that a device has been sent, named by their hash, so that each travels once."""

import contextlib
import errno
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from harness.core.machine import default_cache_folder

_MOST_BYTES = 8 * 2**30
_IN_USE_SECONDS = 60  # another connection may be about to open a file that it has just found
_BLOCK = 2**20


class Shelf:
    """Each method raises OSError if the disk refuses. A name is a SHA-256, and perhaps a suffix."""

    def __init__(self, show_life: Callable[[], None]) -> None:
        self.folder = default_cache_folder() / "received"
        self._show_life = show_life
        self._checked: set[str] = set()
        self._wanted: set[str] = set()  # by the present worker
        self._name = ""
        self._partial: BinaryIO | None = None

    def find(self, name: str, size: int) -> Path | None:
        """If it is not there, room is made for it, and `add` and `keep` are to follow."""
        self._wanted.add(name)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._is_whole(name):
            (self.folder / name).touch()
            return self.folder / name
        self._make_room(size)
        self._name, self._partial = name, (self.folder / f".{os.urandom(8).hex()}").open("wb")
        return None

    def add(self, part: bytes) -> None:
        assert self._partial
        self._partial.write(part)

    def keep(self) -> Path:
        assert self._partial
        self._partial.close()
        Path(self._partial.name).replace(self.folder / self._name)
        self._checked.discard(self._name)
        if not self._is_whole(self._name):
            raise OSError(errno.EIO, "what arrived is not what was announced; the file may have changed meanwhile")
        return self.folder / self._name

    def release(self) -> None:
        """The worker has ended, and a file that was on its way is not coming."""
        self._wanted.clear()
        if self._partial:
            with contextlib.suppress(OSError):
                self._partial.close()
            Path(self._partial.name).unlink(missing_ok=True)
            self._partial = None

    def _is_whole(self, name: str) -> bool:
        """A power cut can leave a file short, and wrong weights would look like a wrong compiler."""
        path = self.folder / name
        if path.is_file() and name not in self._checked:
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(_BLOCK):
                    digest.update(block)
                    self._show_life()
            if digest.hexdigest() == path.stem:
                self._checked.add(name)
            else:
                path.unlink(missing_ok=True)
        return path.is_file()

    def _make_room(self, size: int) -> None:
        """The files that were used longest ago go first."""
        files = []
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.append((path.stat().st_mtime, path.stat().st_size, path))
        held = sum(length for _, length, _ in files)
        for used, length, path in sorted(files):
            is_tight = held + size > _MOST_BYTES or shutil.disk_usage(self.folder).free < size
            is_idle = path.name in self._checked or time.time() - used > _IN_USE_SECONDS
            if is_tight and is_idle and path.name not in self._wanted:
                path.unlink(missing_ok=True)
                held -= length
        if shutil.disk_usage(self.folder).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
