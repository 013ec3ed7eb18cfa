import argparse
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from harness.cli.shared_options import TARGET_OPTIONS, tell
from harness.core.errors import UsageError
from harness.plugin.only_collecting import Collected, with_collected
from harness.run.options import Options, add_run_options
from harness.run.setup import Setup
from harness.sources.case_files import SHIPPED_CASES
from harness.store.benchmarks import ADVICE_FILE, ADVICE_PLOT
from harness.store.runs import RunWriter, new_run_id, run_folder
from harness.tools.advisor.lengths import read_lengths


def _count(text: str) -> int:
    digits = text.replace("_", "")
    if not (digits.isdecimal() and 0 < int(digits) <= 10**12):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1e12")
    return int(digits)


def _bytes(text: str) -> int:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmg])(i?))?b?\s*", text.lower())
    size = found and float(found[1]) * (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
    if not (size and 1 <= size < 2**63):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500kB or 2MiB")
    return int(size)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="FILE::CASE", help="the case, by its node id")
    parser.add_argument(
        "--sizes",
        action="append",
        required=True,
        metavar="n=SIZES",
        help="a list (n=64,77x1000), a range (n=50..99) or a CSV file; repeat it to hold another size at one value",
    )
    parser.add_argument("--length-column", metavar="NAME", help="the CSV file's column of lengths")
    parser.add_argument("--calls-column", metavar="NAME", help="its column of calls, or none for one call a row")
    parser.add_argument("--calls", type=_count, default=1, metavar="N", help="calls for each one listed. Default: 1")
    parser.add_argument(
        "--max-size",
        type=_bytes,
        metavar="BYTES",
        help="find the fastest calls whose binaries fit in this, as in 500kB or 2MiB. Default: the least time in all",
    )
    parser.epilog = "It measures one target: cpu, or else the first of the case's devices, unless you name another."
    parser.add_argument(
        "--results", type=Path, default="reports", metavar="DIR", help="where the run goes. Default: reports"
    )
    add_run_options(parser, TARGET_OPTIONS)


def _sizes(arguments: argparse.Namespace) -> dict[str, Mapping[int, int]]:
    sizes: dict[str, Mapping[int, int]] = {}
    for option in arguments.sizes:
        name, equals, text = (part.strip() for part in option.partition("="))
        if not (equals and name.isidentifier()):
            raise UsageError(f"--sizes {option[:60]!r} must start with the name of a size, as in --sizes n=50..99")
        if name in sizes:
            raise UsageError(f"--sizes gives {name} twice; join the two with a comma")
        calls = read_lengths(name, text, arguments.length_column, arguments.calls_column)
        sizes[name] = {length: count * arguments.calls for length, count in calls.items()}
    return sizes


def _file(where: str) -> Path:
    file, _, name = where.rpartition("::")
    if not (file and name):
        raise UsageError(f"{where!r} is not of the form FILE::CASE, as in cases/lengths.py::chain_distances")
    path = Path(file).expanduser()
    if not path.is_file() and path.parts[:1] == ("cases",):
        path = SHIPPED_CASES.parent / path  # so that the shipped examples work with no checkout
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(f"there is no Python file {file}")
    return path.resolve()


def run(arguments: argparse.Namespace) -> int:
    sizes = _sizes(arguments)  # before JAX is imported, so that a mistake is told at once
    file = _file(arguments.case)

    def advise(collected: Collected) -> int:
        if file not in collected.modules:
            raise UsageError("\n".join(collected.unimportable) or f"pytest skips {file}, so it has no case to measure")
        return _advise(arguments, collected.modules[file], sizes)

    # The case's own devices decide which is measured, so any device will do for collecting it.
    return with_collected([str(file)], Options(device=["cpu"]), advise)


def _advise(arguments: argparse.Namespace, module: ModuleType, sizes: Mapping[str, Mapping[int, int]]) -> int:
    from harness.report import build_site
    from harness.report.charts.advice import advice_svg
    from harness.report.text.advice import advice_lines
    from harness.tools.advisor.jobs import Workbench
    from harness.tools.advisor.strategies import Advisor
    from harness.tools.advisor.workload import make_workload

    workload = make_workload(arguments.case, module, sizes)
    options, allowed = Options.parsed(arguments), workload.case.devices or ("cpu",)
    with Setup(replace(options, device=options.device or ["cpu" if "cpu" in allowed else allowed[0]])) as setup:
        engine, target = setup.engine, setup.only_target("advice is")
        workload.check_size(engine.settings.usable_memory)
        target.check_can_be_timed()
        record = replace(
            setup.record(sys.argv[1:], partial=["harness advise"]), kind="advice", devices=[target.to_json()]
        )
        writer = RunWriter(run_folder(arguments.results, new_run_id()), record)
        try:
            advice = Advisor(Workbench(engine, target, workload), tell, arguments.max_size).advise()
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
