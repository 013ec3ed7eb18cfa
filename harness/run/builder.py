"""Gets the artifact for a module: from memory, from the cache, or by compiling it."""

import re
import threading
from collections import OrderedDict
from collections.abc import Collection

from harness.backends.cache import Cache
from harness.backends.iree.compiler import MODULE_FILE, Artifact, Compiler
from harness.backends.process.child import Limits
from harness.core.errors import StageError
from harness.core.outcome import Stage, Verdict
from harness.core.target import Target

_REMEMBERED = 256
_REMEMBERED_BYTES = 2**27
_MACHINE_TROUBLE = re.compile(
    r"No space|allocate memory|Permission denied|No such file|temporarily|Too many open|quota"
)
BLAMED_LINE = re.compile(rf"^{re.escape(MODULE_FILE)}:(\d+):\d+: error", re.MULTILINE)


class Builder:
    """Several threads may use it at once."""

    def __init__(self, compiler: Compiler, cache: Cache) -> None:
        self.compiler = compiler
        self.cache = Cache(None) if compiler.has_side_effects else cache
        self._recent: OrderedDict[str, Artifact | StageError] = OrderedDict()
        self._lock = threading.Lock()

    def build(
        self, module: str, target: Target, limits: Limits, phases: Collection[str] = (), lean: bool = False
    ) -> Artifact:
        key = self.compiler.key(module, target, phases)
        built = self.recall(key, limits)
        if built is None:
            try:
                built = self.compiler.compile(module, target, limits, phases, lean=lean)
            except StageError as error:
                built = error
            self._store(key, built, limits)
        if isinstance(built, StageError):
            raise built
        return built

    def recall(self, key: str, limits: Limits) -> Artifact | StageError | None:
        if (built := self._recent.get(f"{key} {limits}")) is not None:
            return built
        entry = self.cache.get(key)
        if entry is None or entry["seconds"] > limits.seconds or entry["peak"] > (limits.memory or entry["peak"]):
            return None
        if "error" in entry:
            return StageError(Verdict.ERROR, Stage.COMPILE, entry["error"], entry["log"])
        return self._remember(key, Artifact(bytes(entry["binary"]), entry["ir"]), limits)

    def _remember(self, key: str, built: Artifact | StageError, limits: Limits) -> Artifact | StageError:
        with self._lock:
            self._recent[f"{key} {limits}"] = built
            while len(self._recent) > _REMEMBERED or (len(self._recent) > 1 and self._held_bytes() > _REMEMBERED_BYTES):
                self._recent.popitem(last=False)
        return built

    def _held_bytes(self) -> int:
        artifacts = [each for each in self._recent.values() if isinstance(each, Artifact)]
        return sum(len(each.binary) + sum(map(len, each.ir.values())) for each in artifacts)

    def _store(self, key: str, built: Artifact | StageError, limits: Limits) -> None:
        self._remember(key, built, limits)
        if isinstance(built, Artifact):
            seconds, peak = (built.cost.wall_seconds, built.cost.peak_bytes) if built.cost else (0, 0)
            self.cache.put(key, {"binary": built.binary, "ir": built.ir, "seconds": seconds, "peak": peak})
            return
        # Only a diagnostic about the module itself is sure to come again. Crashes and timeouts are always retried.
        failure = built.outcome
        if (
            failure.verdict is Verdict.ERROR
            and BLAMED_LINE.search(failure.log)
            and not _MACHINE_TROUBLE.search(failure.log)
        ):
            self.cache.put(key, {"error": failure.message, "log": failure.log, "seconds": 0, "peak": 0})
