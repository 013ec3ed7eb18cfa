"""Options that several commands take, under the names that they have in pytest."""

import argparse
from pathlib import Path

from harness.plugin.options import positive
from harness.run.settings import Settings, default_memory_limit
from harness.store.failures import Origin


def add_compiler_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--iree-compile", metavar="PATH", help="your own build of iree-compile")
    parser.add_argument("--case-timeout", type=positive, metavar="SECONDS", help="limit for one compile or one run")


def remembered_settings(origin: Origin, arguments: argparse.Namespace) -> Settings:
    """Those that a failure had, unless the command line says otherwise."""
    compiler = arguments.iree_compile or origin.compiler
    return Settings(
        Path(compiler) if compiler else None,
        tuple(origin.extra_flags),
        arguments.case_timeout or origin.timeout,
        origin.memory_limit or default_memory_limit(),
    )


def tell(line: str) -> None:
    print(line, flush=True)
