import argparse
from dataclasses import replace
from pathlib import Path

from harness.cli.shared_options import tell
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.result import Result
from harness.plugin.items import BrokenItem, CaseItem, RecordedItem
from harness.plugin.recording import Recorder
from harness.plugin.state import RunState
from harness.plugin.visiting import skip_reason, visit_cases
from harness.store.bundles import writing_bundle
from harness.tools.bundle.bundling import Bundler

TAKES_PYTEST_ARGUMENTS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.epilog = "Any other argument is pytest's: paths, -k, --device, --suite, --compile-flag and so on."
    parser.add_argument("-o", "--output", type=Path, default="bundle.zip", metavar="FILE", help="default: bundle.zip")


def run(arguments: argparse.Namespace) -> int:
    def visit(state: RunState, items: list[RecordedItem]) -> int:
        # The replaying host has no compiler, so it could not redo alone what fails in a batch.
        state.engine.settings = replace(state.engine.settings, batch=False)
        red = 0
        with writing_bundle(arguments.output) as writer:
            bundler = Bundler(writer, state.engine)
            for number, item in enumerate(items, 1):
                result = _add(bundler, item)
                red += result.is_red
                state = "known" if result.known else "fixed" if result.fixed else result.verdict
                cause = ": " + result.message.partition("\n")[0] if result.is_red else ""
                tell(f"[{number}/{len(items)}] {item.nodeid}  {state}{cause}")
            bundler.finish(Recorder(state).facts())
        tell(f"{arguments.output}: {bundler.runnable} to run, and {len(items) - bundler.runnable} settled here")
        tell(f"on the other machine: python {arguments.output.name}")
        return int(red > 0)

    return visit_cases(arguments.pytest_arguments, visit)


def _add(bundler: Bundler, item: RecordedItem) -> Result:
    if isinstance(item, BrokenItem):
        return bundler.add_result(item.result_of(Outcome(Verdict.ERROR, Stage.EXPORT, item.message)), item.target)
    if (reason := skip_reason(item)) or not isinstance(item, CaseItem):
        skipped = Outcome(Verdict.SKIPPED, Stage.EXPORT, reason or "only cases can be bundled")
        return bundler.add_result(item.result_of(skipped), item.target)
    return bundler.add(item.subject, item.target, item.rules, item.result_of)
