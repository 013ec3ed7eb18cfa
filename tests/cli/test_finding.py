"""The commands work on the cases that pytest collects."""

import pytest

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


SETTINGS = """
    [tool.pytest.ini_options]
    pythonpath = ["src"]
    addopts = "-n 2 --strict-markers -v"
    filterwarnings = ["error"]
"""
DOUBLED = """
from model import double

@case(f32["n"], sizes={"n": [4]}, reference=lambda x: __import__("model").double(x))
def doubled(x): return double(x)

@case(f32["4"], marks=pytest.mark.skipif("sys.version_info > (3,)", reason="too new"))
def marked(x): return x
"""


@pytest.fixture
def with_pythonpath(project):
    project.write("pyproject.toml", SETTINGS)
    project.write("src/model.py", "def double(x): return x + x")
    project.cases(DOUBLED)
    return project


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("bundle cases", "marked[vmvx]  skipped\nbundle.zip: 1 to run, and 1 settled here"),
        pytest.param(
            "bisect cases/mine.py::doubled --compilers iree-compile ./wrapper", "no change", marks=pytest.mark.slow
        ),
        pytest.param("advise cases/mine.py::doubled --sizes n=4,5", "advice: use", marks=pytest.mark.slow),
    ],
    ids=["bundle", "bisect", "advise"],
)
def test_a_project_is_imported_as_its_pytest_settings_say(with_pythonpath, command, says):
    with_pythonpath.compiler("true")
    run = with_pythonpath.harness(*command.split(), "--device=vmvx")
    assert run.status == 0 and says in run.output, run.output
    assert "test session" not in run.output and (run.folder is not None) == command.startswith("advise")


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("bundle cases/mine.py -k (a", "Wrong expression passed to '-k'"),
        ("bundle cases/mine.py -k nothing", "no case was selected"),
        ("bundle cases/mine.py::absent", "not found"),
        ("bundle nowhere", "file or directory not found: nowhere"),
        ("bundle cases/mine.py --config=O9", "unknown config 'O9'"),
        ("bundle test_broken.py", "cannot collect test_broken.py"),
        ("bundle other", "no_such_plugin"),
        ("bisect cases/broken.py::any", "cannot import broken.py:1: ModuleNotFoundError"),
        ("advise cases/broken.py::any --sizes n=4,5", "cannot import broken.py:1: ModuleNotFoundError"),
    ],
)
def test_what_cannot_be_collected_is_named(with_pythonpath, command, says):
    for name in ("cases/broken.py", "test_broken.py"):
        with_pythonpath.write(name, "import harness, no_such_module")
    with_pythonpath.write("other/conftest.py", "import no_such_plugin")
    run = with_pythonpath.harness(*command.split(), "--device=vmvx")
    assert run.status == 2 and says in run.output and not (with_pythonpath.root / "bundle.zip").exists(), run.output


def test_an_ordinary_test_that_cannot_be_collected_is_left_out(with_pythonpath):
    with_pythonpath.write("test_theirs.py", "import no_such_module")
    run = with_pythonpath.harness("bundle", ".", "--device=vmvx", "-k", "marked")
    assert run.status == 0 and "left out test_theirs.py" in run.output and "0 to run, and 1 settled" in run.output
