"""What the end of a run says."""

import pytest

from harness.core.outcome import OVERWROTE, Stage, Verdict
from harness.core.result import Result
from harness.plugin.summary import Tally


def test_what_the_table_hides_is_counted_apart():
    tally = Tally()
    for name, verdict, fields in [
        ("plain", Verdict.PASS, {}),
        ("zeros", Verdict.PASS, {"weak": True, "hints": ("ship the export",)}),
        ("nans", Verdict.PASS, {"weak": True, "hints": ("ship the export", "another")}),
        ("unlisted", Verdict.ERROR, {"known": True, "unconfirmed": True}),
        ("update", Verdict.MISMATCH, {"message": OVERWROTE}),
        ("wrong", Verdict.MISMATCH, {"hints": ("told with the failure",)}),
    ]:
        tally.add(Result(name, name, "cpu", verdict, Stage.NUMERICS, **fields))
    assert [line.partition("). ")[0] for line in tally.lines({}, [])][2:] == [
        "weak passes: 2 (zeros, ...",
        "unconfirmed known failures: 1 (unlisted",
        "right results, argument overwritten: 1 (update",
        "passes with a hint: 2 (zeros, ...): ship the export",
        "passes with a hint: 1 (nans): another",
    ]


@pytest.mark.parametrize(
    ("more", "status", "is_told"),
    [
        ([], 0, True),
        (["--require-device"], 4, True),
        (["--require-device", "-n1"], 4, True),
        (["--require-device", "--shadow"], 4, False),
    ],
)
def test_a_run_that_names_a_device_and_finds_no_case_says_so(project, more, status, is_told):
    project.write("test_theirs.py", "def test_it(): assert 1 + 1 == 2")
    run = project.pytest("--device", "vmvx", *more)
    assert run.status == status, run.output
    assert ("IREE ran nothing" in run.output and "add --shadow" in run.output) == is_told
