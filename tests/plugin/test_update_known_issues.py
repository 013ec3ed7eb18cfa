import codecs
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.outcome import Stage, Verdict
from harness.core.result import Result
from harness.core.target import BUILT_IN
from harness.oracle.rule_updates import CollectedCase, Scope, plan_update
from harness.store.rule_file import edit_rules_file, edited_rules
from harness.store.toml_files import parse_rules


def rule(case, **more):
    return {"case": case, "stage": "compile", "verdict": "error", "reason": "why", **more}


def entry(case, device="cpu", verdict="pass", message="no such op", label=""):
    variant, name = (f"{case}[{label}]", f"{case}[{label}-{device}]") if label else (case, f"{case}[{device}]")
    names = (case, variant, name, *(f"a.py::{each}" for each in (case, variant, name)), f"cases/a.py::{name}")
    stage = Stage.COMPILE if verdict in ("error", "compiled") else Stage.NUMERICS
    result = verdict and Result(names[-1], case, device, Verdict(verdict), stage, message)
    if result and result.verdict.is_failure:
        result = Result(**{**vars(result), "failure": "failures/x"})
    return CollectedCase(names[-1], device, True, names, "a.py", "rules.toml", result or None)


def plan(rules, *entries, elsewhere=False):
    parsed = parse_rules({"issue": rules}, BUILT_IN)
    return plan_update(parsed, Scope(entries, BUILT_IN, lambda _: elsewhere, "3.14.0", "0.10.2"))


@pytest.mark.parametrize(
    ("fields", "entries", "is_fixed"),
    [
        ({}, [entry("a")], True),
        ({"device": "cuda"}, [entry("a", "cuda", "compiled")], True),
        ({"device": "cuda", "stage": "run"}, [entry("a", "cuda", "compiled")], False),
        ({"device": "vulkan"}, [entry("a")], False),
        ({"device": ["cpu", "vulkan"]}, [entry("a")], False),
        ({"device": "cpu*"}, [entry("a")], False),
        ({"device": "cpu*"}, [entry("a"), entry("a", "cpu-sync")], True),
        ({}, [entry("a", label="n1"), entry("a", verdict=None, label="n2")], False),
        ({}, [entry("a"), entry("a", "vmvx", "error")], False),
        ({}, [entry("a", verdict="skipped")], False),
        ({"iree": "<3"}, [entry("a")], False),
        ({"strict": False}, [entry("a")], False),
    ],
)
def test_a_rule_goes_only_if_all_that_it_names_was_run_and_passed(fields, entries, is_fixed):
    assert bool(plan([rule("a", **fields)], *entries).fixed) == is_fixed


def test_a_rule_that_may_name_cases_in_another_file_stays():
    update = plan([rule("a*"), rule("b")], entry("a"), elsewhere=True)
    assert not update.fixed and "matches no case" not in str(update.notes)


def test_one_rule_for_each_cluster_covers_its_failures_and_no_pass():
    entries = [
        entry("a", verdict="error", message="x.mlir:3:1: cannot lower 'fft' (size 12) in tensor<12xf32> yet"),
        entry("a", "vmvx"),
        entry("b", "vmvx", "error", "x.mlir:9:4: cannot lower 'fft' (size 7) in tensor<2x7xf32> yet", "n7"),
        entry("b", "vmvx", label="n8"),
        entry("c", verdict="mismatch", message="result[0] f32[3]: 1 of 3 elements differ"),
        entry("d", verdict="mismatch", message="result[0] f32[3]: 1 of 3 elements differ"),
    ]
    proposed = plan([], *entries).proposed
    assert [each["case"] for each in proposed] == [["a[cpu]", "b[n7]"], "c", "d"]
    assert not re.search(proposed[0]["message"], "cannot lower 'sort'")
    rules = parse_rules({"issue": proposed}, BUILT_IN)
    assert not any(each.in_force("3.14.0", "0.10.2") for each in rules)
    for each in entries:
        covering = [one for one in rules if each.is_named_by(one)]
        assert [one.explains(each.outcome) for one in covering] == [True] * each.outcome.verdict.is_failure
    assert plan(proposed, *entries).proposed == []


@given(st.text(max_size=60))
def test_a_proposed_rule_survives_the_file_and_matches_any_message(message):
    failing = entry("a", verdict="error", message=f"failed here: {message}")
    (proposed,) = parse_rules(tomllib.loads(edited_rules("", [], plan([], failing).proposed)), BUILT_IN)
    assert proposed.explains(failing.outcome)


FILE = """# Zoë's, at 5 €.
format = 1

# About the first.
[[issue]]
case = "first"  # inline
stage = 'compile'

# About the second.
[[issue]]
case = [
    "second",  # why
]

# The end.
"""


@pytest.mark.parametrize(
    ("mark", "encoding", "end"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
        (b"", "cp1252", "\r\n"),
    ],
)
def test_comments_order_and_encoding_stay(tmp_path, mark, encoding, end):
    path = tmp_path / "rules.toml"
    path.write_bytes(mark + FILE.replace("\n", end).encode(encoding))
    edit_rules_file(path, [0], [{"case": "new"}])
    wanted = (
        FILE.replace("[[issue]]\ncase = \"first\"  # inline\nstage = 'compile'\n", "") + '\n[[issue]]\ncase = "new"\n'
    )
    assert path.read_bytes() == mark + wanted.replace("\n", end).encode(encoding)


def test_rules_that_are_written_inline_are_edited_too():
    text = edited_rules('issue = [{case = "a"}, {case = "b"}]\n', [0], [{"case": "c"}])
    assert tomllib.loads(text) == {"issue": [{"case": "b"}, {"case": "c"}]}


def test_a_run_on_two_workers_updates_the_file_and_a_reason_makes_the_rule_count(project):
    project.cases(
        """
        @case(f32["n"], sizes={"n": [6, 12]})
        def spectrum(x): return jnp.fft.rfft(x)

        @case(f32["4"])
        def mended(x): return -x

        @case(f32["4"])
        def left_out(x): return -x
        """
    )
    project.cases('@case(f32["4"])\ndef elsewhere(x): return -x\n', "cases/other.py")
    names = ("mended", "left_out", "elsewhere", "renamed")
    rules = project.write("cases/known_issues.toml", edited_rules("# Kept.\n", [], [rule(name) for name in names]))
    arguments = ("cases/mine.py", "--device", "vmvx", "-k", "not left_out", "--update-known-issues")
    done = project.pytest(*arguments, "-n", "2")
    assert done.status == 1 and "removed the rule for mended" in done.output
    assert re.findall(r"the rule for (\w+) matches no case", done.output) == ["renamed"]
    text = rules.read_text()
    assert text.startswith("# Kept.\n")
    assert [each["case"] for each in tomllib.loads(text)["issue"]] == [*names[1:], "spectrum"]
    rules.write_text(text := text.replace('reason = ""', 'reason = "only powers of two"'))
    assert project.pytest(*arguments).status == 0 and rules.read_text() == text
