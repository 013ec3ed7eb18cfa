"""Loads and calls artifacts in the runtime worker."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.process.child import Limits
from harness.backends.process.worker import Worker
from harness.core.outcome import Stage
from harness.core.target import Device, Target


@dataclass
class _Host:
    worker: Worker
    loaded: dict[str, bytes] = field(default_factory=dict)  # the artifacts, by device

    def close(self) -> None:
        self.worker.close()
        self.loaded.clear()


class Runtime:
    """GPU drivers get a worker of their own, paused when idle: an open Vulkan device keeps two threads spinning."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._cpu, self._gpu = (
            _Host(Worker("the IREE runtime", "harness.backends.iree.service", env, pauses)) for pauses in (False, True)
        )
        self._host = self._cpu
        self._slot = ""

    def select(self, device: Device) -> None:
        """Chooses the worker that the other members speak of."""
        self._host = self._cpu if device.driver.startswith("local") else self._gpu

    @property
    def worker(self) -> Worker:
        return self._host.worker

    @property
    def is_fresh(self) -> bool:
        """Whether no program has had the chance to corrupt the worker."""
        return not self.worker.running or not self._host.loaded

    def load(
        self, target: Target, artifact: bytes, limits: Limits, reuse: bool = False, parameters: Sequence[Any] = ()
    ) -> None:
        """Makes an instance of the module for the calls that follow: a new one, unless `reuse` allows the last."""
        self.select(target.device)
        if not self.worker.running:
            self._host.loaded.clear()
        self._slot = target.name
        if reuse and self._host.loaded.get(self._slot) is artifact:
            return
        self._host.loaded[self._slot] = b""
        where = {"slot": self._slot, "driver": target.device.driver, "index": target.index}
        self.worker.ask("load", Stage.LOAD, limits, artifact=artifact, parameters=list(parameters), **where)
        self._host.loaded[self._slot] = artifact

    def call(self, function: str, inputs: Sequence[np.ndarray], limits: Limits) -> list[np.ndarray]:
        return self.worker.ask("call", Stage.RUN, limits, slot=self._slot, function=function, inputs=list(inputs))

    def time_call(
        self, function: str, inputs: Sequence[np.ndarray], limits: Limits, budget: float, whole: bool = False
    ) -> dict[str, float]:
        """The seconds of the last load, and of a steady call and its transfers: apart, or as a whole."""
        call = {"slot": self._slot, "function": function, "inputs": list(inputs)}
        return self.worker.ask("time_round_trip" if whole else "time_call", Stage.RUN, limits, budget=budget, **call)

    def replace_worker(self) -> None:
        """After any failure: a worker that survived one may be corrupt."""
        self._host.close()
        self.worker.start()

    def close(self) -> None:
        self._cpu.close()
        self._gpu.close()


def turn_on(target: Target) -> contextlib.AbstractContextManager[Any]:
    """Held while a program runs, so that this user's workers take turns on one GPU."""
    if not target.device.exclusive:
        return contextlib.nullcontext()
    from filelock import FileLock  # slow to import, and most runs have no GPU

    return FileLock(
        Path(tempfile.gettempdir()) / f"harness-{os.getuid()}-{target.device.driver}-{target.index or 0}.lock"
    )
