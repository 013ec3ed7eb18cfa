import argparse
import shlex
from pathlib import Path

from harness.api.library import Module
from harness.core.config import WORKAROUNDS
from harness.ir.rewrites import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("module", type=Path, metavar="IN", help="text, bytecode, a portable artifact or an Exported")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="text, or bytecode for .mlirbc")
    parser.add_argument("--device", default="cpu", metavar="NAME", help="decides the flags. Default: cpu")
    parser.add_argument("--config", default=WORKAROUNDS, metavar="NAME", help="whose rewrites. Default: all of them")


def run(arguments: argparse.Namespace) -> int:
    module = Module.load(arguments.module).with_workarounds(arguments.device, config=arguments.config)
    module.save(arguments.output)
    for name in module.rewrites:
        print(f"{name}: {describe(name)}")
    if not module.rewrites:
        print("no rewrite applies, so the module is unchanged")
    if module.flags:
        print(f"iree-compile needs: {shlex.join(module.flags)}")
    return 0
