"""--suite stablehlo:DIR: StableHLO's own test files, or a user's modules with .npy files beside them."""

import functools
import io
import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.core import dtypes
from harness.core.errors import UsageError
from harness.core.inputs import MAX_INPUT_BYTES
from harness.core.trial import Ambiguity, Call, Trial, result_paths
from harness.ir import mlir
from harness.ir.interface import Interface, as_array
from harness.sources.subject import Context, Draft, Subject
from harness.sources.suites.stablehlo_checks import Check, Lifted, lift

MAX_MODULE_BYTES = 32 * 2**20
_DTYPE_IN_NAME = re.compile(r"_(bool|bfloat16|(?:float|u?int|complex)\d+)(?=_|$)")
_ARRAY_NAME = r"(?:(input|in|arg)|expected(?:[._-]?output)?|output|out)[._-]?(\d*)\.npy"


def folder_subjects(folder: Path) -> list[Subject]:
    files = sorted(path for path in folder.rglob("*") if _is_module(path))
    if not files:
        raise UsageError(f"--suite stablehlo: {folder} holds no .mlir or .mlirbc file")
    stems = [(file.parent, file.stem) for file in files]
    twins = {each for each, after in itertools.pairwise(stems) if each == after}
    return [_subject(file, file.relative_to(folder), (file.parent, file.stem) in twins) for file in files]


def _is_module(path: Path) -> bool:
    return path.suffix.lower() in (".mlir", ".mlirbc") and not path.name.startswith("._") and not path.is_dir()


def _subject(file: Path, relative: Path, has_twin: bool) -> Subject:
    typed = _DTYPE_IN_NAME.search(file.stem)
    group = file.stem[: typed.start()] if typed else file.stem.rstrip("_")
    tags = {
        "suite": "stablehlo",
        "group": relative.parts[0] if len(relative.parts) > 1 else group,
        "dtype": dtypes.short_name(np.dtype(typed[1])) if typed and typed[1] in np.sctypeDict else "other",
    }
    label = "-".join([*relative.parts[:-1], *([file.suffix[1:]] if has_twin else [])])
    return Subject(file.stem, functools.partial(_export, file), label, tags=tags)


def _export(file: Path, context: Context) -> Draft:
    lifted = lift(_read(file), file.name)
    if not lifted.expected:
        lifted = _with_arrays_beside(file, lifted)

    def calls() -> list[Call]:
        if not lifted.expected:
            return []
        call = Call(lifted.inputs, result_paths(len(lifted.expected)), lifted.expected, stated=lifted.allowances())
        return [replace(call, allowed=call.stated) if mlir.is_quantized(lifted.module) else call]  # XLA cannot run it

    return Draft(Trial(lifted.module, ambiguity=Ambiguity.SKIP, needs_elements=True), calls)


def _read(file: Path) -> bytes:
    size = file.stat().st_size
    if size > MAX_MODULE_BYTES:
        raise UsageError(
            f"{file.name} is too large: {size / 2**20:,.0f} MiB, over the limit of {MAX_MODULE_BYTES // 2**20} MiB. "
            "Pass its constants as .npy inputs"
        )
    return file.read_bytes()


@functools.lru_cache(maxsize=8)
def _listing(folder: Path) -> tuple[list[Path], int]:
    """A folder's arrays, and how many modules it has."""
    files = sorted(folder.iterdir())
    return [file for file in files if file.suffix.lower() == ".npy"], sum(map(_is_module, files))


def _with_arrays_beside(file: Path, lifted: Lifted) -> Lifted:
    """NAME.input0.npy, NAME.expected0.npy and so on. The name may be left out in a folder with one module."""
    arrays, modules = _listing(file.parent)
    pattern = re.compile(f"(?:{re.escape(file.stem)}[._-]){'?' if modules == 1 else ''}{_ARRAY_NAME}", re.IGNORECASE)
    found = sorted((int(m[2] or 0), bool(m[1]), path) for path in arrays if (m := pattern.fullmatch(path.name)))
    inputs, expected = ([path for _, is_input, path in found if is_input == wanted] for wanted in (True, False))
    if not expected:
        return lifted
    interface = Interface(lifted.module)
    for kind, paths, types in (("input", inputs, interface.inputs), ("expected", expected, interface.outputs)):
        if len(paths) != len(types):
            raise UsageError(
                f"{file.name} needs {len(types)} {kind} file(s), named {file.stem}.{kind}0.npy and so on; "
                f"it has {len(paths)}"
            )
    given = interface.accept(
        [_load(path, each.dtype) for path, each in zip(inputs, interface.inputs, strict=True)], [p.name for p in inputs]
    )
    wanted = [
        as_array(_load(path, each.dtype), each, path.name)
        for path, each in zip(expected, interface.outputs, strict=True)
    ]
    return replace(lifted, inputs=tuple(given), expected=tuple(wanted), checks=(Check(),) * len(wanted))


def _load(path: Path, dtype: np.dtype) -> np.ndarray:
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise UsageError(f"{path.name} is over the limit of {MAX_INPUT_BYTES // 2**30} GiB for an input")
    try:
        # NumPy saves f8E5M2 under a name that it cannot read.
        data = path.read_bytes().replace(b"{'descr': '<f1'", b"{'descr': '|V1'", 1)
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UsageError(f"{path.name} is not a whole .npy file ({error}); write it again with np.save") from None
    is_nameless = array.dtype == np.dtype(f"V{dtype.itemsize}")  # as np.save leaves bf16, fp8 and int4
    return array.view(dtype) if is_nameless and not dtypes.is_numpys_own(dtype) else array
