"""Can the harness catch a bug? Miscompiles the cases that pass on the CPU, and counts what is caught.

python -m benchmarks.mutation CASE_FILE...
"""

import argparse
import random
import runpy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.miscompiles import EDITS, miscompiled
from harness.backends.cache import default_cache_folder
from harness.core import dtypes
from harness.core.case import Case
from harness.core.declaration import DECLARATIONS
from harness.core.errors import StageError
from harness.core.outcome import Verdict
from harness.core.target import BUILT_IN, Target
from harness.core.trial import Subject, Trial
from harness.oracle.numerics import compare_call
from harness.run.batches import BATCH_SIZE
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.cases import case_subjects

Outputs = list[list[np.ndarray]]  # of each call


def subjects_in(files: Sequence[Path]) -> Iterator[Subject]:
    """The last variant of each plain case."""
    for file in files:
        for name, value in runpy.run_path(str(file)).items():
            for declaration in getattr(value, DECLARATIONS, ()):
                if isinstance(declaration, Case) and not (declaration.marks or declaration.refusal):
                    yield case_subjects(name, declaration)[-1]


def outputs_of(engine: Engine, target: Target, trial: Trial, module: str) -> Outputs:
    limits, share = engine.settings.limits(10), engine.batches.share(module, target)
    artifact = share.artifact if share else engine.builder.build(module, target, engine.settings.limits())
    engine.runtime.load(target, artifact.binary, limits, reuse=True)
    return [
        engine.runtime.call((share.prefix if share else "") + "main", call.inputs, limits) for call in trial.calls()
    ]


def we_object(trial: Trial, outputs: Outputs) -> bool:
    return any(compare_call(call, each).problem for call, each in zip(trial.calls(), outputs, strict=True))


def allclose_objects(trial: Trial, outputs: Outputs) -> bool:
    return not all(
        np.allclose(dtypes.widened(got), dtypes.widened(expected), rtol=1e-3, atol=1e-3, equal_nan=True)
        for call, each in zip(trial.calls(), outputs, strict=True)
        for got, expected in zip(each, call.expected, strict=True)
    )


def _are_equal(first: Outputs, second: Outputs) -> bool:
    pairs = [pair for calls in zip(first, second, strict=True) for pair in zip(*calls, strict=True)]
    return all(np.array_equal(dtypes.widened(a), dtypes.widened(b), equal_nan=True) for a, b in pairs)


def count_catches(engine: Engine, target: Target, trials: dict[str, Trial]) -> None:
    mutants = [
        (name, kind, module)
        for name, trial in trials.items()
        for kind, edit in EDITS.items()
        if (module := miscompiled(trial.module, edit, random.Random(f"{name} {kind}")))
    ]
    originals = {name: outputs_of(engine, target, trial, trial.module) for name, trial in trials.items()}
    counts: Counter[tuple[str, str]] = Counter()
    for number, (name, kind, module) in enumerate(mutants):
        if number % BATCH_SIZE == 0:
            batch = [module for *_, module in mutants[number : number + BATCH_SIZE]]
            engine.batches.submit(batch, target, engine.settings.limits(600))
        try:
            outputs = outputs_of(engine, target, trials[name], module)
        except StageError:
            counts[kind, "did not run"] += 1
            continue
        if _are_equal(outputs, originals[name]):
            counts[kind, "same output"] += 1
            continue
        counts[kind, "mutants"] += 1
        counts[kind, "harness"] += (caught := we_object(trials[name], outputs))
        counts[kind, "allclose"] += allclose_objects(trials[name], outputs)
        if not caught:
            margin = max(compare_call(*each).margin for each in zip(trials[name].calls(), outputs, strict=True))
            print(f"missed: {kind} in {name}, at {margin:.2f} of the tolerance")
    columns = ("mutants", "harness", "allclose", "same output", "did not run")
    print(f"{'':18}", *(f"{column:>12}" for column in columns))
    for kind in EDITS:
        print(f"{kind:18}", *(f"{counts[kind, column]:12}" for column in columns))
    print(f"{'all':18}", *(f"{sum(counts[kind, column] for kind in EDITS):12}" for column in columns))


def count_false_alarms(engine: Engine, target: Target, subjects: Sequence[Subject], seeds: int) -> None:
    ours = theirs = 0
    for subject in subjects:
        for seed in range(1, seeds + 1):
            engine.settings = replace(engine.settings, seed=seed)
            trial = subject.prepare(engine)
            outputs = outputs_of(engine, target, trial, trial.module)
            theirs += allclose_objects(trial, outputs)
            if we_object(trial, outputs):
                ours += 1
                print(f"alarm: {subject.case} with seed {seed}")
    print(f"alarms in {len(subjects) * seeds} unmutated runs: harness {ours}, allclose {theirs}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    with Engine(Settings(cache=default_cache_folder(), batch=True)) as engine:
        target, found = engine.target(BUILT_IN["cpu"]), list(subjects_in(arguments.files))
        passing = [s for i, s in enumerate(found) if engine.judge(s, target, found[i + 1 :]).verdict is Verdict.PASS]
        print(f"{len(passing)} of {len(found)} cases pass on {target.name}")
        count_catches(engine, target, {subject.case: subject.prepare(engine) for subject in passing})
        count_false_alarms(engine, target, passing, arguments.seeds)


if __name__ == "__main__":
    main()
