import codecs
import os
import signal
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest

from harness.store.benchmarks import read_tuning

CASES = """
W = np.random.default_rng(0).standard_normal((1024, 1024), np.float32) / 32

@case(weights({"w": W}), f32["1,1024"])
def layer(w, x):
    for _ in range(24):
        x = jnp.tanh(x @ w["w"].T) + 0.1
    return x

@case(f32["4"], reference=np.sin)
def wrong(x):
    return jnp.cos(x)

@case(f32["4"], devices="vulkan")
def elsewhere(x):
    return x + x
"""
PYPROJECT = b'# ours\r\n[project]\r\nname = "mine"  # stays\r\n'
O2 = '"--iree-opt-level=O2"'
FAST = f"[tool.harness.configs.fast]\nflags = [{O2}]\n"
STOPPING = """
    import signal
    from harness.tools.tune.search import Search

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    Search.run = lambda _: signal.raise_signal(signal.SIGINT)
"""


@pytest.fixture
def mine(project):
    project.cases(CASES)
    (project.root / "pyproject.toml").write_bytes(PYPROJECT)
    return project


def written(project, name):
    data = (project.root / "pyproject.toml").read_bytes().removeprefix(codecs.BOM_UTF8)
    assert data.startswith(PYPROJECT)
    return tomllib.loads(data.decode())["tool"]["harness"]["configs"][name]


def test_a_config_is_written_even_with_no_flags_and_after_a_byte_order_mark(mine):
    (mine.root / "pyproject.toml").write_bytes(codecs.BOM_UTF8 + PYPROJECT)
    run = mine.harness("tune", "cases/mine.py::layer", "--budget=0.01", "--write=plain")
    assert run.status == 0 and written(mine, "plain") == {"flags": []}, run.output
    assert "The budget ran out" in run.output and not run.results


@pytest.mark.parametrize("is_stopped", [False, True])
def test_the_config_goes_where_the_next_run_looks_and_an_early_ctrl_c_replaces_none(project, is_stopped):
    project.write("pytest.ini", "[pytest]\n")
    project.write("conftest.py", STOPPING if is_stopped else "")
    project.cases('double = case(f32["4"])(lambda x: x * 2)')
    if is_stopped:
        project.write("pyproject.toml", FAST)
    words = ["mine.py", "--deselect=x", "--device=vmvx", "--budget=0.01", "--write=fast", "--iree-compile=iree-compile"]
    run = replace(project, root=project.root / "cases").harness("tune", *words)
    assert run.status == 130 * is_stopped, run.output
    assert (project.root / "pyproject.toml").read_text() == (FAST if is_stopped else FAST.replace(O2, ""))
    assert is_stopped or "mine.py --deselect x --config fast --device vmvx --iree-compile iree-compile" in run.output


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        pytest.param(["cases/mine.py::wrong"], 1, "must pass before", marks=pytest.mark.slow),
        (["cases/mine.py::elsewhere"], 2, "only for --device vulkan"),
        (["cases/mine.py::layer", "--write=O3"], 2, "choose another name"),
        pytest.param(["cases/mine.py::layer", "--device=xla"], 2, "none of IREE's devices", marks=pytest.mark.slow),
        (["cases/mine.py::layer", "--config=O2,O3"], 2, "one config"),
        (["suite-models::nothing"], 2, "there is no case suite-models::nothing"),
        (["--budget=0"], 2, "above 0"),
        ([], 2, "name the cases"),
    ],
)
def test_what_cannot_be_tuned_writes_nothing(mine, words, status, says):
    run = mine.harness("tune", "--write=fast", *words)
    assert (run.status, says in run.output) == (status, True), run.output
    assert (mine.root / "pyproject.toml").read_bytes() == PYPROJECT


@pytest.mark.slow
def test_the_fastest_flag_is_chosen_and_shipped_unless_it_is_wrong(mine):
    run = mine.harness("tune", "cases/mine.py::layer", "--budget=200", "--write=fast")
    assert run.status == 0 and written(mine, "fast")["flags"], run.output
    fastest = written(mine, "fast")["flags"][0]
    assert "Candidates" in (mine.root / "reports" / "index.html").read_text()
    assert mine.harness("ship", "cases/mine.py::layer", "--config=fast", "-o", "dist").status == 0
    assert fastest in (mine.root / "dist" / "manifest.json").read_text()

    compiler = mine.compiler(f'case "$*" in *{fastest}*) sed -i s/stablehlo.tanh/stablehlo.sine/ "$1";; esac')
    run = mine.harness("tune", "cases/mine.py::layer", "--budget=200", "--write=fast", "--iree-compile", compiler)
    assert run.status == 0 and fastest not in written(mine, "fast")["flags"], run.output
    assert f"not chosen, because its results are wrong with {fastest}" in run.output
    assert all(
        (run.folder / each.failure / "run.sh").is_file() for each in read_tuning(run.folder).attempts if each.failure
    )


@pytest.mark.slow
def test_ctrl_c_gives_and_writes_the_best_so_far(mine):
    command = [sys.executable, "-m", "harness", "tune", "cases/mine.py::layer", "--budget=600", "--write=fast"]
    with subprocess.Popen(command, cwd=mine.root, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        assert any(": kept" in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130 and "best: " in output and written(mine, "fast")["flags"], output
