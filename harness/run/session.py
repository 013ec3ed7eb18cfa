"""A built program in a worker of its own, for the library's callers. Nothing is judged here."""

import contextlib
import itertools
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.base import Instance, KeepsResults
from harness.backends.turns import turn_on
from harness.core.case import as_tuple, checked_number
from harness.core.config import DEFAULT_CONFIG, JAX_EXPORT
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.progress import showing_progress
from harness.core.trial import Trial
from harness.ir.mlir import TensorType
from harness.ir.rewrites import mending_wrong_results
from harness.run.options import Options
from harness.run.parameters import Parameters
from harness.run.settings import DEFAULT_TIMEOUT
from harness.run.setup import Setup


class Session:
    """Compiles at once, and loads at the first call. A crash of the worker is a StageError."""

    def __init__(
        self,
        module_text: str,
        device: str = "cpu",
        config: str | None = None,
        flags: Sequence[str] = (),
        compiler: str | Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        cache: bool = True,
        *,
        parameters: Parameters | None = None,
        stateful: bool = False,
        plain_text: str | None = None,
    ) -> None:
        """No verdict warns the caller of a wrong result, so with no `config` those that we know of are mended.

        `plain_text` is the module of a plain jax.export, where that is another.
        """
        options = Options(
            device=[device],
            config=[DEFAULT_CONFIG if config is None else config],
            compile_flag=as_tuple(flags),
            compile=None if compiler is None else str(compiler),
            case_timeout=checked_number("timeout", timeout, positive=True),
            no_compile_cache=not cache,
        )
        setup = Setup(options)
        self._setup = setup
        weakref.finalize(self, setup.close)
        self.parameters, self._stateful = parameters or Parameters(), stateful
        self._instance: Instance | None = None
        self._lock = threading.RLock()
        self._numbers, self._released = itertools.count(), deque[int]()
        self._resident: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by number
        try:
            target = setup.only_target("compile")
            if config is None:
                target = replace(target, config=replace(target.config, rewrites=mending_wrong_results()))
            is_plain = target.config.export == JAX_EXPORT
            with showing_progress(sys.stderr):
                self.built = setup.engine.build(Trial((is_plain and plain_text) or module_text), target)
        except BaseException:
            setup.close()
            raise
        self._host = setup.engine.backends.host(target)

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        with self._lock, turn_on(self.built.target):
            try:
                yield
            except StageError:
                self._host.close()
                self._resident.clear()
                raise

    def close(self) -> None:
        """A result that is still on the device is read first, so that it outlives the worker."""
        with self._lock:
            with contextlib.suppress(StageError):
                for array in list(self._resident.values()):
                    np.asarray(array)
            self._resident.clear()
            self._setup.close()

    def holds(self, value: object) -> bool:
        return getattr(value, "_home", None) is self and vars(value)["_held"] in self._resident

    def _left_on_the_device(self, number: int, shape: Sequence[int], dtype: np.dtype) -> Any:
        from harness.shipped.loader import DeviceArray  # loads IREE's runtime

        def read() -> np.ndarray:
            backend = self._setup.engine.backends.of(self.built.target)
            if number not in self._resident or not isinstance(backend, KeepsResults):
                raise StageError(
                    Verdict.ERROR, Stage.RUN, "this result was on the device, and was lost with the worker"
                )
            with self._on_device():
                return backend.kept_result(self.built.target, number, self.built.limits)

        array = self._resident[number] = DeviceArray(shape, dtype, self, number, read)
        weakref.finalize(array, self._released.append, number)
        return array

    def _call(self, function: str, inputs: Sequence[Any], results: Sequence[TensorType], staying: Sequence[int]) -> Any:
        assert self._instance
        target, limits, backend = (
            self.built.target,
            self.built.limits,
            self._setup.engine.backends.of(self.built.target),
        )
        if not (staying and isinstance(backend, KeepsResults)):
            return self._instance.call(function, inputs, limits)
        sent = [each._held if self.holds(each) else np.asarray(each) for each in inputs]
        kept = {position: next(self._numbers) for position in staying}
        released = [self._released.popleft() for _ in range(len(self._released))]
        outputs = backend.call_keeping(target, function, sent, list(kept.items()), released, limits)
        for position, number in kept.items():
            outputs[position] = self._left_on_the_device(number, outputs[position], results[position].dtype)
        return outputs

    def load(self, parameters: Parameters) -> None:
        """If this fails, the earlier parameters stay."""
        with self._on_device():
            self._instance = self.built.load(parameters.checked())
            self.parameters = parameters

    def call(
        self, function: str, inputs: Sequence[Any], results: Sequence[TensorType], staying: Sequence[int] = ()
    ) -> list[Any]:
        """The results at the positions `staying` are left on the device, if its backend can do that."""
        with self._lock:
            if not (self._instance and self.built.is_loaded):
                if self._stateful and self._instance:
                    message = "the state was lost when the worker failed or was closed; make a new instance"
                    raise StageError(Verdict.ERROR, Stage.LOAD, message)
                self.load(self.parameters)
            with self._on_device():
                outputs = self._call(function, inputs, results, staying)
        for output, declared in zip(outputs, results, strict=True):
            if output.dtype != declared.dtype:
                message = f"the device returned {output.dtype} for a result of {declared}"
                raise StageError(Verdict.MISMATCH, Stage.RUN, message)
        return outputs
