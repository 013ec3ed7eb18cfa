"""JAX's GPU is a stand-in plugin that notes each time it is opened. The GPU that workers share is Vulkan's."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import jax
import psutil
import pytest

from harness import case, f32
from harness.backends.devices import BUILT_IN
from harness.core.target import Target
from harness.core.timing import TAIL_CALLS, TAIL_SECONDS, Stopwatch
from harness.run.on_baseline import baseline_of
from harness.sources.declared import declared_subjects

PLUGIN = """
import os, pathlib
from jax._src import xla_bridge

def open_card():
    with pathlib.Path(__file__).with_name("openings").open("a") as log:
        print("sparing" if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false" else "reserving", file=log)
    raise RuntimeError("only a stand-in")

def initialize():
    xla_bridge.register_backend_factory("standin", open_card, priority=500, fail_quietly=True)
"""
CASE = """
SCALE = jnp.arange(4.0)  # opens JAX's devices as the file is imported

@case(f32["4"])
def scaled(x):
    return x * SCALE
"""


@pytest.fixture
def openings(project, monkeypatch):
    log = project.write("site/jax_plugins/standin.py", PLUGIN).with_name("openings")
    log.touch()
    monkeypatch.setenv(
        "PYTHONPATH", str(project.root / "site"), prepend=os.pathsep if "PYTHONPATH" in os.environ else None
    )
    for name in ("JAX_PLATFORMS", "XLA_PYTHON_CLIENT_PREALLOCATE"):
        monkeypatch.delenv(name, raising=False)
    project.cases(CASE)
    return lambda: log.read_text().split()


@pytest.mark.parametrize(
    "command", ["pytest --device cpu -n 1", "harness bundle cases --device cpu -o out.zip"], ids=["pytest", "command"]
)
def test_no_process_of_a_run_of_cases_opens_the_gpu(project, openings, command):
    run = project.run(sys.executable, "-m", *command.split())
    assert (run.status, openings()) == (0, []), run.output


@pytest.mark.parametrize(("options", "how"), [([], "sparing"), (["--shadow"], "reserving")])
def test_ordinary_tests_beside_cases_keep_the_gpu(project, openings, options, how):
    project.write("test_own.py", "def test_own(): ...")
    run = project.pytest("--collect-only", "--device", "cpu", *options)
    assert openings() == [how], run.output


def test_a_program_that_uses_the_library_keeps_its_settings(project, openings):
    script = "import harness, jax; harness.export(jax.numpy.sin, harness.f32['4']); jax.devices()"
    run = project.run(sys.executable, "-c", script)
    assert (run.status, openings()) == (0, ["reserving"]), run.output


def test_a_benchmark_has_xla_on_its_card_only_if_the_run_names_it(engine):
    cuda, beside = Target(BUILT_IN["cuda"], 1), Target(BUILT_IN["xla-cuda"], 1)
    assert baseline_of(cuda, [cuda, beside], engine) == beside
    elsewhere = [cuda, replace(beside, index=0), replace(beside, absence="no plugin")]
    assert baseline_of(cuda, elsewhere, engine).device_name == "xla"
    assert baseline_of(beside, [beside], engine) is None


def test_xla_is_timed_apart_from_its_transfers_even_if_it_consumes_its_argument(engine, target):
    (subject,) = declared_subjects("doubled", case(f32["64"])(jax.jit(lambda x: x + x, donate_argnums=0)))
    outcome = engine.judge(engine.trial(subject, target("xla")), target("xla"), Stopwatch(0.001))
    assert outcome.verdict == "pass", outcome.message
    assert set(outcome.timings[0]) == {"run_seconds", TAIL_SECONDS, TAIL_CALLS, "upload_seconds", "download_seconds"}


STUCK_IN_ITS_TURN = """
import sys
from harness import case, f32
from harness.backends.in_worker import WorkerInstance
from harness.backends.devices import BUILT_IN
from harness.core.target import Target
from harness.run.engine import Engine
from harness.run.settings import Settings
from harness.sources.declared import declared_subjects

WorkerInstance.call = lambda *_: (print("in my turn", flush=True), sys.stdin.read())
engine = Engine(Settings())
(subject,) = declared_subjects("stuck", case(f32["4"], reference=lambda x: x)(lambda x: x))
engine.judge_subject(subject, engine.probe(Target(BUILT_IN["vulkan"])))
"""


def test_workers_take_turns_and_one_that_dies_in_its_turn_frees_the_gpu(judge, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # a lock of our own
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    doubled = case(f32["4"])(lambda x: x + x)
    assert [judge(doubled, device).verdict for device in ("vulkan", "cpu")] == ["pass"] * 2  # so the next are quick
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ThreadPoolExecutor(1) as pool, subprocess.Popen([sys.executable, "-c", STUCK_IN_ITS_TURN], **pipes) as other:
        try:
            assert other.stdout.readline() == "in my turn\n"
            its_workers = psutil.Process(other.pid).children(recursive=True)
            assert judge(doubled, "cpu").verdict == "pass"
            waiting = pool.submit(judge, doubled, "vulkan")
            assert not wait([waiting], timeout=2).done
        finally:
            other.kill()
        assert waiting.result(timeout=120).verdict == "pass"
    _, left = psutil.wait_procs(its_workers, timeout=2)
    assert its_workers and all(each.status() == psutil.STATUS_ZOMBIE for each in left)
