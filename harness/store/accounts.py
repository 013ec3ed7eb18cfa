"""What became of a stored run's plan."""

from collections.abc import Sequence

from harness.core.outcome import Verdict
from harness.core.result import Result
from harness.store.benchmarks import STUDIES
from harness.store.gaps import gaps_in
from harness.store.green import Account
from harness.store.runs import BENCHMARKS_FILE
from harness.store.stored import StoredRun


def account_of(run: StoredRun, results: Sequence[Result] | None = None, more_passes: int = 0) -> Account:
    """A history does not read plain passes, so it gives the other `results` and a count of those."""
    record, results = run.record, run.results if results is None else results
    # Earlier releases had no --compile-only, and took a run that only compiled for one that had it.
    only_compiles = record.compile_only is not False
    unjudged = (Verdict.SKIPPED,) if only_compiles else (Verdict.SKIPPED, Verdict.COMPILED)
    absent = [name for name, device in run.devices.items() if device.get("present") is False]
    has_other_evidence = record.kind in STUDIES or (not results and (run.folder / BENCHMARKS_FILE).exists())
    return Account(
        red=sum(each.is_red for each in results),
        judged=more_passes + sum(each.verdict not in unjudged for each in results),
        absent=[] if only_compiles else absent,
        lost=sum(each.lost_its_device for each in results),
        gaps=gaps_in(run),
        other_failures=record.other_failures or (),
        exit_status=record.exit_status or 0,
        may_be_empty=bool(record.shard) or has_other_evidence,  # the merged run says whether any shard judged something
    )
