"""The devices, configs and settings that a project has in its pyproject.toml."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from harness.backends.devices import BUILT_IN, installed_devices
from harness.backends.registry import backend_names
from harness.core.config import BUILT_IN_CONFIGS, DEFAULT_CONFIG, JAX_EXPORT, MOST_THREADS, Config
from harness.core.errors import UsageError, unknown_name
from harness.core.target import Device
from harness.ir.rewrites import matching, rewrite_names, speedup_names
from harness.store.toml_files import converted, read_toml

Row = TypeVar("Row")


@dataclass(frozen=True)
class _DeviceRow:
    driver: str | None = None
    flags: tuple[str, ...] | None = None
    default_chip: str = ""
    exclusive: bool = False
    runner: tuple[str, ...] | None = None
    python: str = Device.python
    emulated: bool = False
    backend: str = Device.backend


@dataclass(frozen=True)
class _ConfigRow:
    flags: tuple[str, ...] = ()
    compiler: str | None = None
    export: str = DEFAULT_CONFIG
    rewrites: tuple[str, ...] = ()
    threads: int | None = None


@dataclass(frozen=True)
class _Settings:
    """[tool.harness] itself. A misspelt key is refused, or the run would be laxer than its owner thinks."""

    devices: Any = None
    configs: Any = None
    fail_weak: bool = False


@dataclass(frozen=True)
class Project:
    devices: Mapping[str, Device]
    configs: Mapping[str, Config]
    fail_weak: bool = False


def project_file(start: Path) -> Path | None:
    return next((file for folder in (start, *start.parents) if (file := folder / "pyproject.toml").is_file()), None)


def is_a_row_name(name: str) -> bool:
    return name.replace("-", "").replace("_", "").isalnum()


def read_project(start: Path) -> Project:
    """The built-in rows, and those of the nearest pyproject.toml at or above a folder."""
    devices, configs = installed_devices(), dict(BUILT_IN_CONFIGS)
    file = project_file(start)
    if file is None:
        return Project(devices, configs)
    tables = read_toml(file).get("tool", {}).get("harness", {})
    settings = converted(tables, _Settings, f"{file}: [tool.harness]")
    for name, device in _rows(file, tables, "devices", _DeviceRow):
        try:
            devices[name.lower()] = _device(name.lower(), device, file.parent)
        except UsageError as error:
            raise UsageError(f"{file}: [tool.harness.devices.{name}]: {error}") from None
    for name, config in _rows(file, tables, "configs", _ConfigRow):
        if name.lower() in map(str.lower, configs):
            raise UsageError(f"{file}: there is a config called {name} already, in some letter case; rename yours")
        _check_names(config, f"{file}: [tool.harness.configs.{name}]")
        compiler = config.compiler and compiler_path(config.compiler, file.parent)
        configs[name] = replace(Config(name, **vars(config)), compiler=compiler)
    return Project(devices, configs, settings.fail_weak)


def _device(name: str, row: _DeviceRow, folder: Path) -> Device:
    if row.backend not in backend_names():
        raise unknown_name("backend", row.backend, backend_names())
    stated: dict[str, Any] = {key: value for key, value in vars(row).items() if value is not None}
    stated |= {"name": name, "control": row.backend != Device.backend}
    if row.runner is None:
        if row.python != Device.python:
            raise UsageError('python is what a runner starts; add one, such as runner = ["ssh", "pi"]')
        if missing := [key for key in ("driver", "flags") if key not in stated]:
            raise UsageError(f"it needs {' and '.join(missing)}, or a runner")
        return Device(**stated)
    if not (row.runner and row.runner[0].strip()):
        raise UsageError('runner needs a command, such as ["ssh", "pi"]')
    program = compiler_path(row.runner[0], folder) if "/" in row.runner[0] else row.runner[0]
    # A run that left out a board which is switched off would be green, so it runs only when named.
    stated |= {"runner": (program, *row.runner[1:]), "named_only": True}
    alike = [each for each in BUILT_IN.values() if each.backend == row.backend and row.driver in (None, each.driver)]
    if not alike:
        return Device(**{"driver": name, "flags": (), **stated})
    like = next((each for each in alike if set(each.flags[:2]) <= set(row.flags or ())), alike[0])
    stated |= {"default_chip": row.default_chip or like.default_chip, "exclusive": row.exclusive or like.exclusive}
    return replace(like, **stated, like=like.name)


def _check_names(config: _ConfigRow, where: str) -> None:
    if config.export not in (DEFAULT_CONFIG, JAX_EXPORT):
        raise UsageError(f"{where}: {unknown_name('export', config.export, (DEFAULT_CONFIG, JAX_EXPORT))}")
    for pattern in config.rewrites:
        if not matching([pattern]):
            raise UsageError(f"{where}: {unknown_name('rewrite', pattern, rewrite_names() + speedup_names())}")
    if config.threads is not None and not 1 <= config.threads <= MOST_THREADS:
        raise UsageError(f"{where}: threads must be from 1 to {MOST_THREADS}, not {config.threads}")


def _rows(file: Path, tables: Mapping[str, Any], kind: str, row: type[Row]) -> Iterator[tuple[str, Row]]:
    for name, table in converted(tables.get(kind, {}), dict, f"{file}: [tool.harness.{kind}]").items():
        where = f"{file}: [tool.harness.{kind}.{name}]"
        if not is_a_row_name(name):
            raise UsageError(f"{where} needs a name of letters, digits, - and _")
        yield name, converted(table, row, where)


def compiler_path(given: str, folder: Path) -> str:
    """A path counts from the folder. A bare name that is no file there is left for PATH."""
    path = folder / Path(given).expanduser()
    return str(path) if "/" in given or path.is_file() else given
