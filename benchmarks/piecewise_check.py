"""Does --piecewise find a small error in one layer of MiniLM, and what does it cost?

python -m benchmarks.piecewise_check [--types bf16 f32] [--layers 0 1 2 3 4 5] [--no-timing]
"""

import argparse
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks import minilm, wrong_matmul
from benchmarks.wrappers import faulty_compiler
from harness.backends.devices import BUILT_IN
from harness.core.config import Config
from harness.core.machine import default_cache_folder
from harness.core.outcome import Outcome
from harness.core.target import Target
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.declared import declared_subjects
from harness.sources.subject import Subject

PLANTED = {"bf16": (minilm.minilm_bf16, jnp.bfloat16, 1.03), "f32": (minilm.minilm_f32, jnp.float32, 1.001)}


def cpu_seconds() -> float:
    """Of this process, and of the children that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def describe(outcome: Outcome) -> str:
    margins = [piece.margin for piece in outcome.pieces if piece.margin is not None]
    pieces = f", {len(margins)} pieces with a margin of up to {max(margins):.2f}" if margins else ""
    return f"{'weak ' * outcome.weak}{outcome.verdict}, resolution {outcome.resolution or 0:.2g}{pieces}"


def print_times(subject: Subject, folder: Path) -> None:
    for piecewise in (False, True):
        for cache in ("empty", "warm"):
            jax.clear_caches()
            wall, cpu = time.perf_counter(), cpu_seconds()
            with Engine(
                Settings(cache=folder / f"{subject.case}-{piecewise}", batch=True, piecewise=piecewise)
            ) as engine:
                outcome = engine.judge_subject(subject, engine.probe(Target(BUILT_IN["cpu"])))
            times = f"{time.perf_counter() - wall:.1f} s, {cpu_seconds() - cpu:.1f} CPU s"
            print(
                f"{subject.case} {'piecewise' if piecewise else 'plain'}, {cache} cache: {times}; {describe(outcome)}"
            )


def is_found(engine: Engine, subject: Subject, kind: str, layer: int, folder: Path) -> bool:
    """Each layer has its error in another of the six matmuls."""
    _, dtype, factor = PLANTED[kind]
    name = f"encoder.layer.{layer}.{minilm.MATMULS[layer]}.weight"
    weight = minilm.weights(dtype)[name]
    first_row = ",".join(str(float(value)) for value in weight[0, :3])
    edit = [sys.executable, wrong_matmul.__file__, str(factor), *map(str, weight.shape), first_row]
    config = Config(compiler=faulty_compiler(folder / f"{kind}-{layer}", edit))
    outcome = engine.judge_subject(subject, replace(engine.probe(Target(BUILT_IN["cpu"])), config=config))
    print(f"{kind}, {factor - 1:.1%} off in {name}: {describe(outcome)}\n{outcome.message}\n")
    return outcome.wrong_piece is not None and name in outcome.message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", choices=PLANTED, default=list(PLANTED))
    parser.add_argument("--layers", nargs="*", type=int, default=range(minilm.LAYERS))
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for kind in arguments.types:
            (subject,) = declared_subjects(f"minilm_{kind}", PLANTED[kind][0])
            if not arguments.no_timing:
                print_times(subject, Path(folder))
            with Engine(Settings(cache=default_cache_folder(), batch=True, piecewise=True)) as engine:
                found += [is_found(engine, subject, kind, layer, Path(folder)) for layer in arguments.layers]
    print(f"found and named: {sum(found)} of {len(found)}")
    sys.exit(not all(found))


if __name__ == "__main__":
    main()
