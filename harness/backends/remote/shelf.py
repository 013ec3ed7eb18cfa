"""The files that a device has been sent, named by their hash, so that each travels once."""

import contextlib
import errno
import fcntl
import hashlib
import mmap
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal

from harness.core.machine import default_cache_folder

_MOST_BYTES = 8 * 2**30
_BLOCK = 2**20


class Shelf:
    """Each method raises OSError if the disk refuses. A name is a SHA-256, and perhaps a suffix.

    Several connections share the folder. Each holds a lock on the files that its worker has yet to open.
    """

    def __init__(self, show_life: Callable[[], None]) -> None:
        self.folder = default_cache_folder() / "received"
        self._show_life = show_life
        self._checked: set[str] = set()
        self._held: dict[str, BinaryIO] = {}
        self._arriving: tuple[str, BinaryIO] | None = None

    def find(self, name: str, size: int) -> Path | None:
        """If it is not there, room is made for it, and `add` and `keep` are to follow."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._hold(name, size):
            (self.folder / name).touch()
            return self.folder / name
        self._make_room(size)
        self._arriving = name, _locked(self.folder / f".{os.urandom(8).hex()}", "w+b")
        return None

    def add(self, part: bytes) -> None:
        assert self._arriving
        self._arriving[1].write(part)

    def keep(self) -> Path:
        assert self._arriving
        name, file = self._arriving
        file.flush()
        Path(file.name).replace(self.folder / name)
        if not self._hold(name, file.tell()):
            raise OSError(errno.EIO, "what arrived is not what was announced; the file may have changed meanwhile")
        file.close()
        self._arriving = None
        return self.folder / name

    def contents(self, name: str) -> memoryview:
        return memoryview(mmap.mmap(self._held[name].fileno(), 0, access=mmap.ACCESS_READ))

    def release(self) -> None:
        """The worker has answered or ended, so a file that was on its way is not coming."""
        while self._held:
            self._held.popitem()[1].close()
        if self._arriving:
            (_, file), self._arriving = self._arriving, None
            with contextlib.suppress(OSError):
                file.close()
            Path(file.name).unlink(missing_ok=True)

    def _hold(self, name: str, size: int) -> bool:
        """Whether it is there and whole. A power cut can spoil it, and wrong weights look like a wrong compiler."""
        path = self.folder / name
        if name in self._held:
            return True
        with contextlib.suppress(FileNotFoundError):
            self._held[name] = file = _locked(path, "rb")
            if path.stat().st_size == size and (name in self._checked or self._digest(file) == path.stem):
                self._checked.add(name)
                return True
            path.unlink()
        self._checked.discard(name)
        if name in self._held:
            self._held.pop(name).close()
        return False

    def _digest(self, file: BinaryIO) -> str:
        digest = hashlib.sha256()
        while block := file.read(_BLOCK):
            digest.update(block)
            self._show_life()
        return digest.hexdigest()

    def _make_room(self, size: int) -> None:
        """The files that were used longest ago go first."""
        files = []
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.append((path.stat().st_mtime, path.stat().st_size, path))
        total = sum(length for _, length, _ in files)
        could_fit = shutil.disk_usage(self.folder).free + total >= size
        for _, length, path in sorted(files) if could_fit else ():
            if total + size > _MOST_BYTES or shutil.disk_usage(self.folder).free < size:
                with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                    total -= length
        if shutil.disk_usage(self.folder).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _locked(path: Path, mode: Literal["rb", "w+b"]) -> BinaryIO:
    file = path.open(mode)
    fcntl.flock(file, fcntl.LOCK_SH)
    return file
