"""Does a broken compiler turn the suites red? Swaps one op for another, and runs pytest with the shipped rules on.

python -m benchmarks.mutation [--stablehlo DIR] [--devices cpu vulkan] [--swaps power add ...] [--programs 2]

A swap is caught if pytest exits with 1, and a program that had passed is red in each suite on each device.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.wrappers import faulty_compiler
from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.store.stored import read_run


@dataclass(frozen=True)
class Swap:
    replacement: str
    group: str  # how the names of the programs that use the op begin, in both suites


SWAPS = {
    "add": Swap("subtract", "add"),
    "subtract": Swap("add", "sub"),
    "multiply": Swap("add", "mul"),
    "divide": Swap("multiply", "div"),
    "remainder": Swap("divide", "rem"),
    "power": Swap("multiply", "pow"),
    "atan2": Swap("divide", "atan2"),
    "maximum": Swap("minimum", "max"),
    "minimum": Swap("maximum", "min"),
    "negate": Swap("abs", "neg"),
    "abs": Swap("negate", "abs"),
    "sign": Swap("abs", "sign"),
    "floor": Swap("ceil", "floor"),
    "ceil": Swap("floor", "ceil"),
    "round_nearest_afz": Swap("floor", "round"),
    "sine": Swap("cosine", "sin"),
    "cosine": Swap("sine", "cos"),
    "tanh": Swap("logistic", "tanh"),
    "exponential": Swap("exponential_minus_one", "exp"),
    "exponential_minus_one": Swap("exponential", "expm1"),
    "log": Swap("log_plus_one", "log"),
    "sqrt": Swap("rsqrt", "sqrt"),
    "rsqrt": Swap("sqrt", "rsqrt"),
    "cbrt": Swap("tanh", "cbrt"),
    "and": Swap("or", "and"),
    "or": Swap("xor", "or"),
    "xor": Swap("and", "xor"),
    "shift_left": Swap("shift_right_logical", "shift_left"),
    "shift_right_logical": Swap("shift_left", "shift_right_logical"),
    "shift_right_arithmetic": Swap("shift_right_logical", "shift_right_arithmetic"),
    "popcnt": Swap("count_leading_zeros", "population_count"),
    "log_plus_one": Swap("log", "log1p"),
}
_SPARES = 2  # for each program, since some do not pass with the real compiler

Cell = tuple[str, str]  # a suite and a device


@dataclass(frozen=True)
class Study:
    folder: Path
    suites: Sequence[str]
    devices: Sequence[str]
    programs: int

    def pytest(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        chosen = [*(f"--suite={suite}" for suite in self.suites), f"--device={','.join(self.devices)}"]
        command = [sys.executable, "-m", "pytest", "-q", "--require-device", *chosen, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def run(self, name: str, ids: Collection[str], *arguments: str) -> tuple[int, dict[str, Result]]:
        expression = " or ".join(each.partition("::")[2] for each in ids)
        done = self.pytest("-k", expression, f"--results={name}", *arguments)
        files = list(self.folder.glob(f"{name}/runs/*/results.jsonl"))
        if not files:
            sys.exit(done.stdout + done.stderr)
        return done.returncode, {result.id: result for result in read_run(files[0].parent).results}

    def passing_programs(self, ops: Sequence[str]) -> dict[str, dict[Cell, list[str]]]:
        """For each op, a few programs of each suite that use it, and pass on each device with the real compiler."""
        listed = [line for line in self.pytest("--collect-only").stdout.splitlines() if "::" in line]
        drawn = {op: _drawn(listed, op, _SPARES * self.programs) for op in ops}
        _, results = self.run("sound", [each for cells in drawn.values() for ids in cells.values() for each in ids])
        passing = {name for name, result in results.items() if result.verdict is Verdict.PASS and not result.weak}
        return {
            op: {cell: [each for each in ids if each in passing][: self.programs] for cell, ids in cells.items()}
            for op, cells in drawn.items()
        }

    def verdict(self, op: str, cells: Mapping[Cell, Sequence[str]]) -> str:
        ids = [each for programs in cells.values() for each in programs]
        if not ids:
            return "untried: no program with this op passes"
        edit = ["sed", "-i", "-E", rf"s/stablehlo\.{op}\b/stablehlo.{SWAPS[op].replacement}/g"]
        compiler = faulty_compiler(self.folder / f"wrong-{op}", edit)
        status, results = self.run(op, ids, "--no-batch", f"--iree-compile={compiler}")
        if absorbed := [each for each in ids if results[each].known]:
            return f"ABSORBED by a rule: {', '.join(absorbed)}"
        red = {each for each in ids if results[each].is_red}
        if missed := [" on ".join(cell) for cell, programs in cells.items() if programs and red.isdisjoint(programs)]:
            return f"MISSED in {', '.join(missed)}"
        if status != 1:
            return f"MISSED: pytest exits with {status}"
        tried = ", ".join(" on ".join(cell) for cell, programs in cells.items() if programs)
        return f"caught: {len(red)} of {len(ids)} programs are red, in {tried}"


def _drawn(listed: Sequence[str], op: str, count: int) -> dict[Cell, list[str]]:
    """Programs on 32-bit types, which every device has."""
    pattern = re.compile(rf"(.*)::{SWAPS[op].group}_(?!any|special).*(?:float32|(?<!u)int32).*\[(.*)\]")
    cells = defaultdict(list)
    for found in filter(None, map(pattern.fullmatch, listed)):
        cells[found[1], found[2]].append(found[0])
    return {cell: random.Random(op).sample(ids, min(count, len(ids))) for cell, ids in cells.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stablehlo", type=Path, metavar="DIR", help="StableHLO's testdata, as the second suite")
    parser.add_argument("--devices", nargs="+", default=["cpu", "vulkan"])
    parser.add_argument("--swaps", nargs="+", choices=SWAPS, default=list(SWAPS), metavar="OP")
    parser.add_argument("--programs", type=int, default=2, help="for each swap, suite and device")
    arguments = parser.parse_args()
    suites = ["jax", *([f"stablehlo:{arguments.stablehlo.resolve()}"] if arguments.stablehlo else [])]
    caught = 0
    with tempfile.TemporaryDirectory() as folder:
        study = Study(Path(folder), suites, arguments.devices, arguments.programs)
        for op, cells in study.passing_programs(arguments.swaps).items():
            verdict = study.verdict(op, cells)
            caught += verdict.startswith("caught")
            print(f"{op} -> {SWAPS[op].replacement}: {verdict}", flush=True)
    print(f"caught {caught} of {len(arguments.swaps)} swaps")
    sys.exit(caught < len(arguments.swaps))


if __name__ == "__main__":
    main()
