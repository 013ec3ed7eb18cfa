"""What JAX gives on the CPU, and how much error each element is allowed."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.backends.cache import Cache, content_key
from harness.backends.process.child import Limits
from harness.backends.process.worker import Worker, stand_in
from harness.core.machine import host_cpu
from harness.core.outcome import Stage
from harness.core.trial import Arrays, History
from harness.oracle.numerics import Bound, Sought, measured_bound

if TYPE_CHECKING:
    from harness.oracle.reference_service import ReferenceService

# The case timeout is meant for the backend. JAX's first trace alone can take longer than a tight one.
LEAST_JAX_SECONDS = 20.0

_SLOWEST_BYTES_PER_SECOND = 2**22  # measuring a tolerance reads the inputs many times over
_REQUESTS_PER_WORKER = 600  # XLA keeps some memory from every compile


class Witness(StrEnum):
    """Another way to evaluate a module than the reference's. Those that share least with it come first."""

    INTERPRETER = "StableHLO's interpreter"
    OPTIMISED = "XLA as jax.jit runs it"
    UNOPTIMISED = "XLA with its optimisations off"


@functools.cache
def _identity(method: str) -> str:
    """Everything besides the module and its inputs that decides what the worker answers."""
    names = [
        "oracle/reference",
        "oracle/reference_service",
        "ir/xla",
        "ir/hoisting",
        "ir/isolation",
        *(["ir/interpreter"] if method == "testify" else []),
        *(["ir/widen", "ir/rounding"] if method.startswith("evaluate_wide") else []),
    ]
    sources = [(Path(__file__).parents[1] / f"{name}.py").read_bytes() for name in names]
    return content_key(version("jaxlib"), host_cpu(), sources)


def played(steps: Sequence[Mapping[str, Any]], values: Arrays, run: Callable[[int, Arrays], Arrays]) -> list[Arrays]:
    """The results of each step of a history. A step names the values that it reads, and those that it replaces."""
    held, results = list(values), []
    for step in steps:
        outputs = [held[place] for place in step["reads"]]
        if step["text"] is not None:
            outputs = list(run(step["text"], outputs))
        for place in reversed(step["writes"]):
            held[place] = outputs.pop()
        results.append(outputs)
    return list(results)


class Reference:
    """Evaluates StableHLO modules of static shape with XLA, op by op, in a worker."""

    def __init__(self, limits: Limits, cache: Cache) -> None:
        # The user's XLA_FLAGS, such as fast math, must not bend the reference.
        self._worker: Worker[ReferenceService] = Worker("XLA", "harness.oracle.reference_service", {"XLA_FLAGS": ""})
        self._limits, self._cache = limits, cache
        self._requests = 0

    def close(self) -> None:
        self._worker.close()

    def evaluate(self, module: str, inputs: Arrays, timeout: float | None = None) -> list[np.ndarray]:
        return self._ask(inputs, timeout).evaluate(module.encode(), list(inputs))

    def testimony(self, witness: Witness, module: str, inputs: Arrays, timeout: float | None) -> list[np.ndarray]:
        """Raises StageError if the witness cannot run the module."""
        seconds = LEAST_JAX_SECONDS if witness is Witness.INTERPRETER else timeout
        return self._ask(inputs, seconds).testify(module.encode(), list(inputs), witness)

    def history_testimony(self, witness: Witness, history: History, timeout: float | None) -> list[Arrays]:
        """For each step."""
        return played(
            history.steps,
            history.values,
            lambda text, inputs: self.testimony(witness, history.modules[text], inputs, timeout),
        )

    def bounds(
        self, module: str, inputs: Arrays, expected: Arrays, jax_outputs: Arrays, timeout: float | None
    ) -> list[Bound]:
        """The width comes from the program alone, so a reference that disagrees with JAX cannot widen it."""
        measured = self._ask(inputs, timeout).evaluate_wide(module.encode(), list(inputs))
        return [
            measured_bound(wanted, own, *each) if wanted.shape == own.shape else Bound(None)
            for wanted, own, each in zip(expected, jax_outputs, measured, strict=True)
        ]

    def reach(self, module: str, inputs: Arrays, wanted: Sequence[Sought], timeout: float | None) -> Arrays:
        """For each of these outputs: where imitated rounding alone leads to its values."""
        return self._ask(inputs, timeout).evaluate_wide_reach(module.encode(), list(inputs), list(map(list, wanted)))

    def history_bounds(self, history: History, timeout: float | None) -> list[list[Bound]]:
        """For the results of each step."""
        program = {"texts": history.modules, "calls": history.steps}
        measured = iter(self._ask(history.values, timeout).evaluate_wide_history(program, list(history.values)))
        return [[measured_bound(own, own, *next(measured)) for own in results] for results in history.results]

    def _ask(self, inputs: Arrays, timeout: float | None) -> "ReferenceService":
        """The service behind the cache, with the time that these inputs need."""
        size = sum(each.nbytes for each in inputs)
        seconds = max(timeout or self._limits.seconds, LEAST_JAX_SECONDS) + size / _SLOWEST_BYTES_PER_SECOND
        return stand_in(functools.partial(self._answer, replace(self._limits, seconds=seconds)))

    def _answer(self, limits: Limits, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        key = content_key(_identity(method), method, arguments, keywords)
        if (answer := self._cache.get(key)) is not None:
            return answer
        self._requests += 1
        if self._requests % _REQUESTS_PER_WORKER == 0:
            self.close()
        answer = self._worker.send(Stage.REFERENCE, limits, method, arguments, keywords)
        self._cache.put(key, answer)
        return answer
