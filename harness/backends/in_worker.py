"""A backend whose programs run in a worker process: the parent's side, and what it asks of the worker."""

import abc
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from harness.backends.base import Instance, ParameterValues
from harness.backends.process.child import Limits
from harness.backends.process.transport import LOCAL, Transport
from harness.backends.process.worker import Worker
from harness.backends.remote.runner import Runner
from harness.core.artifact import Artifact, Figures
from harness.core.errors import StageError
from harness.core.outcome import Kind, Stage
from harness.core.target import Target
from harness.core.timing import Stopwatch, steady_seconds
from harness.core.trial import Arrays

PROBE_LIMITS = Limits(seconds=60)


class Runtime(Protocol):
    """What a backend's worker serves. It holds one loaded artifact in each slot that the parent names.

    A subclass writes probe, load and call, and may keep the rest.
    """

    @abc.abstractmethod
    def probe(self, driver: str, index: int | None) -> str:
        """Opens the device and returns its name. Any exception says why it is absent."""

    @abc.abstractmethod
    def load(
        self, slot: str, driver: str, index: int | None, artifact: bytes, parameters: list[tuple[str, np.ndarray | str]]
    ) -> None:
        """A parameter is its name, with an array or the worker's own path of the archive that holds it."""

    @abc.abstractmethod
    def call(self, slot: str, function: str, inputs: list[np.ndarray]) -> list[np.ndarray]: ...

    def overwritten(self) -> list[int]:
        """The arguments that the last call changed. A runtime that cannot tell is not checked for that."""
        return []

    def time_call(self, slot: str, function: str, inputs: list[np.ndarray], budget: float, whole: bool) -> Figures:
        """By metric. Only `call_seconds`, of a `whole` call with its transfers, can be timed without help."""
        return {"call_seconds": steady_seconds(lambda: self.call(slot, function, inputs), budget)} if whole else {}


SomeRuntime = TypeVar("SomeRuntime", bound=Runtime, covariant=True)


@dataclass(frozen=True)
class WorkerInstance:
    """It lasts until the next artifact is loaded on its device."""

    worker: Worker[Runtime]
    slot: str
    prefix: str

    def call(self, function: str, inputs: Arrays, limits: Limits) -> list[np.ndarray]:
        return self.worker.ask(Stage.RUN, limits).call(self.slot, self.prefix + function, list(inputs))

    def overwritten(self, limits: Limits) -> list[int]:
        return self.worker.ask(Stage.RUN, limits).overwritten()

    def time(self, function: str, inputs: Arrays, limits: Limits, stopwatch: Stopwatch) -> Figures:
        runtime = self.worker.ask(Stage.RUN, limits)
        return runtime.time_call(self.slot, self.prefix + function, list(inputs), stopwatch.budget, stopwatch.whole)


class WorkerHost(Generic[SomeRuntime]):
    """A worker, and what is loaded in it."""

    def __init__(self, worker: Worker[SomeRuntime]) -> None:
        self.worker = worker
        self._loaded: dict[str, bytes] = {}  # the binaries, by device

    @property
    def is_fresh(self) -> bool:
        return not self.worker.running or not self._loaded

    def load(self, artifact: Artifact, target: Target, limits: Limits, parameters: ParameterValues) -> WorkerInstance:
        """A new instance, but for the members of a batch, which have no state and share one."""
        if not self.worker.running:
            self._loaded.clear()
        slot = target.device_name
        if not (artifact.prefix and self._loaded.get(slot) is artifact.binary):
            self._loaded[slot] = b""
            files = {each for each in parameters.values() if isinstance(each, Path)}
            placed = {file: self.worker.place(file, Stage.LOAD, limits) for file in files}
            values = [(name, placed[each] if isinstance(each, Path) else each) for name, each in parameters.items()]
            self.worker.ask(Stage.LOAD, limits).load(slot, target.device.driver, target.index, artifact.binary, values)
            self._loaded[slot] = artifact.binary
        return WorkerInstance(self.worker, slot, artifact.prefix)

    def holds(self, artifact: Artifact, target: Target) -> bool:
        return self.worker.running and self._loaded.get(target.device_name) is artifact.binary

    def restart(self) -> None:
        """After any failure: a worker that survived one may be corrupt."""
        self.close()
        self.worker.start()

    def close(self) -> None:
        self.worker.close()
        self._loaded.clear()


class WorkerBackend(abc.ABC, Generic[SomeRuntime]):
    """A subclass writes `compile`, and names the module that calls `serve` with its Runtime when it is run."""

    service: str  # the name of that module
    title = "the worker"  # what messages call it

    def __init__(self) -> None:
        self._hosts: dict[Hashable, WorkerHost[SomeRuntime]] = {}
        self._runners: dict[Hashable, Runner] = {}

    @abc.abstractmethod
    def compile(self, module: str, target: Target, limits: Limits) -> Artifact: ...

    def probe(self, target: Target) -> Target:
        try:
            description = (
                self.host(target).worker.ask(Stage.LOAD, PROBE_LIMITS).probe(target.device.driver, target.index)
            )
        except StageError as error:
            lines = error.outcome.message.splitlines()
            return replace(target, absence="\n".join(lines if error.outcome.kind is Kind.CONNECTION else lines[:1]))
        return replace(target, description=description, absence=None)

    def load(self, artifact: Artifact, target: Target, limits: Limits, parameters: ParameterValues) -> Instance:
        return self.host(target).load(artifact, target, limits, parameters)

    def environment(self, target: Target) -> Mapping[str, str]:
        """The variables that the target's worker gets."""
        return {}

    def transport(self, target: Target) -> Transport:
        """How the target's worker is reached. Targets can share a worker only if theirs are equal."""
        return self.through(target.device.runner, target.device.python) if target.device.runner else LOCAL

    def through(self, command: tuple[str, ...], python: str, shares_disk: bool = False) -> Transport:
        """The transport for a runner, which is closed with this backend."""
        if (command, python) not in self._runners:
            self._runners[command, python] = Runner(command, python, shares_disk)
        return self._runners[command, python]

    def host(self, target: Target) -> WorkerHost[SomeRuntime]:
        """The drivers that use the CPU share a worker."""
        driver, environment, transport = target.device.driver, self.environment(target), self.transport(target)
        key = (transport, driver.partition("-")[0], *environment.items())
        if key not in self._hosts:
            # Under Vulkan two of the runtime's threads spin while it is idle, so that worker is paused between calls.
            pauses = driver == "vulkan"
            self._hosts[key] = WorkerHost(Worker(self.title, self.service, environment, transport, pauses))
        return self._hosts[key]

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
        for runner in self._runners.values():
            runner.close()
