"""What the engine asks of a backend: probe, compile and load. Each further ability is a protocol of its own.

A backend has an ability if it has all the members of that protocol. It need not inherit from any of them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from harness.backends.process.child import Limits
from harness.core.artifact import Artifact, Figures, Profile
from harness.core.failure import Blamed, Failure
from harness.core.outcome import Outcome
from harness.core.target import Target
from harness.core.timeline import Recording
from harness.core.timing import Stopwatch
from harness.core.trial import Arrays

ParameterValues = Mapping[str, np.ndarray | Path]  # by name: the value, or the archive on this machine that holds it


class Instance(Protocol):
    """A loaded artifact, with its state."""

    def call(self, function: str, inputs: Arrays, limits: Limits) -> list[np.ndarray]:
        """Runs one function of the module, and returns its results.

        Args:
            function: Its name, such as `main`.
            inputs: Its arguments, as NumPy arrays.
            limits: The seconds and the memory that the call may take.

        Raises:
            StageError: If the call fails, crashes or hangs.
        """


@runtime_checkable
class WatchesArguments(Protocol):
    """An instance whose calls get buffers that they could write to."""

    def overwritten(self, limits: Limits) -> list[int]:
        """The arguments of the last call that are no longer what they were on the device."""


@runtime_checkable
class TimesCalls(Protocol):
    """An instance that can be benchmarked."""

    def time(self, function: str, inputs: Arrays, limits: Limits, stopwatch: Stopwatch) -> Figures:
        """The seconds of the last load, and of a steady call and its transfers."""


@runtime_checkable
class Backend(Protocol):
    """It must run no program in this process. WorkerBackend has a `probe` and a `load` that see to that."""

    def probe(self, target: Target) -> Target:
        """Returns a copy of the target with its `description`, or with the `absence` that says why it is absent.

        Args:
            target: The device's row, the number of its card and the config.
        """

    def compile(self, module: str, target: Target, limits: Limits) -> Artifact:
        """Compiles a module. It always really does, since the engine does the caching.

        Args:
            module: StableHLO, as MLIR text.
            target: What to compile for. Its device may be absent.
            limits: The seconds and the memory that the compile may take.

        Raises:
            StageError: If the compiler refuses the module, crashes or hangs.
        """

    def load(self, artifact: Artifact, target: Target, limits: Limits, parameters: ParameterValues) -> Instance:
        """Returns a new instance of an artifact, in its first state.

        Args:
            artifact: What `compile` gave.
            target: Where to load it.
            limits: The seconds and the memory that the load may take.
            parameters: For each parameter of the module, its value or the path of the archive that holds it.

        Raises:
            StageError: If it cannot be loaded.
        """


class Host(Protocol):
    """The process in which a target's instances live."""

    @property
    def is_fresh(self) -> bool:
        """Whether no program has had the chance to corrupt it."""

    def holds(self, artifact: Artifact, target: Target) -> bool:
        """Whether the last instance of this artifact is still there."""

    def restart(self) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class KeepsWorkers(Protocol):
    """Its programs share a process, so a failure is confirmed in a fresh one."""

    def host(self, target: Target) -> Host: ...

    def close(self) -> None: ...


@runtime_checkable
class TakesWeights(Protocol):
    """It is given `harness.weights` as IREE's named parameters, once for each load. Otherwise they stay arguments."""

    takes_weights: bool


@runtime_checkable
class FillsInConstants(Protocol):
    """It gives its compiler a module through `large_constants.write_module`, so no text holds a large constant."""

    fills_in_constants: bool


@runtime_checkable
class KeepsResults(Protocol):
    """A result can stay in its worker, under a number, and be an argument of a later call."""

    def call_keeping(
        self,
        target: Target,
        function: str,
        inputs: Sequence[np.ndarray | int],
        kept: Sequence[tuple[int, int]],
        released: Sequence[int],
        limits: Limits,
    ) -> list[Any]:
        """Calls the last instance. `kept` pairs a result's position with its number, and gives only its shape back."""

    def kept_result(self, target: Target, number: int, limits: Limits) -> np.ndarray: ...


