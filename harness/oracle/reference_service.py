"""The reference worker: runs StableHLO on XLA's CPU backend. A program can hang or crash XLA too."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from harness.backends.process import wire
from harness.core import dtypes
from harness.ir import xla
from harness.ir.widen import widen

_SAMPLES = 16


@functools.lru_cache(maxsize=4)
def _compiled(module: str, wide: bool = False) -> xla.Executable:
    return xla.Executable(widen(module), xla.quick_options()) if wide else xla.Executable(module)


class ReferenceService:
    def evaluate(self, module: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return _compiled(module)(inputs)

    def evaluate_wide(self, module: str, inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
        """The outputs in float64, and for each element the furthest that imitated rounding moved it."""
        executable = _compiled(module, wide=True)
        wide = [jax.device_put(dtypes.widened(each)) for each in inputs]
        return _with_spreads(lambda *noise: executable([*wide, *noise]))

    def evaluate_wide_history(self, module: dict[str, Any], inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
        """As evaluate_wide, for the results of a series of calls that keep state, in float64 and with its error.

        Each call names the inputs that it reads, and those that its last outputs replace.
        """
        executables = [_compiled(text, wide=True) for text in module["texts"]]

        def replay(*noise: Any) -> list[np.ndarray]:
            held, results = [dtypes.widened(each) for each in inputs], []
            for call in module["calls"]:
                outputs = [held[place] for place in call["reads"]]
                if call["text"] is not None:
                    outputs = executables[call["text"]]([*outputs, *noise])
                for place in reversed(call["writes"]):
                    held[place] = outputs.pop()
                results += outputs
            return results

        return _with_spreads(replay)


def _with_spreads(run: Callable[[Any, Any], list[np.ndarray]]) -> list[list[np.ndarray]]:
    """`run` takes the seed and the strength of the noise."""
    exact = run(np.uint64(1), np.float64(0))
    spreads = [np.zeros(value.shape) for value in exact]
    for sample in range(_SAMPLES):
        seed = np.uint64(np.random.default_rng(sample).integers(2**59) * _SAMPLES + sample)
        noisy = run(seed, np.float64(1))
        for spread, value, moved in zip(spreads, exact, noisy, strict=True):
            if dtypes.is_inexact(value.dtype):
                with np.errstate(all="ignore"):
                    np.maximum(spread, np.nan_to_num(np.abs(moved - value), nan=0, posinf=0), out=spread)
    return [exact, spreads]


if __name__ == "__main__":
    xla.configure_worker()
    wire.serve(ReferenceService())
