"""What JAX gives on the CPU, and how much error each element is allowed."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.cache import Cache, content_key
from harness.backends.process.worker import Worker
from harness.core import dtypes
from harness.core.machine import host_cpu
from harness.core.outcome import Stage
from harness.core.trial import Allowances
from harness.oracle.numerics import measured_allowance
from harness.run.settings import Settings
from harness.sources.guard import LEAST_JAX_SECONDS

_REQUESTS_PER_WORKER = 600  # XLA keeps some memory from every compile
_LARGEST_CACHED_INPUT = 2**22


@functools.cache
def _identity(method: str) -> str:
    """Everything besides the module and its inputs that decides what the worker answers."""
    names = ["oracle/reference_service", *(["ir/widen", "ir/rounding"] if method.startswith("evaluate_wide") else [])]
    sources = [(Path(__file__).parents[1] / f"{name}.py").read_bytes() for name in names]
    return content_key(version("jaxlib"), host_cpu(), sources)


class Reference:
    """Evaluates StableHLO modules of static shape with XLA, in a worker."""

    def __init__(self, settings: Settings, cache: Cache) -> None:
        # The user's XLA_FLAGS, such as fast math, must not bend the reference.
        env = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
        self.worker = Worker("XLA", "harness.oracle.reference_service", env)
        self._settings, self._cache = settings, cache
        self._requests = 0

    def evaluate(self, module: str, inputs: Sequence[np.ndarray], timeout: float | None = None) -> list[np.ndarray]:
        return self._ask("evaluate", module, inputs, timeout)

    def allowances(
        self,
        module: str,
        inputs: Sequence[np.ndarray],
        expected: Sequence[np.ndarray],
        jax_outputs: Sequence[np.ndarray] | None = None,
        timeout: float | None = None,
    ) -> Allowances:
        """The width comes from the program alone, so a reference that disagrees with JAX cannot widen it."""
        if not any(dtypes.is_inexact(value.dtype) for value in expected):
            return [None] * len(expected)
        own = self.evaluate(module, inputs, timeout) if jax_outputs is None else jax_outputs
        exact, spreads = self._ask("evaluate_wide", module, inputs, timeout)
        return [
            measured_allowance(wanted, *evidence) if wanted.shape == evidence[0].shape else None
            for wanted, *evidence in zip(expected, own, exact, spreads, strict=True)
        ]

    def history_allowances(
        self,
        history: dict[str, Any],
        inputs: Sequence[np.ndarray],
        expected: Sequence[np.ndarray],
        timeout: float | None,
    ) -> Allowances:
        """For the results of all the calls that XlaService.evaluate_wide_history describes, in order."""
        exact, spreads = self._ask("evaluate_wide_history", history, inputs, timeout)
        return [measured_allowance(own, own, *rest) for own, *rest in zip(expected, exact, spreads, strict=True)]

    def _ask(self, method: str, module: Any, inputs: Sequence[np.ndarray], timeout: float | None) -> Any:
        is_small = sum(array.nbytes for array in inputs) <= _LARGEST_CACHED_INPUT
        key = content_key(_identity(method), method, module, list(inputs)) if is_small else None
        if key and (answer := self._cache.get(key)) is not None:
            return answer
        self._requests += 1
        if self._requests % _REQUESTS_PER_WORKER == 0:
            self.worker.close()
        seconds = max(timeout or self._settings.timeout, LEAST_JAX_SECONDS)
        answer = self.worker.ask(
            method, Stage.REFERENCE, self._settings.limits(seconds), module=module, inputs=list(inputs)
        )
        if key:
            self._cache.put(key, answer)
        return answer
