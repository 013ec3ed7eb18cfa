"""Files of arrays: .npy, .npz, .safetensors and .irpa."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from harness.core.errors import UsageError
from harness.core.npy import read_npy
from harness.core.safetensors_files import as_safetensors, map_safetensors, safetensors_name
from harness.store.ownership import Written, replacing_own

SUFFIXES = (".npy", ".npz", ".safetensors", ".irpa")

_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".irpa"


@contextlib.contextmanager
def file_errors(action: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UsageError) as error:
        raise UsageError(f"cannot {action} {path}: {getattr(error, 'strerror', None) or error}") from None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """By name. The one array of a .npy file is named after the file."""
    suffix = path.suffix.lower()
    with file_errors("read", path):
        if suffix not in SUFFIXES:
            raise UsageError(f"a file of values must end in one of {', '.join(SUFFIXES)}")
        path.open("rb").close()
        if is_archive(path):
            from harness.backends.iree.archive import read_archive  # loads IREE's runtime

            return read_archive(path)
        try:
            return _safetensors(path) if suffix == ".safetensors" else _numpy(path)
        except UsageError:
            raise
        except (*_DAMAGE, MemoryError) as error:
            cause = "it is not plain NumPy data" if "pickle" in str(error) else str(error)[:200]
            raise UsageError(f"not a whole {suffix} file ({cause}); it may be truncated or damaged") from None


def _numpy(path: Path) -> dict[str, np.ndarray]:
    """A file goes by its content, as in np.load."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return {path.stem: read_npy(file)}
        with zipfile.ZipFile(file) as archive:
            return {name.removesuffix(".npy"): read_npy(archive.open(name)) for name in archive.namelist()}


def _safetensors(path: Path) -> dict[str, np.ndarray]:
    """Copies, since the caller may write to this very file."""
    return {name: array.copy() for name, array in map_safetensors(path).items()}


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], kind: Written, how_to_insist: str | None) -> None:
    """In the format that the name ends in."""
    if is_archive(path):
        save_archive(path, arrays, kind, how_to_insist)
        return
    with file_errors("write", path):
        if (suffix := path.suffix.lower()) not in (".npz", ".safetensors"):
            raise UsageError("end its name in .safetensors, .npz or .irpa")
        for name, array in arrays.items():
            if suffix == ".safetensors" and not safetensors_name(array.dtype):
                raise UsageError(f"safetensors has no type for {name!r}, which is {array.dtype}; write an .irpa file")
        with replacing_own(path, kind, how_to_insist) as partial, partial.open("wb") as file:
            if suffix == ".safetensors":
                file.write(as_safetensors(arrays)[0])
                return
            with zipfile.ZipFile(file, "w") as archive:  # np.savez would take an array called `file` for its own
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)


def save_archive(
    path: Path,
    arrays: Mapping[str, np.ndarray],
    kind: Written = Written.EDITED_ARCHIVE,
    how_to_insist: str | None = None,
) -> None:
    from harness.backends.iree.archive import write_archive  # loads IREE's runtime

    with file_errors("write", path):
        if not is_archive(path):
            raise UsageError("IREE knows a parameter archive by its name, so end it in .irpa")
        with replacing_own(path, kind, how_to_insist) as partial:
            write_archive(partial, arrays)
