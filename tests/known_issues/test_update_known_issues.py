import codecs
import re
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.backends.devices import BUILT_IN
from harness.core.config import BUILT_IN_CONFIGS, Config
from harness.core.outcome import Stage, Verdict
from harness.core.result import Result
from harness.core.target import Target
from harness.known_issues.drafting import as_table
from harness.known_issues.rule_file import edit_rules_file, edited_rules
from harness.known_issues.rule_reader import parse_rules
from harness.known_issues.rule_updates import CollectedCase, Scope, plan_update
from harness.known_issues.rules import RuleIndex


def rule(case, **more):
    return {"case": case, "stage": "compile", "verdict": "error", "reason": "why", **more}


def entry(case, device="cpu", verdict="pass", message="no such op", label="", config="default"):
    target = Target(BUILT_IN[device], config=Config(config))
    node_id = f"cases/a.py::{case}[{label}{'-' * bool(label)}{target.name}]"
    stage = Stage.COMPILE if verdict in ("error", "compiled") else Stage.NUMERICS
    result = verdict and Result(node_id, case, device, Verdict(verdict), stage, message, config=config)
    if result and result.verdict.is_failure:
        result = replace(result, failure="failures/x")
    return CollectedCase(node_id, case, target, result=result or None)


def parsed(document):
    return parse_rules(document, BUILT_IN, BUILT_IN_CONFIGS, "rules")


def plan(rules, *entries, elsewhere=False):
    versions = {"iree_compiler": "3.14.0", "jax": "0.10.2"}
    return plan_update(parsed({"issue": rules}), Scope(entries, BUILT_IN, lambda _: elsewhere, versions))


def proposals(rules, *entries):
    return [as_table(each) for each in plan(rules, *entries).proposed]


@pytest.mark.parametrize(
    ("fields", "entries", "is_fixed"),
    [
        ({}, [entry("a")], True),
        ({"device": "*"}, [entry("a"), entry("a", "vmvx")], False),
        ({"stage": "numerics", "kind": "piece"}, [entry("a")], False),
        ({"device": "cuda"}, [entry("a", "cuda", "compiled")], True),
        ({"device": "cuda", "stage": "run"}, [entry("a", "cuda", "compiled")], False),
        ({"device": "vulkan"}, [entry("a")], False),
        ({"device": ["cpu", "vulkan"]}, [entry("a")], False),
        ({"device": "cpu*"}, [entry("a")], False),
        ({"device": "cpu*"}, [entry("a"), entry("a", "cpu-sync")], False),
        ({"device": "cpu*"}, [entry("a"), entry("a", "cpu-sync"), entry("a", "cpu-aarch64")], True),
        ({}, [entry("a", label="n1"), entry("a", verdict=None, label="n2")], False),
        ({"device": ["cpu", "vmvx"]}, [entry("a"), entry("a", "vmvx", "error")], False),
        ({}, [entry("a", verdict="skipped")], False),
        ({"iree": "<3"}, [entry("a")], False),
        ({"strict": False}, [entry("a")], False),
        ({"flaky": True}, [entry("a")], False),
        ({}, [entry("a", config="O2")], False),
        ({}, [entry("a"), entry("a", config="O2")], True),
        ({}, [entry("a"), entry("a", verdict="error", config="O2")], False),
        ({"config": "O2"}, [entry("a", config="O2")], True),
        ({"config": "O2"}, [entry("a", config="O2+mine")], False),
        ({"config": ["O2", "O3"]}, [entry("a", config="O2")], False),
        ({"driver": ["local-task", "cuda"]}, [entry("a")], False),
    ],
)
def test_a_rule_goes_only_if_all_that_it_names_was_run_and_passed(fields, entries, is_fixed):
    assert bool(plan([rule("a", **{"device": "cpu"} | fields)], *entries).fixed) == is_fixed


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
    proposed = proposals([], *entries)
    assert [each["case"] for each in proposed] == [["a[cpu]", "b[n7]"], "c", "d"]
    assert not re.search(proposed[0]["message"], "cannot lower 'sort'")
    rules = parsed({"issue": proposed})
    assert not any(each.has_reason for each in rules)
    for each in entries:
        covering = [one for one in rules if each.rules_in(RuleIndex([one]))]
        assert [one.explains(each.findings[0]) for one in covering] == [True] * len(each.findings)
    assert plan(proposed, *entries).proposed == []


def test_a_proposed_rule_names_a_config_only_if_the_default_is_spared():
    always = [entry("a", verdict="error", config=config) for config in ("O2", "default")]
    proposed = proposals([], *always, entry("b"), entry("b", verdict="error", config="O2"))
    assert [(each["case"], each.get("config")) for each in proposed] == [("a", None), ("b", "O2")]


@given(st.text(max_size=60))
def test_a_proposed_rule_survives_the_file_and_matches_any_message(message):
    failing = entry("a", verdict="error", message=f"failed here: {message}")
    (proposed,) = parsed(tomllib.loads(edited_rules("", [], proposals([], failing))))
    assert proposed.explains(failing.findings[0])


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
    tables = [rule(name, device="vmvx") for name in names]
    rules = project.write("cases/known_issues.toml", edited_rules("# Kept.\n", [], tables))
    arguments = ("cases/mine.py", "--device", "vmvx", "-k", "not left_out", "--update-known-issues")
    done = project.pytest(*arguments, "-n", "2")
    assert done.status == 1 and "removed the rule for mended" in done.output
    assert re.findall(r"the rule for (\w+) on vmvx matches no case", done.output) == ["renamed"]
    text = rules.read_text()
    assert text.startswith("# Kept.\n")
    assert [each["case"] for each in tomllib.loads(text)["issue"]] == [*names[1:], "spectrum"]
    rules.write_text(text := text.replace('reason = ""', 'reason = "only powers of two"'))
    assert project.pytest(*arguments).status == 0 and rules.read_text() == text


def test_a_broken_compiler_cannot_hide_behind_a_rule(project):
    project.cases(
        """
        power_known = case(f32["4"], reference=np.negative)(lambda x: x * 2)
        power_sound = case(f32["4"], f32["4"])(lambda x, y: x + y)
        """
    )
    wide = rule("power_*", stage="numerics", verdict="mismatch", strict=False)
    project.write("cases/known_issues.toml", edited_rules("", [], [wide]))
    broken = project.compiler('sed -i s/stablehlo.add/stablehlo.subtract/ "$1"')
    written = project.pytest("cases", "--device", "vmvx", "--update-known-issues")
    assert written.status == 1 and "+ mine.py::power_known: mismatch at numerics" in written.output
    caught = project.pytest("cases", "--device", "vmvx", "--iree-compile", broken)
    assert [(line["verdict"], line["known"], line["unconfirmed"]) for line in caught.results] == [
        ("mismatch", True, False),
        ("mismatch", False, False),
    ]
    assert caught.status == 1 and "this program did not fail here" in caught.output
