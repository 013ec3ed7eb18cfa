"""From a user's options to an engine and its targets, for pytest, the command and the library alike."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from harness.backends.base import CrossCompiles, HasCompiler
from harness.backends.cache import Cache, content_key
from harness.backends.devices import BUILT_IN
from harness.core.config import DEFAULT_CONFIG, Config, parse_configs
from harness.core.errors import UsageError
from harness.core.extensions import Group, described, installed
from harness.core.machine import default_cache_folder, describe_machine, usable_cores
from harness.core.selection import parse_shard
from harness.core.target import Target, parse_devices
from harness.known_issues.register import KnownIssues
from harness.run.checks import added_checks
from harness.run.engine import Engine
from harness.run.options import RUN_OPTIONS, SWITCH, Options
from harness.run.settings import DEFAULT_TIMEOUT, Settings, default_memory_limit
from harness.store import provenance
from harness.store.arguments import both_spellings, own_arguments
from harness.store.project import Project, compiler_path, read_project
from harness.store.record import RunRecord

RULES_FILE = "known_issues.toml"
_MOST_GIB = 2**32  # as good as no limit, and still a number of bytes that fits 64 bits
_MOST_JOBS = 4  # one process cannot export and run programs fast enough for more


class Setup:
    """Owns the engine; close it, or use it in a with statement."""

    def __init__(
        self,
        options: Options,
        start: Path | None = None,
        root: Path | None = None,
        workers: int = 1,
        compile_only: bool = False,
    ) -> None:
        """Paths in the options count from `start`. The project lies at or above `root`."""
        self.options = options
        self.compile_only = compile_only
        self.start = start or Path.cwd()
        self.root = root or self.start
        cache = self.path(options.compile_cache) if options.compile_cache else default_cache_folder()
        settings = Settings(
            timeout=options.case_timeout or DEFAULT_TIMEOUT,
            memory_limit=int(min(options.memory_limit or 0, _MOST_GIB) * 2**30) or default_memory_limit(),
            cache=None if options.no_compile_cache else cache,
            batch=not options.no_batch,
            jobs=min(max(usable_cores() // workers, 1), _MOST_JOBS),
            seed=options.input_seed,
            piecewise=options.piecewise,
        )
        self.engine = Engine(settings)
        self._probes: Future[list[Target]] | None = None
        self._builds: dict[tuple[str, Config, bool], str] = {}
        self._known_issues: dict[Path, KnownIssues] = {}

    def path(self, given: str) -> Path:
        return self.start / Path(given).expanduser()

    @cached_property
    def project(self) -> Project:
        return read_project(self.root)

    def configs_with(self, compiler: str | None, flags: Sequence[str]) -> list[Config]:
        """The chosen rows. The flags follow a row's own, and the compiler serves each row that names none."""
        rows = parse_configs(self.options.config or [DEFAULT_CONFIG], self.project.configs)
        first, last = Config(compiler=compiler and compiler_path(compiler, self.start)), Config(flags=tuple(flags))
        return [first.then(row).then(last) for row in rows]

    @cached_property
    def configs(self) -> list[Config]:
        return self.configs_with(self.options.compile, self.options.compile_flag)

    def check(self) -> None:
        """Refuses a bad option before any work is done."""
        self._wanted()
        added_checks()
        if self.options.shard:
            parse_shard(self.options.shard)
        if self.options.compile_cache:
            Cache(self.engine.settings.cache).check_writable()
        self.check_configs(self.configs)

    def check_configs(self, configs: Sequence[Config]) -> None:
        for device in self._wanted():
            if isinstance(backend := self.engine.backends.of(device), HasCompiler):
                for config in configs:
                    backend.check(replace(device, config=config))

    def _wanted(self) -> list[Target]:
        devices = self.project.devices
        names = self.options.device or [name for name, row in devices.items() if not row.named_only]
        return [Target(*each, config=self.configs[0]) for each in parse_devices(names, devices)]

    def start_probing(self) -> Future[list[Target]]:
        """In a thread, so that the workers start and the devices open while JAX is imported."""
        if self._probes is None:
            pool = ThreadPoolExecutor(1, "harness-probe")
            self._probes = pool.submit(lambda: [self.engine.probe(each) for each in self._wanted()])
            pool.shutdown(wait=False)
        return self._probes

    @cached_property
    def targets(self) -> list[Target]:
        """Each device with each config. A device that is absent is left out, unless it was named."""
        named, probed = self.options.device, self.start_probing().result()
        absent = [target for target in probed if not target.present]
        if named and absent and self.options.require_device:
            reasons = "; ".join(f"{target.device_name} is absent: {target.absence}" for target in absent)
            raise UsageError(f"--require-device: {reasons}")
        if not named and len(absent) == len(probed):
            raise UsageError(f"no device is present, not even {absent[0].device_name}: {absent[0].absence}")
        targets = [self.under(config, each) for each in probed if named or each.present for config in self.configs]
        if not self.compile_only:
            return targets
        for problem in filter(None, (each.unknown_cpu for each in targets)):
            raise UsageError(problem)
        return [replace(each, absence=each.absence or "--compile-only was given") for each in targets]

    def under(self, config: Config, probed: Target) -> Target:
        target, backend = replace(probed, config=config), self.engine.backends.of(probed)
        return backend.under_its_config(target) if isinstance(backend, CrossCompiles) else target

    def only_target(self, work: str) -> Target:
        self.check()
        if len(self._wanted()) * len(self.configs) > 1:
            chosen = ", ".join([*self.options.device, *self.options.config])
            raise UsageError(f"{work} for one device at a time, and one config, not {chosen}")
        return self.targets[0]

    def rules_file(self, case_file: Path | None) -> Path | None:
        """The one that was named, or the nearest from the case's folder up to the folder called cases."""
        if self.options.known_issues:
            return self.path(self.options.known_issues)
        if case_file is None:
            return None
        names = [folder.name for folder in case_file.parents]
        folders = case_file.parents[: names.index("cases") + 1 if "cases" in names else 1]
        return next((folder / RULES_FILE for folder in folders if (folder / RULES_FILE).is_file()), None)

    def known_issues(self, file: Path | None) -> KnownIssues:
        if file and file not in self._known_issues:
            self._known_issues[file] = KnownIssues.load(file, self.project.devices, self.project.configs)
        return self._known_issues[file] if file else KnownIssues()

    def versions(self, target: Target | None = None) -> dict[str, str | None]:
        """With the compiler of one target's config, or else that of the run as a whole."""
        compiler = self.options.compile and compiler_path(self.options.compile, self.start)
        target = target or Target(BUILT_IN["cpu"], config=Config(compiler=compiler))
        return provenance.versions(self.engine.backends.compiler_version(target))

    def build_of(self, target: Target, is_portable: bool = False) -> str:
        """A digest of the target's compiler as this run found it, and of the files that its flags name."""
        key = (target.device.backend, target.config, is_portable)
        if key not in self._builds:
            backend = self.engine.backends.of(target)
            self._builds[key] = backend.compiler_digest(target, is_portable) if isinstance(backend, HasCompiler) else ""
        return self._builds[key]

    def builds(self, is_portable: bool) -> list[str]:
        """Of the user's own compilers. The versions tell of the installed one."""
        return [
            self.build_of(Target(BUILT_IN["cpu"], config=each), is_portable) for each in self.configs if each.compiler
        ]

    def record(
        self,
        arguments: Sequence[str],
        paths: Sequence[str] = (),
        partial: Sequence[str] = (),
        table: Mapping[str, Mapping[str, Any]] = RUN_OPTIONS,
        taken: Sequence[str] = (),
    ) -> RunRecord:
        """For run.json. `partial` are the surface's own reasons why the run does not cover everything.

        Of the `arguments`, only the paths and the options in `table` are kept, less those whose name is `taken`.
        """
        ours = both_spellings({name: row.get("action") != SWITCH["action"] for name, row in table.items()})
        options = self.options
        limits = [f"--{name} {value}" for name in ("sample", "shard") if (value := getattr(options, name))]
        configs, builds = [asdict(config) for config in self.configs], self.builds(is_portable=True)
        settings = replace(self.engine.settings, cache=None, batch=False, jobs=1)
        checks = map(described, installed(Group.CHECKS).values())
        conditions = (configs, settings, self._wanted(), self.versions(), options.sample, options.fail_weak, *checks)
        return RunRecord(
            versions=self.versions(),
            machine=describe_machine(),
            commit=provenance.commit(self.root),
            compiler=options.compile,
            build=content_key(builds)[:32] if builds else None,
            flags=list(options.compile_flag),
            configs=configs,
            seed=options.input_seed,
            piecewise=options.piecewise,
            compile_only=self.compile_only,
            conditions=content_key(repr(conditions), self.builds(is_portable=False))[:32],
            arguments=own_arguments(arguments, list(map(str, paths)), ours, taken),
            arguments_are_ours=True,
            selection=[*paths, *options.suite, *options.device, *(f"+{name}" for name in options.config)],
            partial=[*partial, *limits],
            shard="{}/{}".format(*parse_shard(options.shard)) if options.shard else None,
            night="",
        )

    def close(self) -> None:
        if self._probes:
            wait([self._probes])
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
