"""Times each model of the suite on XLA, and on IREE before and after `harness tune`, and prints the docs' table.

Each model's figures are saved as soon as they are known, and a second run goes on with the models that are left.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.core.benchmark import show_seconds
from harness.core.config import Config, settings_of
from harness.core.outcome import Verdict
from harness.core.timing import Stopwatch
from harness.core.tuning import Tuning
from harness.run.on_baseline import OnBaseline, nearest_baseline
from harness.run.options import Options
from harness.run.setup import Setup
from harness.sources.subject import Subject
from harness.sources.suites import Suite
from harness.store.benchmarks import read_tuning

STOPWATCH = Stopwatch(0.25)


def tuned(subject: Subject, arguments: argparse.Namespace) -> Tuning:
    results = arguments.output / subject.case
    command = [sys.executable, "-m", "harness", "tune", f"suite-models::{subject.case}", f"--results={results}"]
    command.append("--config=default")  # the table's first column has no workarounds either
    subprocess.run([*command, f"--device={arguments.device}", f"--budget={arguments.budget}"], check=True)
    tuning = read_tuning(max(results.glob("runs/*")))
    assert tuning
    return tuning


def paired(subject: Subject, config: Config, arguments: argparse.Namespace) -> dict[str, list[float]]:
    """The seconds of each side in each round. The sides take turns, and each is judged whenever it is timed."""
    with Setup(Options(device=[arguments.device], no_batch=True)) as setup:
        engine, (start,) = setup.engine, setup.targets
        trial, baseline = engine.trial(subject, start), nearest_baseline(start, engine)
        assert baseline
        targets = {"before": start, "after": replace(start, config=config)}
        built = {side: engine.build(trial, target) for side, target in targets.items()}
        xla = OnBaseline(engine, trial, trial.calls, baseline)

        def seconds(side: str) -> float:
            if side == "xla":
                return xla.seconds(STOPWATCH) or sys.exit(f"{subject.case} does not pass on XLA")
            outcome = engine.judge(trial, targets[side], STOPWATCH, built[side])
            assert outcome.verdict is Verdict.PASS and not outcome.weak, outcome.message
            return outcome.timings[0]["run_seconds"]

        samples: dict[str, list[float]] = {"before": [], "after": [], "xla": []}
        for number in range(arguments.rounds):
            for side in list(samples)[:: -1 if number % 2 else 1]:
                samples[side].append(seconds(side))
        return samples


def ratios(row: dict[str, Any], side: str) -> list[float]:
    return [own / theirs for own, theirs in zip(row[side], row["xla"], strict=True)]


def table(rows: dict[str, dict[str, Any]]) -> str:
    lines = ["| model | XLA | IREE | tuned | IREE / XLA | tuned / XLA (range) | search | config |", "|---" * 8 + "|"]
    for name, row in rows.items():
        times = [show_seconds(statistics.median(row[side])) for side in ("xla", "before", "after")]
        before, after = ratios(row, "before"), ratios(row, "after")
        spread = f"{statistics.median(after):.2f} ({min(after):.2f} to {max(after):.2f})"
        cells = [
            f"`{name}`",
            *times,
            f"{statistics.median(before):.2f}",
            spread,
            f"{row['search']:.0f} s",
            row["config"],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    means = [
        statistics.geometric_mean(statistics.median(ratios(row, side)) for row in rows.values())
        for side in ("before", "after")
    ]
    return "\n".join([*lines, f"| geometric mean | | | | {means[0]:.2f} | {means[1]:.2f} | | |"])


def main() -> None:
    subjects = {each.case: each for each in Suite.parse("models").subjects()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=subjects, default=list(subjects))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budget", type=float, default=600, help="of each search, in seconds")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--output", type=Path, default=Path("reports/models"))
    arguments = parser.parse_args()
    rows = {}
    for name in arguments.models:
        if not (file := arguments.output / f"{name}.json").exists():
            tuning = tuned(subjects[name], arguments)
            row = {"config": settings_of(tuning.config), "search": tuning.seconds, "notes": tuning.notes}
            file.write_text(json.dumps(row | paired(subjects[name], tuning.config, arguments), indent=1))
        rows[name] = json.loads(file.read_text())
        print(table(rows), flush=True)


if __name__ == "__main__":
    main()
