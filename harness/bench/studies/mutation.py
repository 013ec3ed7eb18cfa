"""Can the harness catch a bug? Miscompiles the cases that pass on the CPU, and counts what is caught.

python -m harness.bench.studies.mutation CASE_FILE...
"""

import argparse
import random
import runpy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.bench.studies.miscompiles import EDITS, miscompiled
from harness.checks.numerics import compare_call
from harness.model import dtypes
from harness.model.case import Case
from harness.model.declaration import DECLARATIONS
from harness.model.device import BUILT_IN, Target
from harness.model.errors import StageError
from harness.model.result import Verdict
from harness.model.trial import Subject, Trial
from harness.pipeline.batches import BATCH_SIZE
from harness.pipeline.cases import case_subjects
from harness.pipeline.runner import Pipeline
from harness.pipeline.settings import Settings
from harness.toolchain.cache import default_cache_folder

Outputs = list[list[np.ndarray]]  # of each call


def subjects_in(files: Sequence[Path]) -> Iterator[Subject]:
    """The last variant of each plain case."""
    for file in files:
        for name, value in runpy.run_path(str(file)).items():
            for declaration in getattr(value, DECLARATIONS, ()):
                if isinstance(declaration, Case) and not (declaration.marks or declaration.refusal):
                    yield case_subjects(name, declaration)[-1]


def outputs_of(pipeline: Pipeline, target: Target, trial: Trial, module: str) -> Outputs:
    limits, share = pipeline.settings.limits(10), pipeline.batches.share(module, target)
    artifact = share.artifact if share else pipeline.builder.build(module, target, pipeline.settings.limits())
    pipeline.runtime.load(target, artifact.binary, limits, reuse=True)
    return [
        pipeline.runtime.call((share.prefix if share else "") + "main", call.inputs, limits) for call in trial.calls()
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


def count_catches(pipeline: Pipeline, target: Target, trials: dict[str, Trial]) -> None:
    mutants = [
        (name, kind, module)
        for name, trial in trials.items()
        for kind, edit in EDITS.items()
        if (module := miscompiled(trial.module, edit, random.Random(f"{name} {kind}")))
    ]
    originals = {name: outputs_of(pipeline, target, trial, trial.module) for name, trial in trials.items()}
    counts: Counter[tuple[str, str]] = Counter()
    for number, (name, kind, module) in enumerate(mutants):
        if number % BATCH_SIZE == 0:
            batch = [module for *_, module in mutants[number : number + BATCH_SIZE]]
            pipeline.batches.submit(batch, target, pipeline.settings.limits(600))
        try:
            outputs = outputs_of(pipeline, target, trials[name], module)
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


def count_false_alarms(pipeline: Pipeline, target: Target, subjects: Sequence[Subject], seeds: int) -> None:
    ours = theirs = 0
    for subject in subjects:
        for seed in range(1, seeds + 1):
            pipeline.settings = replace(pipeline.settings, seed=seed)
            trial = subject.prepare(pipeline)
            outputs = outputs_of(pipeline, target, trial, trial.module)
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
    with Pipeline(Settings(cache=default_cache_folder(), batch=True)) as pipeline:
        target, found = pipeline.target(BUILT_IN["cpu"]), list(subjects_in(arguments.files))
        passing = [s for i, s in enumerate(found) if pipeline.judge(s, target, found[i + 1 :]).verdict is Verdict.PASS]
        print(f"{len(passing)} of {len(found)} cases pass on {target.name}")
        count_catches(pipeline, target, {subject.case: subject.prepare(pipeline) for subject in passing})
        count_false_alarms(pipeline, target, passing, arguments.seeds)


if __name__ == "__main__":
    main()
