import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from harness.backends.iree.backend import Iree
from harness.core.timeline import Span, shared_out
from harness.core.trial import working_calls
from harness.ir.schedules import Site
from harness.report.text.profile import profile_lines
from harness.run.engine import Engine
from harness.sources.case_files import import_case_file
from harness.sources.declared import declared_subjects
from harness.store.benchmarks import read_profile
from harness.tools.profile import profiler
from harness.tools.profile.perfetto import trace_text
from harness.tools.profile.sites import Ran

CASES = """
W = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16

@case(weights({"w": W}), f32["64,256"])
def model(w, x):
    x = jnp.sin(x @ w["w"].T)
    x = lax.fori_loop(0, 40, lambda _, c: jnp.tanh(c @ w["w"]), x)  # slow
    return x.sum(0)

@case(f32["128,128"], f32["128,128"])
def twins(x, w):
    x = lax.fori_loop(0, 2, lambda _, c: jnp.tanh(c @ w / 16), x)
    x = lax.fori_loop(0, 30, lambda _, c: jnp.tanh(c @ w / 16), x)  # slow
    return x

@case(f32["128,128"], f32["128,128"])
def shared(x, w):
    x = x @ w
    for _ in range(12):
        x = x @ w  # slow
    return x

@case(f32["64,4"], f32["4,4096"])
def fused(x, w):
    x = x @ w
    for _ in range(20):
        x = jnp.tanh(x) + 1  # slow
    return x

@case(f32["256,n"], f32["n,1024"], dynamic={"n": [2]})
def narrow(x, w):
    x = x @ w
    return jnp.sin(jnp.exp(jnp.tanh(x)))  # slow

@case(f32["2048,2048"], f32["4"])
def copied(x, y):
    y = y * 2
    return y, jnp.concatenate([x, x])  # slow

@case(f32["n,2"], dynamic={"n": [8, 30_000]})
def mended(x):
    x = x.reshape(-1) * 2
    return jnp.sort(x)  # slow

@case(f32["4"])
def idle(x):
    return x

@case(f32["4"], reference=np.sin)
def wrong(x):
    return jnp.cos(x)

@case(f32["n"], sizes={"n": [2, 3]})
def two(x):
    return x + x

class Counter(Program):
    total = jnp.zeros((128, 128))

    def add(self, x=Program.like(f32["128,128"])):
        self.total = jnp.sort(self.total + x)  # slow

@scenario(Counter)
def counting(counter):
    counter.add(np.random.default_rng(0).standard_normal((128, 128), np.float32))
"""


@pytest.fixture(scope="module")
def file(module_project):
    return module_project.cases(CASES)


@pytest.fixture(scope="module")
def profiled(module_project, file):
    run = module_project.harness("profile", "cases/mine.py::model", "--json", "out/profile.json")
    assert run.status == 0, run.output
    return run, json.loads((module_project.root / "out" / "profile.json").read_text())


def test_the_slow_line_comes_first(profiled, file):
    run, profile = profiled
    first = profile["lines"][0]
    assert first["file"] == "cases/mine.py" and file.read_text().splitlines()[first["line"] - 1].endswith("# slow")
    assert f"cases/mine.py:{first['line']} in model" in run.output.splitlines()[1]
    assert all(
        each in run.output for each in ("times XLA's", "of this machine's", "outside any dispatch", "peak memory")
    )


def test_a_boards_rates_are_not_called_this_machines(profiled):
    text = "".join(profile_lines(replace(read_profile(profiled[0].folder), is_remote=True), 10))
    assert "of the device's" in text and "this machine" not in text


def test_the_figures_add_up(profiled):
    _, profile = profiled
    for rows in (profile["lines"], profile["dispatches"]):
        assert sum(each["seconds"] for each in rows) + profile["outside_seconds"] == pytest.approx(profile["seconds"])
    loop = profile["dispatches"][0]
    assert loop["calls"] == 40 and loop["operations"] == pytest.approx(40 * 2 * 64 * 256 * 256, rel=0.01)
    assert loop["bytes"] == 40 * 4 * (2 * 64 * 256 + 256 * 256)
    assert profile["weight_bytes"] == 2**18 and 2**18 + 2**17 <= profile["peak_bytes"] < 2**22


