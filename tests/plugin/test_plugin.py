"""pytest runs as users type them."""

import json
import sys
from xml.etree import ElementTree

import pytest

DOUBLE = '@case(f32["4"])\ndef double(x): return x * 2\n'


def test_a_run_on_every_device_that_is_present(project, target):
    target("vulkan")
    project.cases(DOUBLE)
    run = project.pytest("cases")
    assert run.status == 0
    assert {f"double[{name}]": "pass" for name in ("cpu", "cpu-sync", "vmvx", "vulkan")}.items() <= run.verdicts.items()
    expected = {"format": 1, "id": "cases/mine.py::double[cpu]", "case": "double", "stage": "numerics", "known": False}
    assert expected.items() <= run.results[0].items()
    facts = json.loads((run.folder / "run.json").read_text())
    assert (facts["status"], facts["partial"]) == ("finished", [])
    assert facts["versions"]["iree_compiler"]
    assert "reports/index.html" in run.output
    assert "double" in (project.root / "reports/index.html").read_text()


@pytest.mark.skipif(sys.platform == "darwin", reason="Metal is present")
def test_an_absent_device_is_compiled_for_and_never_passes(project):
    project.cases(DOUBLE)
    run = project.pytest("cases", "--device", "METAL")
    assert (run.status, run.verdicts) == (1, {"double[metal]": "compiled"})
    assert "--compile-only" in run.output
    assert "nothing ran on metal" in run.output
    assert "1 skipped" in run.output
    for more in ([], ["-n", "1"]):
        required = project.pytest("cases", "--device", "metal", "--require-device", *more)
        assert required.status != 0
        assert "metal is absent" in required.output


def test_xdist_and_junit(project):
    project.cases(DOUBLE + 'wrong = case(f32["n"], sizes={"n": [4, 5]}, reference=np.abs)(lambda x: x * 2)')
    run = project.pytest("cases", "--device=vmvx", "-n", "2", "--junitxml=junit.xml", "--results=out", results="out")
    assert run.verdicts == {"double[vmvx]": "pass", "wrong[n4-vmvx]": "mismatch", "wrong[n5-vmvx]": "mismatch"}
    assert len(list(project.root.glob("out/runs/*"))) == 1
    failure = ElementTree.parse(project.root / "junit.xml").find(".//failure").text
    script = failure.rpartition("repeat: sh ")[2].partition("\n")[0]
    assert (project.root / script).is_file()


def test_which_files_are_searched_and_a_broken_one_stops_no_other(project):
    project.cases(DOUBLE, "cases/deep/random.py")
    project.cases(DOUBLE, "cases/other/random.py")
    project.cases(DOUBLE + "def test_plain(): assert double(2) == 4", "cases/test_mixed.py")
    project.cases(DOUBLE, "named.py")
    project.cases("from sibling import double", "cases/importer.py")
    project.cases(DOUBLE, "cases/sibling.py")
    project.write("cases/broken.py", "import no_such_module")
    project.cases('shape = case(f32["3x4"])(jnp.abs)', "cases/shape.py")
    project.cases(
        """
        sizeless = case(f32["n"])(jnp.abs)
        elsewhere = case(f32["4"], devices="cuda")(jnp.abs)
        marked = case(f32["4"], marks=pytest.mark.skip(reason="later"))(jnp.abs)
        downloads = case(lazy(lambda: 1 / 0), marks="download")(jnp.abs)
        """
    )
    run = project.pytest("cases", "named.py", "--device", "vmvx")
    assert {line["id"]: line["verdict"] for line in run.results} == {
        "cases/broken.py::broken": "error",
        "cases/deep/random.py::double[vmvx]": "pass",
        "cases/mine.py::sizeless": "error",
        "cases/mine.py::elsewhere[vmvx]": "skipped",
        "cases/mine.py::marked[vmvx]": "skipped",
        "cases/other/random.py::double[vmvx]": "pass",
        "cases/shape.py::shape": "error",
        "cases/sibling.py::double[vmvx]": "pass",
        "cases/test_mixed.py::double[vmvx]": "pass",
        "named.py::double[vmvx]": "pass",
    }
    assert "3 failed, 6 passed, 2 skipped" in run.output
    assert "cannot import shape.py:4: malformed shape '3x4'" in run.output
    assert "Traceback" not in run.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "tpu"], "Valid: cpu, cpu-sync, cpu-aarch64, vmvx, vulkan, vulkan-baseline, cuda"),
        (["--results", "cases/mine.py/out"], "cannot write to the results folder"),
        (["--known-issues", "missing.toml"], "cannot read"),
        (["--iree-compile", "nowhere"], "cannot find the executable"),
        (["--compile-flag", "--iree-nonsense"], "the compiler refuses a flag"),
        (["--case-timeout", "0"], "not a number above 0"),
        (["--shard", "3/2"], "I from 1 to N"),
        (["--suite", "stablehlo:nowhere"], "there is no folder"),
        (["--suite", "onnx"], "unknown suite"),
    ],
)
def test_a_bad_option_gets_one_message(project, arguments, message):
    project.cases(DOUBLE)
    run = project.harness("run", "cases", *arguments)
    assert (run.status, run.output.count(message)) == (2, 1)
    assert "Traceback" not in run.output


def test_a_broken_known_issues_file_gets_one_message(project):
    project.cases(DOUBLE)
    project.write("cases/known_issues.toml", "[[issue]\n")
    run = project.pytest("cases")
    assert (run.status, run.output.count("known_issues.toml is not valid TOML")) == (4, 1)


def test_no_case_is_dropped_and_no_mistake_stops_the_run(project):
    project.cases('shape = case(f32["3x4"])(jnp.abs)', "cases/test_shape.py")
    project.cases(
        """
        @jax.jit
        @case(f32["4"])
        def jitted(x): return x * 2

        derived = jax.grad(jitted)

        @pytest.mark.skip(reason="later")
        @case(f32["4"])
        def marked(x): return x * 2

        mistyped = case(f32["4"], ir={"stablehlo": {"vmxv": "CHECK: nonsense"}})(jnp.abs)
        no_mark = case(f32["4"], marks=5)(jnp.abs)
        """
    )
    run = project.pytest("cases", "--device", "vmvx")
    errors = dict.fromkeys(("test_shape", "mistyped", "no_mark"), "error")
    assert run.verdicts == {"jitted[vmvx]": "pass", "marked[vmvx]": "skipped", **errors}
    assert "cannot import test_shape.py:4: malformed shape '3x4'" in run.output
    assert "Did you mean 'vmvx'" in run.output
    assert "Traceback" not in run.output


def test_a_run_prints_nothing_after_its_summary(project):
    project.cases('double = case(f32["4"])(lambda x: x * 2)')
    assert "1 passed" in project.pytest("cases", "--device", "vmvx").output.splitlines()[-1]
