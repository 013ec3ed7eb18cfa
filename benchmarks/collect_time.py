"""Times `pytest cases --collect-only` against importing JAX, each as a whole process. Run it in a checkout."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as bytecode, tempfile.TemporaryDirectory() as empty:
        # As Python does by default: without bytecode, pytest compiles every plugin again in each run.
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        commands = {
            "import jax": ["-c", "import jax"],
            "collect cases": ["-m", "pytest", "cases", "--collect-only", "-q"],
            "collect an empty folder": ["-m", "pytest", empty, "--collect-only", "-q"],
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + rounds):
            for name, arguments in commands.items():
                started = time.perf_counter()
                done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True)
                seconds[name].append(time.perf_counter() - started)
                if done.returncode and empty not in arguments:
                    sys.exit(f"{name} failed with status {done.returncode}")
    medians = {name: statistics.median(samples[1:]) for name, samples in seconds.items()}
    for name, median in medians.items():
        print(f"{name}: {median:.2f} s, {median / medians['import jax']:.2f} times the import")


if __name__ == "__main__":
    main()
