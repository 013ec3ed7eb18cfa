"""Gets the artifact for a module: from memory, from the cache, or by compiling it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from harness.backends.base import Cacheable, CompilesBatches, DumpsIr, Profiles
from harness.backends.cache import Cache, content_key
from harness.backends.process.child import Limits
from harness.backends.registry import Backends
from harness.core.artifact import Artifact
from harness.core.errors import StageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.recent import Recent
from harness.core.target import Target
from harness.core.timing import Stopwatch

_REMEMBERED = 256
_REMEMBERED_BYTES = 2**27
_MACHINE_TROUBLE = re.compile(
    r"No space|allocate memory|Permission denied|No such file|temporarily|Too many open|quota|failed to link"
)

Compilation = Artifact | Outcome


class Builder:
    """Several threads may use it at once."""

    def __init__(self, backends: Backends, cache: Cache) -> None:
        self.backends, self.cache = backends, cache
        self._recent: Recent[str, Compilation] = Recent(_REMEMBERED, _REMEMBERED_BYTES, _held_bytes)

    def artifact(
        self,
        module: str,
        target: Target,
        limits: Limits,
        phases: Collection[str] = (),
        stopwatch: Stopwatch | None = None,
        is_batch: bool = False,
    ) -> Artifact:
        """Raises StageError, also for a failure that is remembered."""
        if stopwatch:
            return self._compile(module, target, limits, phases, counts=stopwatch.counts)
        key = self.key(module, target, phases)
        result = self.recall(key, target, limits)
        if result is None:
            before = self._side_files(target)
            try:
                result = self._compile(module, target, limits, phases, is_batch=is_batch)
            except StageError as error:
                result = error.outcome
            self._remember(key, result, limits)
            if before is not None:
                # One that the compile changed is its log. Any other may have been read.
                self._store(key, result, dict(before.items() & (self._side_files(target) or {}).items()))
        if isinstance(result, Outcome):
            raise StageError.of(result)
        return result

    def _compile(
        self,
        module: str,
        target: Target,
        limits: Limits,
        phases: Collection[str],
        counts: bool = False,
        is_batch: bool = False,
    ) -> Artifact:
        backend = self.backends.of(target)
        if counts and isinstance(backend, Profiles):
            return backend.compile_counting(module, target, limits, phases)
        if phases and isinstance(backend, DumpsIr):
            return backend.compile_dumping(module, target, limits, phases)
        if is_batch and isinstance(backend, CompilesBatches):
            return backend.compile_batch(module, target, limits)
        return backend.compile(module, target, limits)

    def key(self, module: str, target: Target, phases: Collection[str] = ()) -> str:
        """Equal for two compiles that give the same artifact. No backend can leave the config out of it.

        A config's export and rewrites have acted on the module already, and its name is only a label.
        """
        backend, config = self.backends.of(target), target.config
        identity = backend.identity(module, target) if isinstance(backend, Cacheable) else repr(target)
        return content_key(
            target.device.backend, identity, config.compiler, config.flags, sorted(phases), module.encode()
        )

    def _side_files(self, target: Target) -> Mapping[str, str] | None:
        """None if the target's compiles are not kept between runs."""
        backend = self.backends.of(target)
        return backend.side_files(target) if isinstance(backend, Cacheable) and backend.is_reusable(target) else None

    def recall(self, key: str, target: Target, limits: Limits) -> Compilation | None:
        if (result := self._recent.get(f"{key} {limits}")) is not None:
            return result
        entry = self.cache.get(key)
        if entry is None or entry["seconds"] > limits.seconds or entry["peak"] > (limits.memory or entry["peak"]):
            return None
        if entry["read"] and not entry["read"].items() <= (self._side_files(target) or {}).items():
            return None
        if "lines" in entry:
            failure = Outcome(Verdict.ERROR, Stage.COMPILE, entry["error"], entry["log"])
            return replace(failure, lines=tuple(entry["lines"]), symbols=tuple(entry["symbols"]))
        return self._remember(key, Artifact(bytes(entry["binary"]), entry["ir"]), limits) if "binary" in entry else None

    def _remember(self, key: str, result: Compilation, limits: Limits) -> Compilation:
        return self._recent.put(f"{key} {limits}", result)

    def _store(self, key: str, result: Compilation, read: Mapping[str, str]) -> None:
        if isinstance(result, Artifact):
            seconds, peak = (result.figures.get(name, 0) for name in ("compile_seconds", "compile_peak_bytes"))
            self.cache.put(
                key, {"binary": result.binary, "ir": result.ir, "seconds": seconds, "peak": peak, "read": read}
            )
        # Only a diagnostic about the module itself is sure to come again. Crashes and timeouts are always retried.
        elif result.verdict is Verdict.ERROR and result.lines and not _MACHINE_TROUBLE.search(result.log):
            blame = {"lines": result.lines, "symbols": result.symbols, "read": read}
            self.cache.put(key, {"error": result.message, "log": result.log, **blame, "seconds": 0, "peak": 0})


def _held_bytes(result: Compilation) -> int:
    return len(result.binary) + sum(map(len, result.ir.values())) if isinstance(result, Artifact) else 0
