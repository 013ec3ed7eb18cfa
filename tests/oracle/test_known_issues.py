import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from harness.core.outcome import Outcome, Stage, Verdict
from harness.core.signature import normalise
from harness.core.target import BUILT_IN
from harness.oracle.known_issues import Rule, deciding_rule
from harness.store.toml_files import parse_rules, read_rules

FILE = '[[issue]]\ncase = "conv*"\nstage = "run"\nverdict = "crash"\nreason = "Naïve indexing."\n'
TABLE = {"case": "f", "stage": "run", "verdict": "crash", "reason": "why"}


def rule(**fields):
    return parse_rules({"issue": [TABLE | fields]}, BUILT_IN)[0]


def test_only_the_same_failure_is_known():
    known = [rule(message="SIG(SEGV|BUS)")]
    assert deciding_rule(known, Outcome(Verdict.CRASH, Stage.RUN, "died of SIGSEGV"))
    assert not deciding_rule(known, Outcome(Verdict.CRASH, Stage.RUN, "died of SIGABRT"))
    assert not deciding_rule(known, Outcome(Verdict.CRASH, Stage.COMPILE, "died of SIGSEGV"))
    assert not deciding_rule(known, Outcome(Verdict.TIMEOUT, Stage.RUN, "died of SIGSEGV"))


def test_what_counts_as_fixed():
    passed, compiled = Outcome(Verdict.PASS, Stage.NUMERICS), Outcome(Verdict.COMPILED, Stage.COMPILE)
    assert deciding_rule([rule()], passed)
    assert deciding_rule([rule(stage="compile")], compiled)
    assert not deciding_rule([rule()], compiled)
    assert not deciding_rule([rule()], Outcome(Verdict.SKIPPED, Stage.EXPORT))
    assert not deciding_rule([rule(strict=False)], passed)


def test_versions_devices_and_case_patterns():
    ranged = rule(iree=">=3.14,<3.15", jax="<1", device=["CUDA", "cpu"], case="conv[n5-*]")
    assert ranged.in_force("3.14.0rc20261115", "0.10.2")
    assert not any(ranged.in_force(*pair) for pair in [("3.15.0rc1", "0.10"), ("3.14", "1.0"), ("unknown", "0.10")])
    assert [ranged.names_device(name) for name in ("cuda:1", "cpu", "cpu-sync")] == [True, True, False]
    assert [ranged.names_case([name]) for name in ("conv[n5-strides1x1]", "convn")] == [True, False]
    assert not rule(reason=" ").in_force("3.14", "0.10")


@pytest.mark.parametrize(
    "data",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.encode("cp1252"),
        FILE.replace("\n", "\r\n\r\n").encode(),
        FILE.replace('"crash"', '"Crash"').encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, data):
    (tmp_path / "k.toml").write_bytes(data)
    assert read_rules(tmp_path / "k.toml", BUILT_IN) == [Rule(("conv*",), ("run",), ("crash",), "Naïve indexing.")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE + "oops", "not valid TOML.*end of document"),
        (FILE.replace("[[issue]]", "[issue]"), "double brackets"),
        (FILE.replace("[[issue]]", "[[issues]]"), "Did you mean 'issue'"),
        (FILE.replace("reason", "# reason"), "rule 1: it has no reason"),
        (FILE + 'devise = "cpu"', "Did you mean 'device'"),
        (FILE + 'device = "vulcan"', "Did you mean 'vulkan'"),
        (FILE + 'strict = "no"', "rule 1: strict must be true or false, not a string"),
        (FILE + "device = []", "rule 1: device must not be empty"),
        (FILE + "device = 3", "rule 1: device must be a string or a list, not a whole number"),
        (FILE.replace("crash", "pass"), "unknown verdict"),
        (FILE + 'message = "("', "not a regular expression"),
        (FILE + 'iree = "3.14"', "version range"),
        ("format = 2\n" + FILE, "format 2.*upgrade"),
        ('format = "1"\n' + FILE, "format must be a number, not a string"),
    ],
)
def test_a_broken_file(tmp_path, text, message):
    (tmp_path / "k.toml").write_text(text)
    with pytest.raises(UsageError, match=f"k.toml.*{message}"):
        read_rules(tmp_path / "k.toml", BUILT_IN)


@given(
    st.dictionaries(
        st.sampled_from([*TABLE, "device", "iree", "strict"]), st.text() | st.integers() | st.lists(st.text())
    )
)
def test_any_table_is_a_rule_or_a_usage_error(fields):
    try:
        assert rule(**fields).key
    except UsageError as error:
        assert str(error).startswith("rules: rule 1: ")


@given(st.integers(0, 10**6), st.integers(1, 999))
def test_a_signature_ignores_shapes_names_and_places(number, size):
    message = f"/tmp/x{number}/module.mlir:{number}:3: cannot lower %{number} : tensor<{size}xcomplex<f32>> of {size}"
    assert normalise(message) == "cannot lower _ : tensor of N"


def test_known_changed_and_fixed_in_a_run(project):
    project.cases("""
        wrong = case(f32["4"], reference=lambda x: x)(lambda x: x * 2)
        wrong_otherwise = case(f32["4"], ir={"stablehlo": "CHECK: absent"})(lambda x: x * 2)
        wrong_no_more = case(f32["4"])(lambda x: x * 2)
    """)
    project.write(
        "cases/known_issues.toml", FILE.replace("conv", "wrong").replace("run", "numerics").replace("crash", "mismatch")
    )
    run = project.pytest("cases", "--device", "vmvx")
    assert [(line["verdict"], line["known"], line["fixed"]) for line in run.results] == [
        ("mismatch", True, False),
        ("mismatch", False, False),
        ("pass", False, True),
    ]
    assert "2 failed, 1 xfailed" in run.output
    assert "wrong_no_more[vmvx]  fixed" in run.output
