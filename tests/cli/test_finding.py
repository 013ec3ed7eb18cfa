"""The command finds the cases that pytest does, without pytest."""

import pytest

from harness import UsageError
from harness.cli.expressions import matcher

CASES = """
slow = pytest.mark.slow(case(f32["n"], sizes={"n": [2, 3]}, devices="cuda")(lambda x: -x))

@case(f32["4"], devices="cuda")
@case(f32["5"], devices="cuda")
def stacked(x): return x

@case(f32["4"], marks=pytest.mark.download)
def fetched(x): return x

@case(f32["n"])
def misdeclared(x): return x

@case(f32["n"], dynamic={"n": [3]}, constraints="n >= 4", raises="n >= 4")
def refused(x): return x + x

@case(f32["3"], f32["4"], raises=TypeError)
def untraceable(x, y): return x + y

@case(f32["3"], raises="never")
def runs(x): return x + x
"""


def test_a_bundle_lists_what_pytest_collects_and_judges_raises(project):
    project.cases(CASES, "cases/deep/mine.py")
    project.write("cases/broken.py", "import harness, no_such_module")
    arguments = ["cases", "--device=vmvx", "-k", "not (n3 or 2-vmvx)"]
    direct = project.pytest(*arguments)
    assert project.harness("bundle", *arguments).status == 1
    replayed = project.harness("replay", "bundle.zip")
    assert {e["id"]: e["verdict"] for e in replayed.results} == {e["id"]: e["verdict"] for e in direct.results}
    assert [replayed.verdicts[f"{name}[vmvx]"] for name in ("refused", "untraceable", "runs")] == [
        "pass",
        "pass",
        "mismatch",
    ]


@pytest.mark.parametrize(("expression", "holds"), [("", True), ("a and not b", True), ("b or not (a[1] or c)", False)])
def test_expressions(expression, holds):
    assert matcher("-k", expression)(lambda word: word.startswith("a")) is holds


@pytest.mark.parametrize("expression", ["a b", "(a", "not", "a (b)"])
def test_malformed_expressions(expression):
    with pytest.raises(UsageError, match="is malformed"):
        matcher("-k", expression)(bool)
