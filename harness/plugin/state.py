"""What the items of one pytest process share: the engine, the devices and the known issues."""

import contextlib
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from harness.core.errors import UsageError
from harness.core.machine import usable_cores
from harness.core.target import Device, Target, parse_devices
from harness.store.runs import new_run_id, run_folder

if TYPE_CHECKING:
    from harness.oracle.known_issues import Rule
    from harness.run.engine import Engine

RULES_FILE = "known_issues.toml"
_MOST_JOBS = 4  # one process cannot export and run programs fast enough for more


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Has pytest print the user's mistake as one line."""
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


class RunState:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.option = config.option
        worker_input: Mapping[str, Any] = getattr(config, "workerinput", {})
        self.is_worker = bool(worker_input)
        self.run_id: str = worker_input.get("harness_run_id") or new_run_id()
        self.finished = set(worker_input.get("harness_finished", ()))  # the node ids that a resumed run has
        self._workers: int = worker_input.get("workercount", 1)
        self.is_empty_shard = False
        self.results = self.path(self.option.harness_results or "reports")
        self._probes: Future[list[Target]] | None = None
        self._deferred: UsageError | None = None
        self._rules: dict[Path, list[Rule]] = {}

    def path(self, given: str) -> Path:
        return self.config.invocation_params.dir / Path(given).expanduser()

    @property
    def run_folder(self) -> Path:
        return run_folder(self.results, self.run_id)

    def shown(self, path: Path) -> str:
        """Relative to where pytest was started, if it lies below there."""
        start = self.config.invocation_params.dir
        return str(path.relative_to(start) if path.is_relative_to(start) else path)

    def check_options(self) -> None:
        """Refuses a bad option before anything is collected."""
        option = self.option
        with usage_errors():
            if option.harness_device:
                parse_devices(option.harness_device, self.devices)
            if option.harness_known_issues:
                self.rules_in(self.path(option.harness_known_issues))
            if option.harness_compiler or option.harness_compile_flag or option.harness_compile_cache:
                self.engine.compiler.check_flags()
            if option.harness_compile_cache:
                self.engine.cache.check_writable()
            if option.harness_require_device and not self.is_distributing:
                self.targets  # noqa: B018

    @property
    def is_distributing(self) -> bool:
        """Whether this is the controller of xdist workers, whose machines may have other devices."""
        return not self.is_worker and self.config.getoption("dist", "no") != "no"

    @cached_property
    def devices(self) -> Mapping[str, Device]:
        from harness.run.settings import device_table

        return device_table(self.config.rootpath)

    @cached_property
    def engine(self) -> "Engine":
        from harness.backends.cache import default_cache_folder
        from harness.run.engine import Engine
        from harness.run.settings import DEFAULT_TIMEOUT, Settings, default_memory_limit

        option = self.option
        cache = self.path(option.harness_compile_cache) if option.harness_compile_cache else default_cache_folder()
        return Engine(
            Settings(
                compiler=Path(option.harness_compiler) if option.harness_compiler else None,
                flags=tuple(option.harness_compile_flag or ()),
                timeout=option.harness_case_timeout or DEFAULT_TIMEOUT,
                memory_limit=int((option.harness_memory_limit or 0) * 2**30) or default_memory_limit(),
                cache=None if option.harness_no_compile_cache else cache,
                batch=not option.harness_no_batch,
                jobs=min(max(usable_cores() // self._workers, 1), _MOST_JOBS),
                seed=option.harness_input_seed or 0,
            )
        )

    def start_probing(self) -> Future[list[Target]]:
        """In a thread, so that the workers start and the devices open while JAX is imported."""
        if self._probes is None:
            engine, pool = self.engine, ThreadPoolExecutor(1, "harness-probe")

            def probe_all() -> list[Target]:
                wanted = parse_devices(self.option.harness_device or self.devices, self.devices)
                return [engine.target(*each) for each in wanted]

            self._probes = pool.submit(probe_all)
            pool.shutdown(wait=False)
        return self._probes

    @cached_property
    def targets(self) -> list[Target]:
        named, probed = self.option.harness_device, self.start_probing().result()
        absent = [target for target in probed if not target.present]
        if named and absent and self.option.harness_require_device:
            reasons = "; ".join(f"{target.name} is absent: {target.absence}" for target in absent)
            raise UsageError(f"--require-device: {reasons}")
        if not named and len(absent) == len(probed):
            raise UsageError(f"no device is present, not even {absent[0].name}: {absent[0].absence}")
        return probed if named else [target for target in probed if target.present]

    def targets_while_collecting(self) -> list[Target]:
        """A collector's error would be repeated for every file, so it waits for raise_deferred."""
        try:
            return [] if self._deferred else self.targets
        except UsageError as error:
            self.defer(error)
            return []

    def defer(self, error: UsageError) -> None:
        self._deferred = error

    def raise_deferred(self) -> None:
        if self._deferred:
            raise self._deferred

    def rules_file(self, case_file: Path | None) -> Path | None:
        """The one that was named, or the nearest from the case's folder up to the folder called cases."""
        if self.option.harness_known_issues:
            return self.path(self.option.harness_known_issues)
        if case_file is None:
            return None
        names = [folder.name for folder in case_file.parents]
        folders = case_file.parents[: names.index("cases") + 1 if "cases" in names else 1]
        return next((folder / RULES_FILE for folder in folders if (folder / RULES_FILE).is_file()), None)

    def rules_in(self, file: Path | None) -> "list[Rule]":
        from harness.store.toml_files import read_rules

        if file and self.option.harness_update_known_issues and not file.exists():
            return []  # it is about to be written
        if file and file not in self._rules:
            self._rules[file] = read_rules(file, self.devices)
        return self._rules[file] if file else []

    @cached_property
    def versions(self) -> dict[str, str | None]:
        from harness.store.provenance import versions

        return versions(self.engine.compiler.version if self.option.harness_compiler else None)

    def close(self) -> None:
        if self._probes:
            wait([self._probes])
        if "engine" in vars(self):
            self.engine.close()


STATE = pytest.StashKey[RunState]()
