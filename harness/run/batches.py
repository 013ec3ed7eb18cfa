"""Compiles small modules as one, in the background, to pay the compiler's fixed cost once."""

import bisect
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.backends.iree.compiler import Artifact
from harness.backends.process.child import Limits
from harness.core.errors import StageError, UsageError
from harness.core.outcome import Verdict
from harness.core.target import Target
from harness.run.builder import BLAMED_LINE, Builder

BATCH_SIZE = 16  # some passes take more than linear time, so larger batches are slower
LARGEST_SUBMITTED_MODULE = 2**20
_MOST_BYTES, _MOST_LINES = 2**16, 300  # of a member: a larger one saves little, and holds the others up
_SAVED_SECONDS = 0.25  # by each module that joins a batch
_REMEMBERED = 2048
_UNLINKED_MEMBER = re.compile(r"^>>> .*\(_?(m\d+_)", re.MULTILINE)


@dataclass(frozen=True)
class Share:
    """One module's part of an artifact that was compiled from several."""

    artifact: Artifact
    prefix: str  # before the name of each of its functions


@dataclass(frozen=True)
class _Member:
    module: str
    prefix: str
    renamed: str


_Shares = Mapping[str, Share]  # by a module's key; one that is not there is compiled alone


class Batches:
    def __init__(self, builder: Builder, jobs: int) -> None:
        self._builder, self._key = builder, builder.compiler.key
        self._jobs = jobs
        self._pool: ThreadPoolExecutor | None = None
        self._abandoned = threading.Event()
        self._plans: OrderedDict[str, _Shares | Future[_Shares]] = OrderedDict()

    def close(self) -> None:
        if self._pool:
            self._abandoned.set()
            self._pool.shutdown(cancel_futures=True)
        self._pool, self._abandoned = None, threading.Event()
        self._plans.clear()

    def is_planned(self, module: str, target: Target, limits: Limits) -> bool:
        """Whether it has been submitted, or an earlier run has compiled it: in a batch, or alone."""
        key = self._key(module, target)
        if key in self._plans:
            return True
        if self._builder.recall(key, limits) is not None:
            self._plan(key, {})
        elif link := self._builder.cache.get(f"{key}-share"):
            batch = self._builder.recall(link["batch"], limits)
            if isinstance(batch, Artifact):
                self._plan(key, {key: Share(batch, link["prefix"])})
        return key in self._plans

    def share(self, module: str, target: Target) -> Share | None:
        """Waits for the module's batch. None if it has no part in one."""
        key = self._key(module, target)
        plan = self._plans.get(key, {})
        return (plan.result() if isinstance(plan, Future) else plan).get(key)

    def submit(self, modules: Sequence[str], target: Target, limits: Limits) -> None:
        from harness.ir.merging import batch_member  # imports JAX

        modules = list(dict.fromkeys(modules))
        if len(modules) < 2:
            return
        members: list[_Member] = []
        apart: list[_Member] = []
        for number, module in enumerate(modules):
            prefix, renamed = f"m{number}_", None
            if len(module) <= _MOST_BYTES and module.count("\n") <= _MOST_LINES:
                with suppress(UsageError):  # the compiler is to say what is wrong with it
                    renamed = batch_member(module, prefix)
            (members if renamed else apart).append(_Member(module, prefix, renamed or module))
        self._pool = self._pool or ThreadPoolExecutor(self._jobs, "harness-batch")
        limits = replace(limits, abandoned=self._abandoned)
        for group in [members, *([member] for member in apart)]:
            job = self._pool.submit(self._compile, group, target, limits)
            for member in group:
                self._plan(self._key(member.module, target), job)

    def _plan(self, key: str, plan: _Shares | Future[_Shares]) -> None:
        self._plans[key] = plan
        if len(self._plans) > _REMEMBERED:
            self._plans.popitem(last=False)

    def _compile(self, members: list[_Member], target: Target, limits: Limits) -> _Shares:
        """Runs in the pool. What finds no place in a batch is compiled alone, and the builder remembers that."""
        shares = self._compile_together(members, target, limits)
        for module in (member.module for member in members):
            if self._key(module, target) not in shares:
                with suppress(StageError):
                    self._builder.build(module, target, limits)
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
                artifact = self._builder.build(merged, target, limits, lean=True)
            except StageError as error:
                wasted, failures = wasted + time.perf_counter() - started, failures + 1
                if error.outcome.verdict is not Verdict.TIMEOUT:
                    groups += _worth_another_try(group, error.outcome.log)
                continue
            batch = self._key(merged, target)
            for member in group:
                key = self._key(member.module, target)
                shares[key] = Share(artifact, member.prefix)
                self._builder.cache.put(f"{key}-share", {"batch": batch, "prefix": member.prefix})
        return shares


def _worth_another_try(group: list[_Member], log: str) -> list[list[_Member]]:
    """All but the members that the log blames or, if it blames none, the two halves."""
    # The linker names functions. The error that follows its own points at any line at all.
    blamed = set(_UNLINKED_MEMBER.findall(log))
    if not blamed:
        starts = [1]
        for member in group[:-1]:
            starts.append(starts[-1] + member.renamed.count("\n"))
        blamed = {group[bisect.bisect_right(starts, int(line)) - 1].prefix for line in BLAMED_LINE.findall(log)}
    rest = [member for member in group if member.prefix not in blamed]
    return [rest] if len(rest) < len(group) else [group[: len(group) // 2], group[len(group) // 2 :]]
