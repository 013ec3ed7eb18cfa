"""What several commands share."""

from dataclasses import replace
from pathlib import Path

from harness.core.config import Config
from harness.core.failure import Conditions
from harness.core.target import Target
from harness.run.options import Options
from harness.run.settings import Settings, default_memory_limit
from harness.store.project import compiler_path

TARGET_OPTIONS = ("device", "config", "compile", "compile-flag", "case-timeout")


def remembered(conditions: Conditions, options: Options) -> tuple[Settings, Target]:
    """Those that a failure had, unless the command line says otherwise."""
    settings = Settings(options.case_timeout or conditions.timeout, conditions.memory_limit or default_memory_limit())
    given = Config(
        flags=tuple(options.compile_flag), compiler=options.compile and compiler_path(options.compile, Path.cwd())
    )
    return settings, replace(conditions.target, config=conditions.target.config.then(given))


def tell(line: str) -> None:
    print(line, flush=True)
