"""--shadow --update-known-issues, and what ordinary changes to the suite then do."""

import shutil
import tomllib

import pytest

LIBRARY = """
import jax, jax.numpy as jnp, numpy as np
from jax import lax

WAVE = np.arange(6, dtype=np.float32)
ONE_NEGATIVE, POSITIVE, THREES = np.float32([-2] + [2] * 99), np.full(100, 2, "f"), np.full(100, 3, "f")

@jax.jit
def spectrum(x):
    return jnp.fft.fft(x)

@jax.jit
def raised(x, y):
    return lax.pow(x, y)

@jax.jit
def squash(x):
    return lax.tanh(x)
"""
TESTS = """
from library import *

def test_spectrum():
    spectrum(WAVE)

def test_negative():
    raised(ONE_NEGATIVE, THREES)

def test_positive():
    raised(POSITIVE, THREES)

def test_squash():
    squash(WAVE)

def test_prints():
    jax.jit(lambda x: jax.pure_callback(np.negative, x, x) + 1)(WAVE)
"""
SHADOW = ("tests", "--shadow", "--device=cpu", "-opythonpath=.")


@pytest.fixture(scope="module")
def recorded(module_project):
    module_project.write("library.py", LIBRARY)
    module_project.write("tests/unit/test_mine.py", TESTS)
    run = module_project.pytest(*SHADOW, "--update-known-issues")
    assert run.status == 1 and "added the rule" in run.output, run.output
    return module_project


@pytest.fixture
def suite(recorded, project):
    shutil.copytree(recorded.root, project.root, dirs_exist_ok=True)
    return project


def edit(suite, name, old, new):
    text = (suite.root / name).read_text()
    assert old in text
    suite.write(name, text.replace(old, new))


def rules_of(suite):
    return tomllib.loads((suite.root / "known_issues.toml").read_text()).get("issue", [])


def red(run):
    assert run.status == 1, run.output
    return sorted(
        each["case"] for each in run.results if each["verdict"] != "pass" and each["findings"] and not each["known"]
    )


def test_each_rule_has_its_reason_and_a_workaround_that_was_tried(recorded):
    fft, power = sorted(rules_of(recorded), key=lambda rule: rule["workaround"])
    assert (fft["workaround"], power["workaround"]) == ("fft", "power")
    assert "power of two" in fft["reason"] and "negative base" in power["reason"]
    assert "test_" not in (recorded.root / "known_issues.lists.toml").read_text()


def test_it_is_green_after_the_tests_are_renamed_and_moved_and_a_second_update_changes_nothing(suite):
    (suite.root / "tests/unit/test_mine.py").unlink()
    suite.write("tests/other/test_moved.py", TESTS.replace("def test_", "def test_renamed_"))
    before = [path.read_text() for path in suite.root.glob("known_issues*")]
    run = suite.pytest(*SHADOW, "--update-known-issues")
    assert run.status == 0 and sum(each["known"] and not each["unconfirmed"] for each in run.results) == 2, run.output
    assert [path.read_text() for path in suite.root.glob("known_issues*")] == before


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ("    spectrum(WAVE)", "    spectrum(WAVE), spectrum(WAVE[:5])", "test_spectrum"),
        (
            "raised(ONE_NEGATIVE, THREES)",
            "raised(ONE_NEGATIVE, THREES), raised(ONE_NEGATIVE[::-1], THREES)",
            "test_negative",
        ),
        ("raised(ONE_NEGATIVE, THREES)", "raised(-POSITIVE, THREES)", "test_negative"),
    ],
    ids=["another program", "another call", "worse"],
)
def test_a_known_test_that_gains_a_failure_is_red(suite, old, new, failing):
    edit(suite, "tests/unit/test_mine.py", old, new)
    assert red(suite.pytest(*SHADOW)) == [failing]


def test_other_arguments_may_fail_as_the_listed_ones_did(suite):
    edit(suite, "tests/unit/test_mine.py", "raised(ONE_NEGATIVE,", "raised(ONE_NEGATIVE[::-1],")
    assert suite.pytest(*SHADOW).status == 0


