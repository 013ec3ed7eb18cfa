"""The files of weights in a shipped folder. Binaries that read the same values share one."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.iree.archive import write_archive
from harness.core.mapped import MappedFile, file_holding
from harness.core.packing import packed_size
from harness.core.safetensors_files import safetensors_name
from harness.core.text import safe_file_name
from harness.core.values import identical
from harness.core.weights import by_scope

Arrays = Mapping[str, np.ndarray]


@dataclass
class _File:
    name: str
    source: MappedFile | None  # the user's own, which is copied untouched
    arrays: dict[str, np.ndarray]

    def can_hold(self, source: MappedFile | None, arrays: Arrays) -> bool:
        if source or self.source:
            return bool(source and self.source and source.stamp == self.source.stamp)
        return all(
            each is arrays[key] or identical(each, arrays[key]) for key, each in self.arrays.items() if key in arrays
        )


class WeightFiles:
    def __init__(self) -> None:
        self._files: list[_File] = []

    def add(self, parameters: Arrays) -> dict[str, Any]:
        """For the manifest: the file of each scope, and what the binary reads from it."""
        return {
            scope: {"file": self._file_for(arrays).name, "values": {key: _entry(each) for key, each in arrays.items()}}
            for scope, arrays in by_scope(parameters).items()
        }

    def _file_for(self, arrays: Arrays) -> _File:
        sources = {file_holding(each, key) for key, each in arrays.items()}
        source = sources.pop() if len(sources) == 1 else None
        file = next((each for each in self._files if each.can_hold(source, arrays)), None)
        if file is None:
            wanted = source.path if source else Path("weights.irpa")
            self._files.append(file := _File(_free_name(wanted, [each.name for each in self._files]), source, {}))
        file.arrays.update(arrays)
        return file

    def write(self, folder: Path) -> None:
        for file in self._files:
            if file.source:
                shutil.copyfile(file.source.path, folder / file.name)
                file.source.check_unchanged()
            else:
                (folder / file.name).touch()  # IREE would make it unreadable for other users
                write_archive(folder / file.name, file.arrays, as_iree_holds_them=True)


def _free_name(wanted: Path, taken: Sequence[str]) -> str:
    endings = ["", *(f"-{number}" for number in range(2, len(taken) + 2))]
    names = [f"{safe_file_name(wanted.stem)}{ending}{wanted.suffix.lower()}" for ending in endings]
    return next(name for name in names if name.lower() not in map(str.lower, taken))


def _entry(array: np.ndarray) -> dict[str, Any]:
    return {
        "dtype": array.dtype.name,
        "safetensors_dtype": safetensors_name(array.dtype),
        "shape": list(array.shape),
        "bytes": packed_size(array.dtype, array.shape),
    }
