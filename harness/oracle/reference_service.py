"""The reference worker: runs StableHLO op by op on XLA's CPU backend. A program can hang or crash XLA too."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from harness.backends.process import wire
from harness.core import dtypes
from harness.ir import mlir, xla
from harness.ir.hoisting import hoist_constants
from harness.ir.interpreter import interpret
from harness.ir.isolation import isolated, marked
from harness.ir.widen import widen
from harness.oracle.numerics import SPREAD_FACTOR, Sought, scale_error
from harness.oracle.reference import Witness, played

_SAMPLES = 16
_MOST_WATCHED = 4096
_SMALL_MODULE_BYTES = 2**14
_HUGE_MODULE_BYTES = 2**25
_MOST_WIDENED_BYTES = 2**26  # of all inputs; larger ones are widened one at a time, inside the program
_MOST_QUICK_ELEMENTS = 2**24  # beyond these, optimised kernels repay the time to compile them
_MOST_INTERPRETED_STEPS = 300_000
_ONE_AT_A_TIME = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def _compile(module: str, wide: bool, narrow_inputs: bool) -> xla.Executable:
    # The imitated rounding after an op may be fused with it. The program's own ops stay apart.
    text, elements = isolated(widen(marked(module), narrow_inputs), only_marked=True) if wide else isolated(module)
    is_quick = wide or elements <= _MOST_QUICK_ELEMENTS
    options = xla.quick_options() if is_quick else {}
    options |= xla.known_options(_ONE_AT_A_TIME if narrow_inputs or not is_quick else {})
    return xla.Executable(text, options | xla.op_by_op_options())


@functools.lru_cache(maxsize=4)
def _as_witness(module: str, is_optimised: bool) -> xla.Executable:
    return xla.Executable(module, {} if is_optimised else xla.unoptimised_options())


# The pieces of a model are small, and come again in each of its layers.
_compile_small, _compile_large = (functools.lru_cache(maxsize=count)(_compile) for count in (128, 4))


def _compiled(module: str, wide: bool = False, narrow_inputs: bool = False) -> xla.Executable:
    return (_compile_small if len(module) <= _SMALL_MODULE_BYTES else _compile_large)(module, wide, narrow_inputs)


def _without_huge_constants(sent: wire.Blob, inputs: list[np.ndarray]) -> tuple[str, list[np.ndarray]]:
    module = wire.taken_text(sent)
    if len(module) <= _HUGE_MODULE_BYTES:
        return module, inputs
    with mlir.parsed(module) as parsed:
        constants = hoist_constants(parsed)
        return mlir.to_text(parsed), [*inputs, *constants]


def _widened(module: wire.Blob, inputs: list[np.ndarray]) -> Callable[[Any, Any], list[np.ndarray]]:
    """The float64 program on these inputs, as a function of the seed and the strength of the noise."""
    text, inputs = _without_huge_constants(module, inputs)
    is_large = sum(each.nbytes for each in inputs) > _MOST_WIDENED_BYTES
    executable = _compiled(text, wide=True, narrow_inputs=is_large)
    arguments = [jax.device_put(each if is_large else dtypes.widened(each)) for each in inputs]
    return lambda *noise: executable([*arguments, *noise])


def _seeds() -> list[np.uint64]:
    return [np.uint64(np.random.default_rng(sample).integers(2**59) * _SAMPLES + sample) for sample in range(_SAMPLES)]


class ReferenceService:
    def evaluate(self, module: wire.Blob, inputs: list[np.ndarray]) -> list[np.ndarray]:
        text, inputs = _without_huge_constants(module, inputs)
        return _compiled(text)(inputs)

    def testify(self, module: wire.Blob, inputs: list[np.ndarray], witness: str) -> list[np.ndarray]:
        text, inputs = _without_huge_constants(module, inputs)
        if witness == Witness.INTERPRETER:
            return interpret(text, inputs, _MOST_INTERPRETED_STEPS)
        return _as_witness(text, witness == Witness.OPTIMISED)(inputs)

    def evaluate_wide(self, module: wire.Blob, inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
        """For each output, what numerics.measured_bound takes: its value in float64, and its imitated errors."""
        return _with_spreads(_widened(module, inputs))

    def evaluate_wide_reach(self, module: wire.Blob, inputs: list[np.ndarray], wanted: list[Any]) -> list[np.ndarray]:
        """For the fields of each `Sought`: whether some run gives each element the device's value."""
        run, sought = _widened(module, inputs), [Sought(*each) for each in wanted]
        reached = [np.zeros(each.actual.shape, bool) for each in sought]
        for strength, seed in itertools.product((1, SPREAD_FACTOR), _seeds()):
            outputs = run(seed, np.float64(strength))
            for so_far, each in zip(reached, sought, strict=True):
                so_far |= each.is_reached_by(outputs[each.position])
        return reached

    def evaluate_wide_history(self, module: dict[str, Any], inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
        """As evaluate_wide, for the results of a series of calls that keep state."""
        executables = [_compiled(text, wide=True) for text in module["texts"]]

        def replay(*noise: Any) -> list[np.ndarray]:
            held = list(map(dtypes.widened, inputs))
            steps = played(module["calls"], held, lambda text, arrays: executables[text]([*arrays, *noise]))
            return [result for results in steps for result in results]

        return _with_spreads(replay)


class _Errors:
    """Those that imitated rounding causes in one output, over all runs."""

    def __init__(self, exact: np.ndarray) -> None:
        self._exact, self._spread = exact, np.zeros(exact.shape)
        # Every run's errors in full could outgrow the memory.
        self._watched = np.random.default_rng(0).choice(exact.size, min(exact.size, _MOST_WATCHED), replace=False)
        self._runs: list[np.ndarray] = []
        self._scale = 0.0

    def add(self, noisy: np.ndarray) -> None:
        if dtypes.is_inexact(noisy.dtype):
            with np.errstate(all="ignore"):
                error = np.asarray(np.nan_to_num(np.abs(noisy - self._exact), nan=0, posinf=0))
            np.maximum(self._spread, error, out=self._spread)
            self._runs.append(error.flat[self._watched])
            self._scale = max(self._scale, abs(scale_error(noisy, self._exact)))

    def summary(self) -> list[np.ndarray]:
        spread, run_sizes = self._spread.flat[self._watched], np.ones(1)
        if spread.any():
            shares = np.array(self._runs)[:, spread > 0] / spread[spread > 0]
            run_sizes = np.sqrt(np.mean(shares**2, axis=1))
        return [self._exact, self._spread, run_sizes, np.asarray(self._scale)]


def _with_spreads(run: Callable[[Any, Any], list[np.ndarray]]) -> list[list[np.ndarray]]:
    """`run` takes the seed and the strength of the noise."""
    outputs = [_Errors(exact) for exact in run(np.uint64(1), np.float64(0))]
    for seed in _seeds():
        for errors, noisy in zip(outputs, run(seed, np.float64(1)), strict=True):
            errors.add(noisy)
    return [errors.summary() for errors in outputs]


if __name__ == "__main__":
    xla.configure_worker()
    wire.serve(ReferenceService())
