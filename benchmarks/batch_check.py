"""Are the verdicts the same with batches and without? Lists the results on which two runs differ.

python -m benchmarks.batch_check RUN_FOLDER RUN_FOLDER
"""

import argparse
import sys
from pathlib import Path

from harness.store.stored import read_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs=2, type=Path)
    first, second = (
        {result.id: f"{result.verdict} at {result.stage}" for result in read_run(folder).results}
        for folder in parser.parse_args().runs
    )
    names = sorted(first.keys() | second.keys())
    differing = [name for name in names if first.get(name) != second.get(name)]
    for name in differing:
        print(f"{name}: {first.get(name, 'not run')}, then {second.get(name, 'not run')}")
    print(f"{len(differing)} of {len(names)} verdicts differ")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
