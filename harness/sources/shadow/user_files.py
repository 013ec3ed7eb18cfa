"""The files that shadowed tests came from. Their programs are known only by running them, so --resume goes by these."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))


def _digest(file: str) -> str:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:32]
    except OSError:
        return ""


def are_unchanged(digests: Mapping[str, str]) -> bool:
    return all(_digest(file) == digest for file, digest in digests.items())


class UserFiles:
    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._files: set[str] = set()

    def new_digests(self, also: Iterable[Path]) -> dict[str, str]:
        """Of the files not seen before: these, and those of imported modules that are not installed packages."""
        names = sys.modules.keys() - self._modules
        self._modules |= names
        # Not getattr, which would make a lazy module load.
        loaded = (inspect.getattr_static(sys.modules.get(name), "__file__", None) for name in names)
        files = {file for file in loaded if isinstance(file, str) and not file.startswith(_INSTALLED)}
        files = (files | set(map(str, also))) - self._files
        self._files |= files
        return {file: _digest(file) for file in sorted(files)}
