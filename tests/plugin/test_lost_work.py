"""A process that dies, a run that stops early, and --resume: none of them ends in a false green."""

import json

import pytest

DIES = """
    import os

    def doubling(function): return case(f32["8"])(function)

    first = doubling(lambda x: x * 2)

    @doubling
    def second(x):
        open("traced", "a").write("x")
        os.kill(os.getpid(), 9)

    third = doubling(lambda x: x * 3)
"""


def facts(run):
    return json.loads((run.folder / "run.json").read_text())


def test_a_killed_worker_costs_the_case_that_killed_it_though_it_was_exported_ahead(project):
    project.cases(DIES)
    run = project.pytest("cases", "--device=vmvx,cpu-sync", "-n1")
    verdicts = {"first": "pass", "second": "crash", "third": "pass"}
    assert run.verdicts == {f"{name}[{on}]": each for name, each in verdicts.items() for on in ("vmvx", "cpu-sync")}
    assert (run.status, len(run.results), facts(run)["unreported"]) == (1, 6, [])
    assert "2 failed, 4 passed in" in run.output
    assert (project.root / "traced").read_text() == "x"


@pytest.mark.parametrize(
    ("more", "verdicts", "unreported"),
    [
        (["--no-batch"], {"first[vmvx]": "pass", "second[vmvx]": "crash"}, ["third"]),
        ([], {"second[vmvx]": "crash"}, ["first", "third"]),
    ],
)
def test_cases_that_no_worker_was_left_for_are_unreported(project, more, verdicts, unreported):
    project.cases(DIES.replace("os.kill(os.getpid(), 9)", "__import__('ctypes').CDLL(None)._exit(0)"))
    run = project.pytest("cases", "--device=vmvx", "-n1", "--max-worker-restart=0", *more)
    assert (run.status, run.verdicts) == (1, verdicts)
    assert facts(run)["unreported"] == [f"cases/mine.py::{name}[vmvx]" for name in unreported]
    assert f"not green, cases with no result: {len(unreported)}" in run.output


def test_a_run_that_exits_early_as_a_success_is_not_green(project):
    project.cases('only = case(f32["8"])(jnp.abs)')
    project.write("conftest.py", "import pytest\ndef pytest_runtest_protocol(): pytest.exit('enough', 0)")
    run = project.pytest("cases", "--device=vmvx")
    assert run.status == 1
    assert (facts(run)["status"], facts(run)["unreported"]) == ("interrupted", ["cases/mine.py::only[vmvx]"])


def test_resume_gets_past_a_case_that_kills_the_run(project):
    project.cases(DIES)
    killed = project.pytest("cases", "--device=vmvx")
    statuses = [project.pytest("cases", "--device=vmvx", "--resume").status for _ in range(2)]
    assert [killed.status, *statuses] == [-9, -9, 1]
    assert killed.verdicts == {"first[vmvx]": "pass", "second[vmvx]": "crash", "third[vmvx]": "pass"}
    assert facts(killed)["status"] == "finished"


CHANGING = """
    from edited import EDITED

    def twice(x): return x * 2

    same = case(f32["8"])(twice)
    same_and_wrong = case(f32["8"], ir={"stablehlo": "CHECK: nonsense"})(twice)
    released = case(f32["8"])(twice)
    program = case(f32["8"], reference=twice)(lambda x: x * (3 if EDITED else 2))
    inputs = case(np.float32([1, -1 if EDITED else 1]), reference=np.abs)(lambda x: x)
    reference = case(f32["8"], reference=lambda x: x * 2 + EDITED)(twice)
    tolerance = case(f32["8"], reference=lambda x: x * 2 + 0.01, atol=1e-4 if EDITED else 1)(twice)
    pattern = case(f32["8"], ir={"stablehlo": "CHECK: " + ("divide" if EDITED else "multiply")})(twice)
    raises = case(f32["8"], raises=ValueError if EDITED else None)(twice)
    mended = case(f32["8"], reference=lambda x: x * (2 if EDITED else 3))(twice)
    ruled = case(f32["8"], ir={"stablehlo": "CHECK: nonsense"})(twice)
    if not EDITED:
        gone = case(f32["8"])(twice)
"""
RULE = '[[issue]]\ncase = "ruled"\nverdict = "mismatch"\nstage = "ir"\nreason = "it has no nonsense"\n'


def test_resume_keeps_only_what_is_unchanged(project):
    project.cases(CHANGING)
    project.write("cases/edited.py", "EDITED = False")
    rules = project.write("cases/known_issues.toml", RULE)
    run = project.pytest("cases", "--device=vmvx")
    before = {line["case"]: line for line in run.results}
    assert before["ruled"]["known"], run.output
    del before["released"]["fingerprint"]
    (run.folder / "results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in before.values()))
    (run.folder / "run.json").write_text(json.dumps(facts(run) | {"status": "running"}))

    project.write("cases/edited.py", "EDITED = True")
    project.cases("\n    # The lines move.\n" + CHANGING)
    rules.unlink()
    resumed = project.pytest("cases", "--device=vmvx", "--resume", "-n1")
    after = {line["case"]: line for line in run.results}
    assert len(after) == len(run.results)
    assert after.keys() == before.keys() - {"gone"}
    assert {name for name, line in after.items() if line == before[name]} == {"same", "same_and_wrong"}
    assert {name for name, line in after.items() if line["verdict"] == "pass"} == {"same", "released", "mended"}
    assert not after["ruled"]["known"]
    assert not (run.folder / before["mended"]["failure"]).exists()
    assert "7 failed, 2 passed, 2 deselected" in resumed.output
    assert "kept 2 of 12" in resumed.output