def test_the_run_has_a_trace_and_a_chart(profiled, module_project):
    run, profile = profiled
    spans = [each for each in json.loads((run.folder / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"]
    assert len(spans) == sum(each["calls"] for each in profile["dispatches"])
    assert all(each["dur"] >= 0 and each["ts"] >= 0 for each in spans)
    assert "Time by line" in (module_project.root / "reports" / "index.html").read_text()


@pytest.fixture
def profile(engine: Engine, target, file, monkeypatch):
    """Without XLA and the machine's rates, which the command's own test has paid for."""
    monkeypatch.setattr(profiler, "nearest_baseline", lambda *_: None)
    monkeypatch.setattr(profiler, "rates_of", lambda *_: None)

    def run(name, device="cpu", **config):
        (subject,) = declared_subjects(name, getattr(import_case_file(file), name))
        on = target(device, **config)
        trial = engine.trials.with_locations(subject, engine.trial(subject, on))
        calls = [trial.calls[number] for number in working_calls(trial)]
        return profiler.Profiler(engine, trial, engine.build(trial, on)).profile(name, calls)[0]

    return run


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("twins", {}, marks=pytest.mark.slow),
        ("shared", {}),
        pytest.param("mended", {"rewrites": ("*",)}, marks=pytest.mark.slow),
        pytest.param("fused", {"flags": ("--iree-opt-level=O3",)}, marks=pytest.mark.slow),
        pytest.param("narrow", {"rewrites": ("*",)}, marks=pytest.mark.slow),
        pytest.param("copied", {}, marks=pytest.mark.slow),
        pytest.param("counting", {"threads": 1}, marks=pytest.mark.slow),
        pytest.param("model", {"flags": ("--iree-opt-data-tiling",)}, marks=pytest.mark.slow),
        pytest.param("model", {"device": "vulkan"}, marks=pytest.mark.slow),
        pytest.param("twins", {"device": "vulkan"}, marks=pytest.mark.slow),
        pytest.param("shared", {"device": "vmvx"}, marks=pytest.mark.slow),
    ],
)
def test_the_slow_line_is_found(profile, name, settings):
    assert profile(name, **settings).lines[0].code.endswith("# slow")


def test_a_device_with_no_profiler_is_stepped_through(profile, monkeypatch):
    monkeypatch.setattr(Iree, "has_profiler", lambda *_: False)
    found = profile("model")
    assert found.is_stepped and found.lines[0].code.endswith("# slow") and found.dispatches[0].calls == 40


def test_a_program_with_no_dispatch_has_all_its_time_outside(profile):
    found = profile("idle")
    assert not found.dispatches and found.outside_seconds == found.seconds > 0
    assert "100%" in list(profile_lines(found, 10))[1]


def test_slices_that_touch_do_not_overlap_as_perfetto_reads_them():
    marks = list(itertools.accumulate(np.random.default_rng(0).uniform(1e-6, 1e-4, 200).tolist()))
    steps = [Ran(Site(0, "step", {}), Span("0", *each, 0, 0), 0) for each in itertools.pairwise(marks)]
    slices = [each for each in json.loads(trace_text({"call": steps}))["traceEvents"] if each["ph"] == "X"]
    assert len(slices) == len(steps) and {each["tid"] for each in slices} == {1}
    for whole in (int, round):
        ends = [whole(each["ts"] * 1000) + whole(each["dur"] * 1000) for each in slices]
        assert all(end <= whole(each["ts"] * 1000) for end, each in zip(ends, slices[1:], strict=False))


def test_spans_that_overlap_share_their_time():
    spans = [Span("a", 0, 4, 6, 1), Span("b", 1, 3, 2, 1), Span("c", 5, 6, 2, 1)]
    assert shared_out(spans) == [3, 1, 1]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["cases/mine.py::two", "--json=p.json"], "two[n3-cpu]"),
        (["cases/mine.py::model", "--json=cases/mine.py"], "add --force"),
        (["cases/mine.py::mended", "--call=n=9"], "It has main, n=8"),
    ],
)
def test_a_choice_that_is_unclear_is_refused(module_project, file, words, says):
    run = module_project.harness("profile", *words)
    assert run.status == 2 and says in run.output, run.output


@pytest.mark.slow
def test_a_program_that_fails_is_red(module_project, file):
    run = module_project.harness("profile", "cases/mine.py", "-k", "wrong or mended")
    assert run.status == 1 and "did not pass (mismatch)" in run.output and "nothing to profile" in run.output
