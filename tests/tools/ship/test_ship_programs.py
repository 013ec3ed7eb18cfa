"""harness ship for Programs and buckets, and what it refuses to ship."""

import json

import numpy as np
import pytest

import harness

PROGRAM = """
    class Stream(Program):
        _w = weights({"gain": np.float32([1, 2, 3])})
        _total = np.zeros(3, np.float32)
        _last = Program.export_global(f32["n,3"])

        def add(self, rows=like(f32["n,3"])):
            self._total += (rows * self._w["gain"]).sum(0)
            self._last = rows

        def report(self):
            return {"total": self._total, "last": self._last}

        def clear(self):
            self._total = jnp.zeros(3)

    @scenario(Stream)
    def stream(program):
        program.add(np.float32([[1, 2, 4], [5, 6, 8]]))
        program.report()
"""
MEAN = """
    @case(weights(np.float32(2)), f32["n"], bool_["n"], sizes={"n": [8]}, mask="is_real")
    def centred(gain, x, is_real):
        return gain * (x - jnp.where(is_real, x, 0).sum() / is_real.sum())[1:]

    @case(f32["n"], sizes={"n": [8]})
    def mean(x):
        return x.mean()

    @case(f32["n"], sizes={"n": [8]}, static={"step": [2, 1]})
    def ramp(x, step):
        return x * step * np.arange(len(x), dtype=np.float32)
"""


def test_a_program_is_shipped_with_its_state(project):
    project.cases(PROGRAM)
    run = project.harness("ship", "cases")
    assert run.status == 0 and "stream never calls clear" in run.output, run.output
    assert project.run("sh", "dist/run.sh").status == 0
    first, second = (harness.load(project.root / "dist").stream for _ in range(2))
    with pytest.raises(harness.UsageError, match="report reads last, whose size is open"):
        first.report()
    first.add(np.ones((4, 3), np.float32))
    second.set_state(first.get_state())
    assert second.report()["total"].tolist() == [4, 8, 12] and second.report()["last"].shape == (4, 3)


def test_buckets_are_refused_where_only_some_lengths_can_be_padded(project):
    project.cases("""
        @case(f32["1,1,n"], f32["1,1,3"], dynamic={"n": [5]})
        def halved(x, kernel): return lax.conv(x, kernel, [2], "SAME")
    """)
    run = project.harness("ship", "cases", "--buckets", "n=3", "--device=vmvx")
    assert run.status == 1 and "At n=2 padded to 3" in run.output, run.output


@pytest.mark.slow
def test_buckets_pad_and_choose(project):
    project.cases(MEAN)
    advice = {"format": 1, "size": "n", "edges": [4, 8], "lengths": [2, 7], "variant": {}}
    project.write("advice.json", json.dumps(advice))
    run = project.harness("ship", "cases/mine.py::centred", "--buckets", "advice.json")
    assert run.status == 0, run.output
    assert project.run("sh", "dist/run.sh").status == 0
    centred = harness.load(project.root / "dist").centred
    for length in (2, 4, 5, 8):
        x = np.arange(length, dtype=np.float32) ** 2
        np.testing.assert_allclose(centred(x, [True] * length), 2 * (x - x.mean())[1:], rtol=1e-5, atol=1e-5)
    with pytest.raises(harness.UsageError, match="only for n <= 8"):
        centred([0.0] * 9, [True] * 9)

    refused = project.harness("ship", "cases/mine.py::mean", "--buckets", "n=4,8")
    assert refused.status == 1 and "padding changes the answer" in refused.output
    assert "varies more than n" in project.harness("ship", "cases/mine.py::ramp", "--buckets", "n=4,8").output
    assert project.harness("ship", "cases/mine.py::ramp[n8-step1-cpu]", "--buckets", "n=4,8").status == 0
    assert harness.load(project.root / "dist")([1, 1, 1, 1, 1]).tolist() == [0, 1, 2, 3, 4]
    assert sorted(each.name for each in project.root.glob("dist/*.vmfb")) == ["ramp-n4.vmfb", "ramp-n8.vmfb"]


@pytest.mark.slow
def test_a_weak_pass_a_refusal_and_a_known_failure_are_not_shipped(project):
    project.cases("""
        @case(f32["8"])
        def flat(x): return x * 0

        @case(f32["8"], raises=TypeError)
        def refused(x): raise TypeError

        @case(f32["8"])
        def known(x): raise ValueError
    """)
    rule = 'case = "known"\nstage = "export"\nverdict = "error"\nmessage = "ValueError"\nreason = "It is known."'
    project.write("cases/known_issues.toml", f"format = 1\n[[issue]]\n{rule}\n")
    run = project.harness("ship", "cases")
    assert run.status == 1 and not (project.root / "dist").exists()
    assert "shows too little" in run.output and "expects a refusal" in run.output and "known issue" in run.output


@pytest.mark.slow
def test_a_device_that_only_compiled_ships_nothing(project):
    project.cases('@case(f32["8"])\ndef double(x): return x + x')
    run = project.harness("ship", "cases", "--device", "metal")
    assert run.status == 1 and "compiled, not run" in run.output and not (project.root / "dist").exists()


@pytest.mark.slow
def test_a_config_a_cpu_a_plain_export_and_a_gradient(project):
    project.cases("""
        @case(weights({"w": np.float32([1, 2]), "idle": np.int32(0)}), i32["3"], f32["2"], grad=True)
        def scale(w, ignored, x): return x * w["w"]
    """)
    project.write("pyproject.toml", '[tool.harness.configs.mine]\nthreads = 1\nexport = "jax-export"\n')
    run = project.harness("ship", "cases", "--config", "mine", "--cpu", "generic")
    assert run.status == 0, run.output
    shipped = harness.load(project.root / "dist")
    assert (shipped.manifest["target"]["cpu"], shipped.manifest["target"]["threads"]) == ("generic", 1)
    assert "--iree-opt-level=O2" not in shipped.manifest["modules"]["scale"]["flags"]
    assert shipped.scale([0, 0, 0], [3, 4]).tolist() == [3, 8] and project.run("sh", "dist/run.sh").status == 0
