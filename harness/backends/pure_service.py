"""The worker of a backend that runs only pure functions of static shapes. The state and the sizes are kept here."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from harness.backends.in_worker import Runtime
from harness.core.errors import Unsupported
from harness.core.timing import steady_seconds
from harness.core.trial import Arrays
from harness.ir.dialects import without_tuples
from harness.ir.edits import as_main
from harness.ir.iree_globals import kept_dtype
from harness.ir.parameters import symbols
from harness.ir.resizing import specialised
from harness.ir.stateless import Stateless, initial_state, without_state

Runnable = Callable[[Arrays], list[np.ndarray]]


@functools.lru_cache(maxsize=32)
def _pure(module: str, function: str) -> Stateless:
    return without_state(without_tuples(as_main(module, function)))


class PureService(Runtime):
    def __init__(self) -> None:
        self._modules: dict[str, str] = {}
        self._states: dict[str, dict[str, np.ndarray]] = {}
        self._runnable = functools.lru_cache(maxsize=8)(self._specialised)

    @abc.abstractmethod
    def runnable(self, module: str) -> Runnable:
        """For a module whose @main is pure and has static shapes."""

    def _specialised(self, module: str, shapes: tuple[tuple[int, ...], ...]) -> Runnable:
        return self.runnable(specialised(module, shapes))

    def load(self, slot: str, driver: str, index: int | None, artifact: bytes, parameters: Sequence[Any]) -> None:
        self._modules[slot] = artifact.decode()
        self._states[slot] = initial_state(self._modules[slot])
        given = dict(parameters)
        if any(isinstance(each, str) for each in given.values()):
            raise Unsupported("only IREE can read parameters from an archive")
        for symbol, name in symbols(self._modules[slot]).items() if given else ():
            self._states[slot][symbol] = self.resident(given[name].view(kept_dtype(given[name].dtype)))

    def resident(self, parameter: np.ndarray) -> Any:
        """A parameter as it is held between calls."""
        return parameter

    def bound(self, slot: str, function: str, inputs: Arrays) -> tuple[Runnable, Arrays]:
        """The function for these shapes, and its inputs with the state that it reads."""
        pure = _pure(self._modules[slot], function)
        arrays = [*inputs, *(self._states[slot][name] for name in pure.reads)]
        return self._runnable(pure.text, tuple(array.shape for array in arrays)), arrays

    def call(self, slot: str, function: str, inputs: Arrays) -> list[np.ndarray]:
        run, arrays = self.bound(slot, function, inputs)
        outputs = run(arrays)
        for name in reversed(_pure(self._modules[slot], function).writes):
            self._states[slot][name] = outputs.pop()
        return outputs

    def time_call(self, slot: str, function: str, inputs: Arrays, budget: float, whole: bool) -> dict[str, float]:
        run, arrays = self.bound(slot, function, inputs)
        return {"call_seconds" if whole else "run_seconds": steady_seconds(lambda: run(arrays), budget)}