def test_a_listed_program_stays_known_after_another_of_its_name_and_types(suite):
    other = "    def spectrum(x): return x.astype(np.complex64)\n    jax.jit(spectrum)(WAVE), library.spectrum(WAVE)"
    edit(suite, "tests/unit/test_mine.py", "    spectrum(WAVE)", f"    import library\n{other}")
    run = suite.pytest(*SHADOW, "-k", "spectrum")
    assert run.status == 0 and [".2-" in each["id"] for each in run.results if each["known"]] == [True], run.output


def test_a_broken_compiler_is_red_even_in_a_program_that_fails_on_other_arguments(suite):
    compiler = suite.compiler('sed -i "s/stablehlo.tanh/stablehlo.sine/; s/stablehlo.power/stablehlo.add/" "$1"')
    assert red(suite.pytest(*SHADOW, f"--iree-compile={compiler}")) == ["test_negative", "test_positive", "test_squash"]


def test_an_edited_program_is_known_only_while_its_workaround_still_mends_it(suite):
    edit(suite, "library.py", "lax.pow(x, y)", "lax.pow(x, y) + lax.tanh(x)")
    assert suite.pytest(*SHADOW, "-k", "negative").status == 0
    compiler = suite.compiler('sed -i s/stablehlo.tanh/stablehlo.sine/ "$1"')
    assert red(suite.pytest(*SHADOW, "-k", "negative", f"--iree-compile={compiler}")) == ["test_negative"]


def test_a_program_that_can_no_longer_be_captured_is_red_until_that_is_accepted(suite):
    edit(suite, "library.py", "    return lax.tanh(x)", "    return lax.tanh(jax.pure_callback(np.asarray, x, x))")
    run = suite.pytest(*SHADOW, "--update-known-issues")
    assert red(run) == ["test_squash"] and "can no longer be judged" in run.output
    assert suite.pytest(*SHADOW).status == 0 and len(rules_of(suite)) == 2


def test_an_update_of_a_part_keeps_the_rest_and_removes_the_rule_of_what_is_mended(suite):
    assert suite.pytest(*SHADOW, "-k", "positive", "--update-known-issues").status == 0
    assert suite.pytest(*SHADOW).status == 0
    mended = suite.compiler('case "$(cat "$1")" in *fft*) harness rewrite "$1" -o "$1" --force >&2;; esac')
    run = suite.pytest(*SHADOW, "-k", "spectrum", "--update-known-issues", f"--iree-compile={mended}")
    assert run.status == 0 and [rule["workaround"] for rule in rules_of(suite)] == ["power"], run.output


def test_a_suite_with_no_failure_has_a_baseline_too_with_workers_and_in_a_named_file(project):
    project.write("library.py", LIBRARY)
    project.write("tests/test_mine.py", "from library import *\ndef test_squash(): squash(WAVE)")
    command = (*SHADOW, "--known-issues=ci/baseline.toml")
    assert project.pytest(*command, "--update-known-issues", "-n1").status == 0
    edit(project, "library.py", "lax.tanh(x)", "jax.pure_callback(np.tanh, x, x)")
    assert red(project.pytest(*command)) == ["test_squash"]


def test_a_script_has_a_baseline(project):
    project.write("library.py", LIBRARY)
    project.write("train.py", "from library import *\nspectrum(WAVE)")
    assert project.harness("shadow", "--device=cpu", "--update-known-issues", "train.py").status == 1
    assert project.harness("shadow", "--device=cpu", "train.py").status == 0


def test_the_summaries_of_a_pull_request_give_the_cause_and_the_line(suite):
    edit(suite, "tests/unit/test_mine.py", "    squash(WAVE)", "    spectrum(WAVE[:5])")
    suite.pytest(*SHADOW, "--results=change")
    compared = suite.harness("compare", "reports", "change", "--markdown")
    suite.harness("report", "change", "--markdown=summary.md")
    assert compared.status == 1
    for text in (compared.output, (suite.root / "summary.md").read_text()):
        (row,) = [line for line in text.replace("\\", "").splitlines() if "test_squash" in line]
        assert "IREE cannot lower this fft" in row and "library.py:10 in spectrum" in row
