"""An artifact in a worker of its own, for the library's callers."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.api.parameters import Parameters
from harness.backends.runtime import turn_on
from harness.core.case import as_tuple, checked_number
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Stage, Verdict
from harness.core.target import parse_devices
from harness.ir.mlir import TensorType
from harness.run.engine import Engine
from harness.run.settings import DEFAULT_TIMEOUT, Settings, device_table


class Session:
    """Compiles at once, and loads at the first call. A crash of the worker is a StageError."""

    def __init__(
        self,
        module_text: str,
        device: str = "cpu",
        flags: Sequence[str] = (),
        compiler: str | Path | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        parameters: Parameters | None = None,
        stateful: bool = False,
    ) -> None:
        checked_number("timeout", timeout, positive=True)
        settings = Settings(None if compiler is None else Path(compiler), as_tuple(flags), timeout)
        chosen = parse_devices([device], device_table(Path.cwd()))
        if len(chosen) > 1:
            raise UsageError(f"compile for one device at a time, not {device!r}")
        self._engine = engine = Engine(settings)
        weakref.finalize(self, engine.close)
        self._limits, self._lock = settings.limits(), threading.RLock()
        self.parameters, self._stateful = parameters or Parameters(), stateful
        self._was_loaded = False
        try:
            engine.compiler.check_flags()
            self._target = engine.target(*chosen[0])
            self.artifact = engine.compiler.compile(module_text, self._target, self._limits).binary
        except BaseException:
            engine.close()
            raise

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[Any]:
        target, runtime = self._target, self._engine.runtime
        if not target.present:
            raise StageError(Verdict.ERROR, Stage.LOAD, f"cannot run: {target.name} is absent ({target.absence})")
        with self._lock, turn_on(target):
            try:
                yield runtime
            except StageError:
                runtime.close()
                raise

    def load(self, parameters: Parameters) -> None:
        """If this fails, the earlier parameters stay."""
        with self._on_device() as runtime:
            runtime.load(self._target, self.artifact, self._limits, parameters=parameters.for_worker())
            self.parameters, self._was_loaded = parameters, True

    def call(self, function: str, inputs: Sequence[np.ndarray], results: Sequence[TensorType]) -> list[np.ndarray]:
        with self._lock:
            if self._engine.runtime.is_fresh:
                if self._stateful and self._was_loaded:
                    message = "the state was lost when the worker failed or was closed; make a new instance"
                    raise StageError(Verdict.ERROR, Stage.LOAD, message)
                self.load(self.parameters)
            with self._on_device() as runtime:
                outputs: list[np.ndarray] = runtime.call(function, inputs, self._limits)
        for output, declared in zip(outputs, results, strict=True):
            if output.dtype != declared.dtype:
                message = f"IREE returned {output.dtype} for a result of {declared}"
                raise StageError(Verdict.MISMATCH, Stage.RUN, message)
        return outputs

    def close(self) -> None:
        self._engine.close()