@runtime_checkable
class DumpsIr(Protocol):
    """A case's `ir=` can check its phases. Otherwise only the patterns for the export apply."""

    @property
    def phases(self) -> Collection[str]: ...

    def compile_dumping(self, module: str, target: Target, limits: Limits, phases: Collection[str]) -> Artifact:
        """As `compile`, and the artifact has the IR of these phases."""


@runtime_checkable
class Cacheable(Protocol):
    """Its artifacts are kept between runs, and shared by the devices that they suit."""

    def identity(self, module: str, target: Target) -> str:
        """All that shapes the artifact, such as the compiler's version and the chip.

        The engine adds the module's text, and the config's flags and compiler.
        """

    def is_reusable(self, target: Target) -> bool:
        """False if the config asks for what only a compile of its own gives, such as a dump."""

    def side_files(self, target: Target) -> Mapping[str, str] | None:
        """Digests of the files that a compile may read or write, and that its identity leaves out.

        None if it cannot be known what a compile depends on, so that nothing is to be kept between runs.
        """


@runtime_checkable
class CompilesBatches(Cacheable, Protocol):
    """Several small modules may share an artifact. `load` then puts its `prefix` before each function's name."""

    def compile_batch(self, module: str, target: Target, limits: Limits) -> Artifact:
        """As `compile`, but in the background, where CPU time counts for more than wall time."""


@runtime_checkable
class HasCompiler(Protocol):
    """It drives a compiler that takes a config's flags, and that the user can replace with their own build."""

    def check(self, target: Target) -> None:
        """Raises UsageError if the target's config cannot work: that is no failure of every case."""

    def flags(self, target: Target, module: str) -> list[str]:
        """All that the compiler is told."""

    def needed_flags(self, module: str) -> tuple[str, ...]:
        """Those of our flags without which the backend's own tools would get the module wrong."""

    def compiler_version(self, target: Target) -> str | None:
        """None for the compiler that was installed."""

    def compiler_digest(self, target: Target, is_portable: bool) -> str:
        """Of the compiler's files. A portable one is the same for a copy, and may miss a rebuild."""


@runtime_checkable
class Profiles(Protocol):
    """Its compiler can say what it made, and where its time went."""

    def compile_counting(self, module: str, target: Target, limits: Limits, phases: Collection[str]) -> Artifact:
        """As `compile_dumping`, and the artifact's figures also count its kernels."""

    def profile(self, module: str, target: Target, limits: Limits) -> Profile: ...


@dataclass(frozen=True)
class Request:
    """For a recording of some calls of one function."""

    target: Target
    limits: Limits  # for each call
    parameters: Mapping[str, np.ndarray]
    function: str
    inputs: Arrays
    calls: int


@runtime_checkable
class RecordsDispatches(Protocol):
    """`harness profile` can say where the time of its calls goes. harness/ir/schedules.py reads its schedules."""

    def schedule(self, module: str, target: Target, limits: Limits) -> str:
        """What the compiler makes the module dispatch, with the module's locations."""

    def has_profiler(self, target: Target) -> bool: ...

    def profiled(self, artifact: Artifact, request: Request) -> Recording:
        """By the device's own profiler, which names each span for its dispatch."""

    def stepped(self, steps: str, request: Request) -> Recording:
        """Of a schedule that was cut into steps, which name the spans. Every device can do this."""


@runtime_checkable
class CrossCompiles(Protocol):
    """A config's flags can make it compile for another machine than the device's."""

    def under_its_config(self, target: Target) -> Target:
        """For a target that was probed under another config. It is absent if it cannot run what this one compiles."""


@runtime_checkable
class RunsBinaries(Protocol):
    """A case's `artifact=` can stand in for its compile."""

    def misfit(self, artifact: Artifact, target: Target) -> str | None:
        """Why a binary that the user built is not for this device."""


@runtime_checkable
class ExplainsFailures(Protocol):
    def cause(self, outcome: Outcome, blamed: Blamed, module: str, target: Target, limits: Limits) -> str:
        """In plain words."""


@runtime_checkable
class WritesScripts(Protocol):
    def script(self, failure: Failure, calls: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """Files that repeat a failure with the backend's own tools. `calls` are as its folder stores them."""
