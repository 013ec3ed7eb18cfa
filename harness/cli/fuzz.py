import argparse
from pathlib import Path

from harness.cli.shared_options import add_compiler_options, tell
from harness.core.errors import UsageError
from harness.core.target import parse_devices
from harness.plugin.options import count, positive, whole
from harness.run.engine import Engine
from harness.run.search import budget
from harness.run.settings import DEFAULT_TIMEOUT, Settings, device_table
from harness.tools.fuzz.fuzzer import Fuzzer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=positive, default=60, metavar="N", help="the time budget (default: 60)")
    parser.add_argument("--seed", type=whole, default=0, metavar="S", help="chooses the programs (default: 0)")
    parser.add_argument("--programs", type=count, metavar="N", help="stop after this many")
    parser.add_argument("--device", action="append", metavar="NAME", help="default: every device that is present")
    parser.add_argument(
        "-o", "--output", type=Path, default="reports/fuzz", metavar="DIR", help="default: reports/fuzz"
    )
    parser.add_argument("--compile-flag", action="append", default=[], metavar="FLAG", help="an extra flag; repeatable")
    add_compiler_options(parser)


def run(arguments: argparse.Namespace) -> int:
    table = device_table(Path.cwd())
    chosen = parse_devices(arguments.device or table, table)
    compiler = Path(arguments.iree_compile) if arguments.iree_compile else None
    settings = Settings(compiler, tuple(arguments.compile_flag), arguments.case_timeout or DEFAULT_TIMEOUT, batch=True)
    with Engine(settings) as engine:
        engine.compiler.check_flags()
        targets = [target for each in chosen if (target := engine.target(*each)).present or arguments.device]
        if not targets:
            raise UsageError("no device is present; see `harness devices`")
        for target in (each for each in targets if not each.present):
            tell(f"nothing runs on {target.name}: it is absent, so programs are only compiled for it")
        arguments.output.mkdir(parents=True, exist_ok=True)
        fuzzer = Fuzzer(engine, targets, arguments.output, tell)
        with budget(arguments.seconds) as ending:
            fuzzer.run(arguments.seed, arguments.programs)
    programs = fuzzer.counts.pop("programs", 0)
    counts = ", ".join(f"{number} {name}" for name, number in fuzzer.counts.items())
    counts = f"of {fuzzer.counts.total()} runs, {counts}" if counts else "none was finished"
    tell(f"{programs} programs on {', '.join(target.name for target in targets)}: {counts}")
    return 130 if ending.interrupted else int(bool(fuzzer.findings))
