"""Gets the artifact for a module: from memory, from the cache, from a batch, or by compiling it alone."""

import bisect
import re
from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from harness.model.device import Target
from harness.model.errors import StageError, UsageError
from harness.model.result import Stage, Verdict
from harness.toolchain.cache import Cache
from harness.toolchain.compiler import MODULE_FILE, Artifact, Compiler
from harness.toolchain.process import Limits

BATCH_SIZE = 32
LARGEST_BATCHED_MODULE = 2**16
_SMALLEST_RETRIED = 12  # where failures are this dense, more tries cost more than they save
_REMEMBERED = 64
_REMEMBERED_BYTES = 2**27
_MACHINE_TROUBLE = re.compile(
    r"No space|allocate memory|Permission denied|No such file|temporarily|Too many open|quota"
)
_BLAMED_LINE = re.compile(rf"^{re.escape(MODULE_FILE)}:(\d+):\d+: error", re.MULTILINE)


@dataclass(frozen=True)
class Share:
    """One module's part of an artifact that was compiled from several."""

    artifact: Artifact
    prefix: str  # before the name of each of its functions


class Builder:
    def __init__(self, compiler: Compiler, cache: Cache) -> None:
        self._compiler = compiler
        self._cache = Cache(None) if compiler.has_side_effects else cache
        self._recent: OrderedDict[str, Artifact | StageError] = OrderedDict()
        self._shares: OrderedDict[str, Share | None] = OrderedDict()  # None: it is to be compiled alone

    def build(self, module: str, target: Target, limits: Limits, phases: Collection[str] = ()) -> Artifact:
        key = self._compiler.key(module, target, phases)
        built = self._recall(key, limits)
        if built is None:
            try:
                built = self._compiler.compile(module, target, limits, phases)
            except StageError as error:
                built = error
            self._store(key, built, limits)
        if isinstance(built, StageError):
            raise built
        return built

    def _recall(self, key: str, limits: Limits) -> Artifact | StageError | None:
        if (built := self._recent.get(f"{key} {limits}")) is not None:
            return built
        entry = self._cache.get(key)
        if entry is None or entry["seconds"] > limits.seconds or entry["peak"] > (limits.memory or entry["peak"]):
            return None
        if "error" in entry:
            return StageError(Verdict.ERROR, Stage.COMPILE, entry["error"], entry["log"])
        return self._remember(key, Artifact(bytes(entry["binary"]), entry["ir"]), limits)

    def _remember(self, key: str, built: Artifact | StageError, limits: Limits) -> Artifact | StageError:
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
            self._cache.put(key, {"binary": built.binary, "ir": built.ir, "seconds": seconds, "peak": peak})
            return
        # Only a diagnostic about the module itself is sure to come again. Crashes and timeouts are always retried.
        failure = built.outcome
        if (
            failure.verdict is Verdict.ERROR
            and _BLAMED_LINE.search(failure.log)
            and not _MACHINE_TROUBLE.search(failure.log)
        ):
            self._cache.put(key, {"error": failure.message, "log": failure.log, "seconds": 0, "peak": 0})

    def is_settled(self, module: str, target: Target, limits: Limits) -> bool:
        """Whether it is known already how this module is compiled: in which batch, or alone."""
        key = self._compiler.key(module, target)
        if key in self._shares:
            return True
        if self._recall(key, limits) is not None:
            self._assign(key, None)
        elif (link := self._cache.get(f"{key}-share")) and isinstance(
            batch := self._recall(link["batch"], limits), Artifact
        ):
            self._assign(key, Share(batch, link["prefix"]))
        return key in self._shares

    def share(self, module: str, target: Target) -> Share | None:
        return self._shares.get(self._compiler.key(module, target))

    def _assign(self, key: str, share: Share | None) -> None:
        self._shares[key] = share
        if len(self._shares) > 16 * BATCH_SIZE:
            self._shares.popitem(last=False)

    def build_together(self, modules: Sequence[str], target: Target, limits: Limits) -> None:
        """Compiles modules as one, to pay the compiler's fixed cost once. Any that fail are left to go alone."""
        from harness.frontend.mlir import with_prefix  # imports JAX

        members = []
        for number, module in enumerate(dict.fromkeys(modules)):
            key, prefix = self._compiler.key(module, target), f"m{number}_"
            self._assign(key, None)
            try:
                members.append((key, prefix, with_prefix(module, prefix)))
            except UsageError:
                continue
        self._compile_members(members, target, limits)

    def _compile_members(
        self, members: list[tuple[str, str, str]], target: Target, limits: Limits, is_retry: bool = False
    ) -> None:
        if len(members) < 2:
            return
        merged = "".join(text for *_, text in members)
        try:
            artifact = self.build(merged, target, limits)
        except StageError as error:
            if error.outcome.verdict is Verdict.TIMEOUT:
                return
            blamed = _blamed([text for *_, text in members], error.outcome.log)
            rest = [member for position, member in enumerate(members) if position not in blamed]
            # Code generation stops at its first error, so dropping one member at a time would take quadratic time.
            for part in [rest] if blamed and not is_retry else [rest[: len(rest) // 2], rest[len(rest) // 2 :]]:
                if len(part) >= _SMALLEST_RETRIED or part is rest:
                    self._compile_members(part, target, limits, is_retry=True)
            return
        batch = self._compiler.key(merged, target)
        for key, prefix, _ in members:
            self._assign(key, Share(artifact, prefix))
            self._cache.put(f"{key}-share", {"batch": batch, "prefix": prefix})


def _blamed(texts: Sequence[str], log: str) -> set[int]:
    """The members in whose lines the compiler reported an error."""
    starts = [1]
    for text in texts[:-1]:
        starts.append(starts[-1] + text.count("\n"))
    return {bisect.bisect_right(starts, int(line)) - 1 for line in _BLAMED_LINE.findall(log)} - {-1}
