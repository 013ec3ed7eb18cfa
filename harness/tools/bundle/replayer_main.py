"""A bundle's __main__.py: `python bundle.zip` replays it with the copy of harness that it carries."""

import sys
import tempfile
import zipfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def main(bundle: str) -> int:
    if sys.hexversion < 0x030B0000:
        return _refuse("it needs Python 3.11 or later")
    for package in ("numpy", "ml_dtypes", "iree"):
        if find_spec(package) is None:
            return _refuse(f"{package} is missing; install iree-base-runtime, which brings NumPy and ml_dtypes")
    # The workers are processes of their own, so the code must be on disk.
    with tempfile.TemporaryDirectory(prefix="harness-replayer-") as folder:
        try:
            with zipfile.ZipFile(bundle) as archive:
                archive.extractall(folder, [name for name in archive.namelist() if name.startswith("harness/")])
            sys.path[0] = folder
            run_command = import_module("harness.cli").main
        except Exception as error:
            return _refuse(f"the bundle {bundle} is damaged: {error}. Copy it again, or make a new one")
        return int(run_command(["replay", bundle, *sys.argv[1:]]))


def _refuse(reason: str) -> int:
    print(f"harness replay: {reason}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(str(Path(__file__).parent)))
