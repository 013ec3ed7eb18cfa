import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.backends.cache import default_cache_folder
from harness.cli.shared_options import add_compiler_options, tell
from harness.core.errors import UsageError
from harness.core.machine import describe_machine
from harness.core.target import Target, parse_devices
from harness.run.engine import Engine
from harness.run.settings import DEFAULT_TIMEOUT, Settings, device_table
from harness.store import provenance
from harness.store.benchmarks import ADVICE_FILE, ADVICE_PLOT
from harness.store.runs import RunWriter, new_run_id, run_folder
from harness.tools.advisor.lengths import read_lengths


def _count(text: str) -> int:
    digits = text.replace("_", "")
    if not (digits.isdecimal() and 0 < int(digits) <= 10**12):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1e12")
    return int(digits)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="FILE::CASE")
    parser.add_argument(
        "--sizes",
        action="append",
        required=True,
        metavar="n=SIZES",
        help="a list (n=64,77x1000), a range (n=50..99) or a CSV file; repeat it to hold another size at one value",
    )
    parser.add_argument("--calls", type=_count, default=1, metavar="N", help="calls for each one listed. Default: 1")
    parser.add_argument("--device", metavar="NAME", help="default: cpu, or else the first of the case's devices")
    parser.add_argument("--results", type=Path, default="reports", metavar="DIR", help="default: reports")
    parser.add_argument("--compile-flag", action="append", default=[], metavar="FLAG", help="as --compile-flag=--FLAG")
    add_compiler_options(parser)


def _sizes(options: Sequence[str], calls: int) -> dict[str, Mapping[int, int]]:
    sizes: dict[str, Mapping[int, int]] = {}
    for option in options:
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (equals and name.isidentifier()):
            raise UsageError(f"--sizes {option[:60]!r} must start with the name of a size, as in --sizes n=50..99")
        if name in sizes:
            raise UsageError(f"--sizes gives {name} twice; join the two with a comma")
        sizes[name] = {length: count * calls for length, count in read_lengths(name, text).items()}
    return sizes


def _target(engine: Engine, name: str) -> Target:
    chosen = parse_devices([name], device_table(Path.cwd()))
    if len(chosen) > 1:
        raise UsageError(f"advice is for one device at a time, not {name!r}")
    target = engine.target(*chosen[0])
    if not target.present:
        raise UsageError(
            f"{target.name} is absent, so calls cannot be timed ({target.absence}); choose another --device"
        )
    return target


def run(arguments: argparse.Namespace) -> int:
    sizes = _sizes(arguments.sizes, arguments.calls)  # before JAX is imported, so that a mistake is told at once

    from harness.report import build_site
    from harness.report.advice_plot import advice_svg
    from harness.report.advice_text import advice_lines
    from harness.tools.advisor.jobs import Workbench
    from harness.tools.advisor.strategies import Advisor
    from harness.tools.advisor.workload import make_workload

    workload = make_workload(arguments.case, sizes)
    compiler, flags = arguments.iree_compile, tuple(arguments.compile_flag)
    # The cache serves only the expected values: no timed compile goes through it.
    timeout = arguments.case_timeout or DEFAULT_TIMEOUT
    with Engine(Settings(compiler and Path(compiler), flags, timeout, cache=default_cache_folder())) as engine:
        engine.compiler.check_flags()
        allowed = workload.case.devices or ("cpu",)
        target = _target(engine, arguments.device or ("cpu" if "cpu" in allowed else allowed[0]))
        facts = {
            "kind": "advice",
            "versions": provenance.versions(engine.compiler.version if compiler else None),
            "machine": describe_machine(),
            "commit": provenance.commit(Path.cwd()),
            "compiler": compiler,
            "flags": flags,
            "arguments": sys.argv[1:],
            "partial": ["harness advise"],
            "devices": [target.to_json()],
        }
        writer = RunWriter(run_folder(arguments.results, new_run_id()), facts)
        try:
            advice = Advisor(Workbench(engine, target, workload), tell).advise()
        except BaseException:
            writer.finish("interrupted")
            raise
    print("", *advice_lines(advice), sep="\n")
    files = {ADVICE_FILE: json.dumps(advice.to_json(), indent=1) + "\n", ADVICE_PLOT: advice_svg(advice)}
    writer.write_files(".", {name: text.encode() for name, text in files.items()})
    writer.finish()
    print(f"plot: {writer.folder / ADVICE_PLOT}\nfigures: {writer.folder / ADVICE_FILE}")
    print(f"report: {build_site(arguments.results)}")
    return 0 if advice.winner else 1
