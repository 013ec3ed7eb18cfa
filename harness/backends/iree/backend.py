"""IREE as a backend."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from harness.backends.base import Instance, ParameterValues, Request
from harness.backends.cache import content_key
from harness.backends.in_worker import PROBE_LIMITS, WorkerBackend
from harness.backends.iree import emulator, processors, profile, recording
from harness.backends.iree.causes import plain_cause, where_it_stops
from harness.backends.iree.compiler import KEEP_F64, PHASES, Compiler
from harness.backends.iree.devices import with_known_chip, with_vulkan_chip
from harness.backends.iree.identity import fingerprint
from harness.backends.iree.rows import runtime_flags
from harness.backends.iree.script import script_files
from harness.backends.process.child import Limits
from harness.backends.process.transport import Transport
from harness.core.artifact import Artifact, Profile
from harness.core.config import Config
from harness.core.cpu_flags import CPU_FLAG, architecture_of, value_of
from harness.core.errors import StageError, UsageError
from harness.core.failure import Blamed, Failure
from harness.core.machine import Processor, this_architecture
from harness.core.mapped import file_holding
from harness.core.outcome import Kind, Outcome, Stage, Verdict
from harness.core.target import Target
from harness.core.timeline import Recording
from harness.core.weights import scope_and_key

if TYPE_CHECKING:
    from harness.backends.iree.service import RuntimeService  # noqa: F401  (the base class names it)


def _needs_emulator(target: Target) -> bool:
    return not target.device.runner and target.device.architecture not in ("", this_architecture())


class Iree(WorkerBackend["RuntimeService"]):
    title = "the IREE runtime"
    service = "harness.backends.iree.service"
    phases = PHASES
    takes_weights = fills_in_constants = True

    def __init__(self) -> None:
        super().__init__()
        self._compilers: dict[tuple[str | None, tuple[str, ...]], Compiler] = {}
        self._emulators: dict[str, Transport] = {}  # by the CPU that each plays

    def compiler(self, target: Target) -> Compiler:
        key = target.config.compiler, target.config.flags
        if key not in self._compilers:
            self._compilers[key] = Compiler(*key)
        return self._compilers[key]

    def compile(self, module: str, target: Target, limits: Limits) -> Artifact:
        return self.compiler(target).compile(module, target, limits)

    def compile_dumping(self, module: str, target: Target, limits: Limits, phases: Collection[str]) -> Artifact:
        return self.compiler(target).compile(module, target, limits, phases)

    def compile_counting(self, module: str, target: Target, limits: Limits, phases: Collection[str]) -> Artifact:
        return profile.compile_counting(self.compiler(target), module, target, limits, phases)

    def compile_batch(self, module: str, target: Target, limits: Limits) -> Artifact:
        return self.compiler(target).compile(module, target, limits, lean=True)

    def probe(self, target: Target) -> Target:
        target = replace(target, chip=target.chip or target.device.default_chip)
        if _needs_emulator(target) and (absence := emulator.absence()):
            return replace(target, absence=absence)
        target = super().probe(target)
        if target.absence is not None:
            return replace(target, absence=re.sub(r"^\S*?:\d+: [A-Z_]+; ", "", target.absence).rstrip(": "))
        if target.device.runner or target.device.architecture:
            target = self._with_its_machine(target)
        plain = replace(target, config=Config(compiler=target.config.compiler))
        if absence := target.absence or self._why_it_cannot_run(plain):
            return replace(target, absence=absence)
        if not any("{chip}" in flag for flag in target.device.flags):
            return target
        compiler = Compiler(target.config.compiler)  # the user's flags are for the user's programs
        if target.device.driver == "vulkan":
            return with_vulkan_chip(target, compiler)
        try:
            chip = self.host(target).worker.ask(Stage.LOAD, PROBE_LIMITS).chip(target.device.driver, target.index)
        except StageError as error:
            return replace(target, absence=f"cannot read the chip of {target.description}: {error.outcome.message}")
        described = replace(target, description=f"{target.description} ({chip})")
        return with_known_chip(described, chip, compiler)

    def _with_its_machine(self, target: Target) -> Target:
        try:
            processor, runtime = self.host(target).worker.ask(Stage.LOAD, PROBE_LIMITS).machine()
        except StageError as error:
            return replace(target, absence=error.outcome.message)
        target = replace(target, runtime=runtime if target.device.runner else "")
        return processors.on_processor(target, Processor(*processor), _needs_emulator(target))

    def under_its_config(self, target: Target) -> Target:
        if target.runtime or _needs_emulator(target):
            target = processors.with_the_configs_cpu(target)
        return replace(target, absence=self._why_it_cannot_run(target)) if target.present else target

    def _why_it_cannot_run(self, target: Target) -> str | None:
        if target.runtime and (problem := processors.other_release(target.runtime, self.compiler(target).version)):
            return problem
        built = architecture_of((*target.flags, *target.config.flags))  # a bundle's host has no compiler
        there = target.device.architecture or this_architecture()
        if built in ("", there):
            return None
        emulated = ", or use --device cpu-aarch64" if built == emulator.ARCHITECTURE else ""
        return f"it is compiled for {built}, and its CPU is {there}. Give a device a runner to such a machine{emulated}"

    def transport(self, target: Target) -> Transport:
        if not _needs_emulator(target):
            return super().transport(target)
        cpu = value_of(CPU_FLAG, (*target.flags, *target.config.flags))
        if cpu not in self._emulators:
            self._emulators[cpu] = self.through(*emulator.command(cpu), shares_disk=True)
        return self._emulators[cpu]

    def load(self, artifact: Artifact, target: Target, limits: Limits, parameters: ParameterValues) -> Instance:
        """The runtime maps a file of weights itself, as it will where they are shipped."""
        files = {
            name: file for name, each in parameters.items() if (file := file_holding(each, scope_and_key(name)[1]))
        }
        try:
            for file in set(files.values()):
                file.check_unchanged()
        except UsageError as error:
            raise StageError(Verdict.ERROR, Stage.LOAD, str(error), kind=Kind.USAGE) from None
        return super().load(artifact, target, limits, {**parameters, **{name: at.path for name, at in files.items()}})

    def call_keeping(
        self,
        target: Target,
        function: str,
        inputs: Sequence[Any],
        kept: Sequence[tuple[int, int]],
        released: Sequence[int],
        limits: Limits,
    ) -> list[Any]:
        runtime = self.host(target).worker.ask(Stage.RUN, limits)
        return runtime.call_keeping(target.device_name, function, inputs, kept, released)

    def kept_result(self, target: Target, number: int, limits: Limits) -> Any:
        return self.host(target).worker.ask(Stage.RUN, limits).kept_result(number)

    def environment(self, target: Target) -> Mapping[str, str]:
        variables = {"IREE_PY_RUNTIME_FLAGS": " ".join(flags)} if (flags := runtime_flags(target)) else {}
        if target.config.runtime:
            folders = filter(None, [target.config.runtime, os.environ.get("PYTHONPATH")])
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        return variables

    def check(self, target: Target) -> None:
        self.compiler(target).check_flags()

    def misfit(self, artifact: Artifact, target: Target) -> str | None:
        from harness.backends.iree.binaries import device_misfit  # loads IREE's runtime

        return device_misfit(artifact.binary, target)

    def flags(self, target: Target, module: str) -> list[str]:
        return self.compiler(target).flags(target, module)

    def needed_flags(self, module: str) -> tuple[str, ...]:
        return (KEEP_F64,) if "f64>" in module or ": f64" in module else ()

    def compiler_version(self, target: Target) -> str | None:
        """The installed package has another name for its version than its own banner."""
        if not target.config.compiler:
            return None
        version = self.compiler(target).version
        return None if version == self.compiler(Target(target.device)).version else version

    def compiler_digest(self, target: Target, is_portable: bool) -> str:
        files = self.compiler(target).ingredients(target).files
        return content_key(sorted(fingerprint(each, with_times=not is_portable) for each in files))

    def identity(self, module: str, target: Target) -> str:
        return self.compiler(target).identity(module, target)

    def is_reusable(self, target: Target) -> bool:
        return not self.compiler(target).has_side_effects

    def side_files(self, target: Target) -> Mapping[str, str] | None:
        found = self.compiler(target).ingredients(target)
        return {name: fingerprint(path) for name, path in found.data.items()} if found.is_whole else None

    def profile(self, module: str, target: Target, limits: Limits) -> Profile:
        return profile.profile(self.compiler(target), module, target, limits)

    def schedule(self, module: str, target: Target, limits: Limits) -> str:
        return recording.schedule(self.compiler(target), module, target, limits)

    def has_profiler(self, target: Target) -> bool:
        return target.device.driver in recording.PROFILED_EVENTS

    def profiled(self, artifact: Artifact, request: Request) -> Recording:
        return recording.profiled(self, artifact, request)

    def stepped(self, steps: str, request: Request) -> Recording:
        return recording.stepped(self, self.compiler(request.target), steps, request)

    def cause(self, outcome: Outcome, blamed: Blamed, module: str, target: Target, limits: Limits) -> str:
        cause = plain_cause(outcome, blamed)
        is_silent = outcome.stage is Stage.COMPILE and outcome.verdict in (Verdict.TIMEOUT, Verdict.CRASH)
        return (
            cause + where_it_stops(self.compiler(target), module, target, limits, outcome.verdict)
            if is_silent
            else cause
        )

    def script(self, failure: Failure, calls: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        return script_files(failure, calls)
