"""Do IREE's own tools agree? Runs each failure's run.sh.

python -m benchmarks.confirm_failures RUN_FOLDER...

Of those that do not compile, or only overwrite an argument, one stands for each signature.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from harness.backends.process.child import Exit
from harness.core.outcome import Stage, Verdict
from harness.core.result import Result
from harness.core.signature import normalise
from harness.oracle.worsening import overwrote_argument
from harness.store.stored import read_run


def is_confirmed(result: Result, folder: Path) -> bool:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", folder / "run.sh"], env={**os.environ, "PATH": path}, capture_output=True, text=True, errors="replace"
    )
    compiled = (folder / "out/module.vmfb").is_file()
    if done.returncode == 0 or compiled == (result.stage is Stage.COMPILE):
        return False
    if result.verdict is Verdict.ERROR and result.stage is Stage.COMPILE:
        return any(
            normalise(line.partition("error: ")[2]) == normalise(result.message.partition("\n")[0])
            for line in done.stderr.splitlines()
        )
    if result.verdict is Verdict.CRASH:
        return Exit(done.returncode).signal_name is not None
    return result.verdict is not Verdict.MISMATCH or "mismatch: " in done.stderr or "wrong shape" in done.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    clusters = {}
    for run in parser.parse_args().runs:
        for result in read_run(run).results:
            if result.failure:
                is_one_of_many = result.stage is Stage.COMPILE or overwrote_argument(result)
                cluster = (result.target, result.signature if is_one_of_many else result.id)
                clusters[cluster] = result, run / result.failure
    doubtful = [(result, folder) for result, folder in clusters.values() if not is_confirmed(result, folder)]
    for result, folder in doubtful:
        print(f"not confirmed: {result.verdict} at {result.stage}: {folder}")
    print(f"{len(clusters) - len(doubtful)} of {len(clusters)} failures come again with IREE's own tools")
    sys.exit(bool(doubtful))


if __name__ == "__main__":
    main()
