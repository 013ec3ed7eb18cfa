"""Compiles small modules as one, in the background, to pay the compiler's fixed cost once."""

import bisect
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.backends.base import CompilesBatches
from harness.backends.process.child import Limits
from harness.core.artifact import Artifact
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Outcome, Verdict
from harness.core.recent import Recent
from harness.core.target import Target
from harness.core.trial import Trial
from harness.run.builder import Builder
from harness.run.settings import Settings

BATCH_SIZE = 16  # some passes take more than linear time, so larger batches are slower
_LARGEST_SUBMITTED_MODULE = 2**20
_MOST_BYTES, _MOST_LINES = 2**16, 300  # of a member: a larger one saves little, and holds the others up
_SAVED_SECONDS = 0.25  # by each module that joins a batch
_REMEMBERED = 2048


@dataclass(frozen=True)
class _Member:
    key: str
    module: str
    prefix: str
    renamed: str


_PlanKey = tuple[str, float | None]  # a module's key, and its trial's own timeout
_Shares = Mapping[str, Artifact]  # by a module's key; one that is not there is compiled alone


class Batches:
    def __init__(self, builder: Builder, settings: Settings) -> None:
        self._builder, self._settings = builder, settings
        self._pool: ThreadPoolExecutor | None = None
        self._abandoned = threading.Event()
        self._plans: Recent[_PlanKey, _Shares | Future[_Shares]] = Recent(_REMEMBERED)

    def close(self) -> None:
        if self._pool:
            self._abandoned.set()
            self._pool.shutdown(cancel_futures=True)
        self._pool, self._abandoned = None, threading.Event()
        self._plans.clear()

    def serves(self, target: Target) -> bool:
        backend = self._builder.backends.of(target)
        is_wanted = self._settings.batch and not target.unknown_cpu
        return is_wanted and isinstance(backend, CompilesBatches) and backend.is_reusable(target)

    def share(self, trial: Trial, target: Target) -> Artifact | None:
        """Waits for the trial's batch. None if it has no part in one."""
        if not _can_share(trial):
            return None
        key = self._builder.key(trial.module, target)
        plan = self._plans.get((key, trial.timeout)) or {}
        return (plan.result() if isinstance(plan, Future) else plan).get(key)

    def submit(self, trials: Iterable[Trial], target: Target, timeout: float | None = None) -> None:
        """Starts on those that have been neither submitted nor compiled by an earlier run.

        A batch has one limit on its time, so it takes only the trials that have this timeout of their own.
        """
        sharing = [trial.module for trial in trials if _can_share(trial) and trial.timeout == timeout]
        modules = {self._builder.key(module, target): module for module in sharing}
        waiting = [(key, module) for key, module in modules.items() if not self._is_planned(key, target, timeout)]
        for start in range(0, len(waiting) - 1, BATCH_SIZE):  # one that is left over waits for its turn
            self._start(waiting[start : start + BATCH_SIZE], target, timeout)

    def _start(self, modules: list[tuple[str, str]], target: Target, timeout: float | None) -> None:
        members = [_member(key, module, f"m{number}_") for number, (key, module) in enumerate(modules)]
        together, apart = ([each for each in members if bool(each.renamed) == joins] for joins in (True, False))
        self._pool = self._pool or ThreadPoolExecutor(self._settings.jobs, "harness-batch")
        limits = replace(self._settings.limits(timeout), abandoned=self._abandoned)
        for group in [together, *([member] for member in apart)]:
            job = self._pool.submit(self._compile, group, target, limits)
            for member in group:
                self._plans.put((member.key, timeout), job)

    def _is_planned(self, key: str, target: Target, timeout: float | None) -> bool:
        if self._plans.get((key, timeout)) is not None:
            return True
        limits = self._settings.limits(timeout)
        if self._builder.recall(key, target, limits) is not None:
            self._plans.put((key, timeout), {})
        elif link := self._builder.cache.get(f"{key}-share"):
            batch = self._builder.recall(link["batch"], target, limits)
            if isinstance(batch, Artifact):
                self._plans.put((key, timeout), {key: replace(batch, prefix=link["prefix"])})
        return self._plans.get((key, timeout)) is not None

    def _compile(self, members: list[_Member], target: Target, limits: Limits) -> _Shares:
        """Runs in the pool. What finds no place in a batch is compiled alone, and the builder remembers that."""
        shares = self._compile_together(members, target, limits)
        for member in members:
            if member.key not in shares:
                with suppress(StageError):
                    self._builder.artifact(member.module, target, limits)
        return shares

    def _compile_together(self, members: list[_Member], target: Target, limits: Limits) -> _Shares:
        """After a failure it tries again without the culprits, until that has cost what a batch would save."""
        shares, groups, wasted, failures = {}, [members], 0.0, 0
        while groups:
            group = groups.pop()
            if len(group) < 2 or (failures > 1 and wasted > _SAVED_SECONDS * len(group)):
                continue
            merged, started = "".join(member.renamed for member in group), time.perf_counter()
            try:
                artifact = self._builder.artifact(merged, target, limits, is_batch=True)
            except StageError as error:
                wasted, failures = wasted + time.perf_counter() - started, failures + 1
                if error.outcome.verdict is not Verdict.TIMEOUT:
                    groups += _worth_another_try(group, error.outcome)
                continue
            batch = self._builder.key(merged, target)
            for member in group:
                shares[member.key] = replace(artifact, prefix=member.prefix)
                self._builder.cache.put(f"{member.key}-share", {"batch": batch, "prefix": member.prefix})
        return shares


def _can_share(trial: Trial) -> bool:
    is_special = trial.patterns or trial.stateful or trial.artifact or trial.weights
    return not is_special and 0 < len(trial.module) <= _LARGEST_SUBMITTED_MODULE


def _member(key: str, module: str, prefix: str) -> _Member:
    """One that is to go alone is not renamed."""
    from harness.ir.merging import batch_member  # imports JAX

    renamed = None
    if len(module) <= _MOST_BYTES and module.count("\n") <= _MOST_LINES:
        with suppress(UsageError):  # the compiler is to say what is wrong with it
            renamed = batch_member(module, prefix)
    return _Member(key, module, prefix, renamed or "")


def _worth_another_try(group: list[_Member], failure: Outcome) -> list[list[_Member]]:
    """All but the members that the failure blames or, if it blames none, the two halves."""
    # The linker names functions. The error that follows its own points at any line at all.
    blamed = {member.prefix for member in group for name in failure.symbols if name.startswith(member.prefix)}
    if not blamed:
        starts = [1]
        for member in group[:-1]:
            starts.append(starts[-1] + member.renamed.count("\n"))
        blamed = {group[bisect.bisect_right(starts, line) - 1].prefix for line in failure.lines}
    rest = [member for member in group if member.prefix not in blamed]
    return [rest] if len(rest) < len(group) else [group[: len(group) // 2], group[len(group) // 2 :]]
