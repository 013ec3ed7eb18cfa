import argparse
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.cli import finding
from harness.cli.shared_options import tell
from harness.core.errors import UsageError
from harness.core.outcome import Outcome
from harness.core.progress import stage
from harness.core.target import Target
from harness.core.text import safe_file_name
from harness.plugin.items import BrokenItem, CaseItem
from harness.plugin.only_collecting import Collected, skip_reason
from harness.report.text.failure import failure_text
from harness.run.options import Options
from harness.run.setup import Setup
from harness.run.verdicts import recorded
from harness.sources.helpers import HELPERS
from harness.store.runs import RunWriter, new_run_id, run_folder
from harness.tools.ship.folder import check_replaceable, write_shipment
from harness.tools.ship.judging import Order, judged, objection
from harness.tools.ship.targets import check_cpu, shipping_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    finding.add_selection_arguments(parser, "the cases, as files, folders or node ids", "a failure's run")
    parser.add_argument("-o", "--output", type=Path, default="dist", metavar="DIR", help="the folder. Default: dist")
    parser.add_argument(
        "--cpu",
        metavar="NAME",
        help="the oldest CPU that must run it, as LLVM calls it, such as x86-64-v3. Default: the device's own",
    )
    parser.add_argument(
        "--buckets",
        metavar="n=EDGES",
        help="ship one case as padded buckets: their edges, as in n=64,128, or the advice.json of `harness advise`",
    )
    parser.epilog = (
        "It ships for one target. Here the default device is cpu, and the default config is O2+workarounds. "
        "The exit status is 1, and nothing is written, unless every case passes."
    )


def run(arguments: argparse.Namespace) -> int:
    options = Options.parsed(arguments)
    if not (arguments.paths or options.suite):
        raise UsageError("name the cases to ship, as in: harness ship cases/model.py::forward -o dist")
    check_replaceable(arguments.output)
    options = replace(options, device=options.device or ["cpu"])
    return finding.with_selected(arguments, options, lambda collected: _ship(collected, arguments))


def _ship(collected: Collected, arguments: argparse.Namespace) -> int:
    setup, shipment, failures = collected.setup, [], []
    target = shipping_target(setup, arguments.cpu)
    refusals = [f"{item.nodeid}: {reason}" for item in collected.items if (reason := _why_unjudged(item))]
    items = [item for item in collected.items if isinstance(item, CaseItem)]
    orders = [] if refusals else _orders(setup, items, target, arguments.buckets)
    for number, order in enumerate(orders, 1):
        with stage(title := f"[{number}/{len(orders)}] {order.listing.id}"):
            outcome, passed = judged(setup, order)
        tell(f"{title}  {outcome.verdict}{', weak' * outcome.weak}")
        for note in passed.notes if passed else ():
            tell(f"  note: {note}")
        if passed and passed.built.artifact.origin and arguments.cpu:
            check_cpu(setup.engine, target, passed.built.artifact)
        shipment += [passed] if passed and order.is_shipped else []
        failures += [(order, outcome)] if outcome.verdict.is_failure else []
        refusals += [] if passed else [f"{order.listing.id}: {objection(order, outcome)}"]
    if failures:
        _record(setup, failures, arguments)
    if refusals:
        stays = f". {arguments.output} is as it was" * arguments.output.exists()
        print(f"harness ship: nothing was shipped{stays}", *refusals, sep="\n  ", file=sys.stderr)
        return 1
    manifest = write_shipment(setup, shipment, arguments.output)
    tell("\n".join(_summary(manifest, arguments.output)))
    return 0


def _why_unjudged(item: CaseItem | BrokenItem) -> str | None:
    if isinstance(item, BrokenItem):
        return item.message
    return (reason := skip_reason(item)) and f"it is skipped: {reason}"


def _orders(setup: Setup, items: Sequence[CaseItem], target: Target, buckets: str | None) -> list[Order]:
    """A binary is named after its case, with its variant or its file where that alone would not tell it apart."""
    if buckets:
        from harness.cli.ship_buckets import bucket_orders  # imports JAX

        return bucket_orders(setup, items, target, buckets)
    files = Counter(case for case, _ in {(item.case.lower(), item.listing.parent) for item in items})
    variants = Counter((item.case, item.listing.parent) for item in items)
    orders = []
    for item in items:
        listing, subject = replace(item.listing, target=target), item.subject
        case = item.case if files[item.case.lower()] == 1 else f"{item.path.stem}_{item.case}"
        name = safe_file_name(case if variants[item.case, listing.parent] == 1 else f"{case}-{subject.label}")
        if subject.forward:  # the gradient is a test of the function, and the function is what is shipped
            orders.append(Order(name, case, listing, is_shipped=False))
            forward = replace(subject.forward(), label=f"{subject.label}-forward".lstrip("-"))
            listing = replace(listing, subject=forward.within(lambda _, file=item.path: HELPERS.of(file)))  # type: ignore[misc]
        orders.append(Order(name, case, listing))
    for name, count in Counter(order.name.lower() for order in orders if order.is_shipped).items():
        if count > 1:
            raise UsageError(f"{count} of the cases would be shipped as {name}.vmfb; rename one, or ship them apart")
    return orders


def _record(setup: Setup, failures: Sequence[tuple[Order, Outcome]], arguments: argparse.Namespace) -> None:
    """As a run of their own, so that each has its folder."""
    record = setup.record(sys.argv[1:], arguments.paths, ["harness ship"])
    devices = [failures[0][0].listing.target.to_json()]
    writer = RunWriter(run_folder(arguments.results, new_run_id()), replace(record, devices=devices))
    writer.plan(order.listing.id for order, _ in failures)
    for order, outcome in failures:
        with stage(order.name):
            result, files = recorded(setup, order.listing, outcome)
        assert result.failure
        writer.write_files(result.failure, files)
        writer.append(result)
        text = failure_text(result, str(writer.folder / result.failure), "run.sh" in files)
        tell(f"\n{text}" + (f"\n  it is a known issue, and so is not shipped: {result.reason}" if result.known else ""))
    writer.finish()


def _summary(manifest: Mapping[str, Any], folder: Path) -> Iterator[str]:
    target, modules = manifest["target"], manifest["modules"].values()
    weights = {each["file"]: "" for module in modules for each in module["weights"].values()}
    yield f"shipped to {folder}, for {target['device']} with the config {target['config']}:"
    for name, remark in ({each["binary"]: _remark(each) for each in modules} | weights).items():
        yield f"  {name}  {manifest['files'][name]['bytes']:,} bytes{remark}"
    for name, module in manifest["modules"].items():
        if module["made_up_weights"]:
            yield f"warning: the weights of {name} are specs, so their values are made up. `load` needs weights="
        functions = module["functions"].items()
        if unjudged := [each for each, entry in functions if not entry["judged_calls"] and not each.startswith("_")]:
            yield f"warning: {name} never calls {', '.join(unjudged)}, which is in its binary and was not judged"
    if target["cpu"]:
        needs = f", and needs {', '.join(target['needs'])}" * bool(target["needs"])
        yield f"target CPU: {target['cpu']} ({target['architecture']}){needs}. --cpu chooses an older one"
    yield f"check it where it is to run: sh {shlex.quote(str(folder / 'run.sh'))}"


def _remark(module: Mapping[str, Any]) -> str:
    if module["built_elsewhere"]:
        return ", as it was built elsewhere"
    return f", with {', '.join(module['rewrites'])}" if module["rewrites"] else ""
