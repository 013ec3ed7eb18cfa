import argparse
from dataclasses import replace
from pathlib import Path

from harness.cli.shared_options import tell
from harness.history.bundles import writing_bundle
from harness.model.result import Outcome, Result, Stage, Verdict
from harness.plugin.engine import Engine
from harness.plugin.items import BrokenItem, CaseItem, RecordedItem
from harness.plugin.recording import Recorder
from harness.plugin.visiting import skip_reason, visit_cases
from harness.triage.bundling import Bundler

TAKES_PYTEST_ARGUMENTS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.epilog = "Any other argument is pytest's: paths, -k, --device, --suite, --compile-flag and so on."
    parser.add_argument("-o", "--output", type=Path, default="bundle.zip", metavar="FILE", help="default: bundle.zip")


def run(arguments: argparse.Namespace) -> int:
    def visit(engine: Engine, items: list[RecordedItem]) -> int:
        # The replaying host has no compiler, so it could not redo alone what fails in a batch.
        engine.pipeline.settings = replace(engine.pipeline.settings, batch=False)
        red = 0
        with writing_bundle(arguments.output) as writer:
            bundler = Bundler(writer, engine.pipeline)
            for number, item in enumerate(items, 1):
                result = _add(bundler, item)
                red += result.is_red
                state = "known" if result.known else "fixed" if result.fixed else result.verdict
                cause = ": " + result.message.partition("\n")[0] if result.is_red else ""
                tell(f"[{number}/{len(items)}] {item.nodeid}  {state}{cause}")
            bundler.finish(Recorder(engine).facts())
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
