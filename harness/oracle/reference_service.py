"""The reference worker: runs StableHLO on XLA's CPU backend. A program can hang or crash XLA too."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options

from harness.backends.process import wire
from harness.core import dtypes
from harness.core.timing import steady_seconds
from harness.ir.widen import widen

_SAMPLES = 16
_QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


@functools.lru_cache(maxsize=4)
def _compiled(module: str, wide: bool = False) -> Any:
    if "lapack_" in module:
        jax.numpy.linalg.cholesky(np.eye(1))  # JAX loads LAPACK only when it first lowers a call to it
    return _compile(widen(module), _quick_options()) if wide else _compile(module, {})


def _compile(module: str, overrides: dict[str, Any]) -> Any:
    backend, options = get_backend("cpu"), get_compile_options(1, 1, env_options_overrides=overrides)
    return backend.compile_and_load(module, backend.devices()[:1], options)


@functools.cache
def _quick_options() -> dict[str, Any]:
    """Those that this XLA knows. The float64 program takes far longer to compile than to run."""
    known = {}
    for name, value in _QUICK_TO_COMPILE.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            _compile("func.func @main() { return }", {name: value})
            known[name] = value
    return known


def _execute(executable: Any, inputs: list[Any]) -> list[np.ndarray]:
    return [np.asarray(output) for output in executable.execute([jax.device_put(each) for each in inputs])]


class XlaService:
    def evaluate(self, module: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return _execute(_compiled(module), inputs)

    def time_call(self, module: str, inputs: list[np.ndarray], budget: float) -> dict[str, float]:
        """The seconds of a real compile and of a steady call, by metric."""
        if not _compiled.cache_info().misses:
            _compiled(module)  # a process's first compile also pays for starting LLVM
        started = time.perf_counter()
        executable = _compiled.__wrapped__(module)
        compile_seconds = time.perf_counter() - started
        arguments = [jax.device_put(each) for each in inputs]
        run_seconds = steady_seconds(lambda: [out.block_until_ready() for out in executable.execute(arguments)], budget)
        return {"xla_compile_seconds": compile_seconds, "xla_run_seconds": run_seconds}

    def evaluate_wide(self, module: str, inputs: list[np.ndarray]) -> list[list[np.ndarray]]:
        """The outputs in float64, and for each element the furthest that imitated rounding moved it."""
        executable = _compiled(module, wide=True)
        wide = [jax.device_put(dtypes.widened(each)) for each in inputs]
        return _with_spreads(lambda *noise: _execute(executable, [*wide, *noise]))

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
                    outputs = _execute(executables[call["text"]], [*outputs, *noise])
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
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    wire.serve(XlaService())
