"""The .npy files that lie beside a user's module, with its inputs and expected values."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.size_limits import INPUT_COPIES, check_size
from harness.ir.interface import Interface, as_array
from harness.ir.mlir import TensorType

_ARRAY_NAME = r"(?:(input|in|arg)|expected(?:[._-]?output)?|output|out)[._-]?(\d*)\.npy"


@dataclass(frozen=True)
class NpyFiles:
    """Those of one function, in order."""

    stem: str
    inputs: list[Path]
    expected: list[Path]

    @classmethod
    def among(cls, files: Sequence[Path], stems: Sequence[str]) -> "NpyFiles":
        """STEM.input0.npy, STEM.expected0.npy and so on, for the first stem that has any. An empty one is left out."""
        for stem in stems:
            pattern = re.compile((f"{re.escape(stem)}[._-]" if stem else "") + _ARRAY_NAME, re.IGNORECASE)
            if found := sorted(
                (int(m[2] or 0), bool(m[1]), path) for path in files if (m := pattern.fullmatch(path.name))
            ):
                inputs = [path for _, is_input, path in found if is_input]
                return cls(stem or stems[0], inputs, [path for _, is_input, path in found if not is_input])
        return cls(stems[0], [], [])

    def __bool__(self) -> bool:
        return bool(self.inputs or self.expected)

    def check_size(self, memory_limit: int) -> None:
        sizes = {path.name: path.stat().st_size for path in (*self.inputs, *self.expected)}
        what = f"the arrays in {', '.join(sizes)}"
        check_size(what, sum(sizes.values()), INPUT_COPIES, memory_limit, "Use smaller ones")

    def read_inputs(self, interface: Interface) -> list[np.ndarray]:
        return interface.accept(self._read("input", self.inputs, interface.inputs), [path.name for path in self.inputs])

    def read_expected(self, interface: Interface) -> list[np.ndarray]:
        arrays = self._read("expected", self.expected, interface.outputs)
        return list(map(as_array, arrays, interface.outputs, (path.name for path in self.expected)))

    def _read(self, kind: str, paths: Sequence[Path], types: Sequence[TensorType]) -> list[np.ndarray]:
        if len(paths) != len(types):
            raise UsageError(
                f"it needs {len(types)} {kind} file(s), named {self.stem}.{kind}0.npy and so on, and has {len(paths)}"
            )
        return [_load(path, each.dtype) for path, each in zip(paths, types, strict=True)]


def _load(path: Path, dtype: np.dtype) -> np.ndarray:
    try:
        # NumPy saves f8E5M2 under a name that it cannot read.
        data = path.read_bytes().replace(b"{'descr': '<f1'", b"{'descr': '|V1'", 1)
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path.name} is not a whole .npy file ({error}); write it again with np.save") from None
    is_nameless = array.dtype == np.dtype(f"V{dtype.itemsize}")  # as np.save leaves bf16, fp8 and int4
    return array.view(dtype) if is_nameless and not dtypes.is_numpys_own(dtype) else array
