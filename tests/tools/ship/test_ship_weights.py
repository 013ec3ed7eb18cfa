"""harness ship and harness.load where the weights are unusual, and where a pass cannot be trusted."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import harness

CASES = """
    @case(weights({"gain": np.float32([1, 2])}), weights({"gain": np.float32([10, 20])}), f32["2"])
    def pair(actor, critic, x):
        return x * actor["gain"] + critic["gain"]

    @case(weights("-.safetensors"), weights("escaped.safetensors"), f32["2"])
    def named(plain, escaped, x):
        return x * plain["größe"] + escaped['a "b"']

    class Half(Program):
        _total = np.zeros(2, jnp.bfloat16)

        def add(self, x=like(bf16["2"])):
            self._total += x
            return self._total

    @scenario(Half)
    def half(program):
        program.add(np.array([1, 3], jnp.bfloat16))
"""
MADE_UP = """
    class Scale(Program):
        _w = weights({"gain": f32["2"]})

        def apply(self, x=like(f32["2"])):
            return x + self._w["gain"]

    @scenario(Scale)
    def scale(program):
        program.apply(np.float32([1, 3]))
"""
TWO = """
    @case(f32["4"])
    def first(x): return x * 2

    @case(f32["4"])
    def second(x): return x * 3
"""


@pytest.fixture(scope="module")
def dist(module_project):
    module_project.cases(CASES)
    save_file({"größe": np.float32([2, 3])}, module_project.root / "cases/-.safetensors")
    save_file({'a "b"': np.float32([5, 7])}, module_project.root / "cases/escaped.safetensors")
    run = module_project.harness("ship", "cases")
    assert run.status == 0, run.output
    return module_project.root / "dist"


def test_any_name_of_a_file_or_of_a_weight_can_be_loaded(dist):
    assert harness.load(dist).named([1, 1]).tolist() == [7, 10]


def test_one_file_never_stands_in_for_two_that_have_the_same_names(dist, tmp_path):
    save_file({"gain": np.float32([100, 200])}, new := tmp_path / "new.safetensors")
    assert harness.load(dist, weights={"weights-2.irpa": new}).pair([1, 1]).tolist() == [101, 202]
    for given, words in [
        (new, "weights.irpa and weights-2.irpa each hold a weight 'gain'"),
        ({"critic": new}, "no weights called 'critic'"),
        ({"gain": np.ones(2)}, "takes the path of a file"),
        ({"weights.irpa": ""}, "cannot read the weights"),
    ]:
        with pytest.raises(harness.UsageError, match=words):
            harness.load(dist, weights=given)


def test_state_in_bfloat16_comes_back_from_np_savez(dist, tmp_path):
    first, second = (harness.load(dist).half for _ in range(2))
    first.add([1, 2])
    np.savez(tmp_path / "state.npz", **first.get_state())
    with np.load(tmp_path / "state.npz") as saved:
        second.set_state(saved)
    assert second.add([1, 1]).tolist() == [2, 3]


def test_weights_that_were_made_up_give_no_answer(project):
    project.cases(MADE_UP)
    run = project.harness("ship", "cases", "--device=vmvx")
    assert run.status == 0 and "their values are made up" in run.output, run.output
    with pytest.raises(harness.UsageError, match="made up; give weights="):
        harness.load(project.root / "dist")
    save_file({"gain": np.float32([1, 2])}, real := project.root / "real.safetensors")
    assert harness.load(project.root / "dist", weights=real).apply([1, 1]).tolist() == [2, 3]

    manifest = json.loads((project.root / "dist/manifest.json").read_text())
    manifest["modules"]["scale"]["weights"] = {}
    project.write("dist/manifest.json", json.dumps(manifest))
    with pytest.raises(harness.UsageError, match="read no weights"):
        harness.load(project.root / "dist", weights=real)


def test_a_binary_that_is_wrong_after_another_has_run_is_not_shipped(project):
    project.cases(TWO)
    fault = """
        from harness.backends.in_worker import WorkerInstance

        call, count = WorkerInstance.call, iter(range(100))
        WorkerInstance.call = lambda *given: [each + (next(count) == 1) for each in call(*given)]
    """
    project.write("conftest.py", fault)
    run = project.harness("ship", "cases", "--device=vmvx")
    assert run.status == 1 and "passed only in a fresh process" in run.output, run.output
    assert not (project.root / "dist").exists()


def test_a_folder_whose_run_sh_fails_does_not_appear(project):
    project.cases(TWO)
    project.write("conftest.py", "from harness.tools.ship import script\nscript.operand = lambda *_: '--input=1'")
    run = project.harness("ship", "cases/mine.py::first", "--device=vmvx")
    assert run.status == 1 and "the folder's own run.sh" in run.output, run.output
    assert not list(project.root.glob("*dist*"))
