"""A failure of a case with weights: its folder, the reducer, its pieces, a bundle, and the case that is kept of it."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

CASE = """
    W = {"kernel": np.random.default_rng(0).standard_normal((4, 4), np.float32)}

    @case(weights(W), f32["2,4"])
    def layer(w, x):
        return jnp.tanh(x @ w["kernel"]) * 2
"""
# A compiler that is wrong only where the weights are parameters.
FAULT = "! grep -q parameter.named $1 || sed -i s/stablehlo.tanh/stablehlo.sine/ $1"


@pytest.fixture(scope="module")
def failed(module_project):
    module_project.cases(CASE)
    compiler = module_project.compiler(
        f'cp $1 $(basename $1).$$.mlir; m=$(basename $1).$$.mlir; shift; set -- $m "$@"; {FAULT}'
    )
    run = module_project.pytest("cases/mine.py", "--device=cpu", "--config=O2", f"--iree-compile={compiler}")
    assert run.verdicts == {"layer[cpu+O2]": "mismatch"}, run.output
    return run.folder / run.results[0]["failure"], compiler


@pytest.mark.slow
def test_run_sh_repeats_it_with_the_weights_as_parameters(module_project, failed):
    folder, _ = failed
    assert not list(folder.glob("call0_input0.*")) and (folder / "model.safetensors").exists()
    run = module_project.run("sh", str(folder / "run.sh"))
    assert run.status == 1 and "mismatch: result[0]" in run.output
    run = module_project.run("env", "IREE_COMPILE=iree-compile", "sh", str(folder / "run.sh"))
    assert run.status == 0, run.output


def test_keep_makes_a_case_that_needs_nothing_of_the_first(module_project, failed):
    folder, compiler = failed
    assert module_project.harness("keep", str(folder), "-o", "later/cases").status == 0
    assert "--iree-opt-level=O2" in (module_project.root / "later/cases/kept_layer.py").read_text()
    again = module_project.harness("keep", str(folder), "-o", "later/cases", "--name", "layer")
    assert again.status == 2 and "has a case called layer already" in again.output
    wrong = module_project.pytest("later/cases", "--device=cpu", f"--iree-compile={compiler}")
    assert wrong.verdicts == {"layer[cpu]": "mismatch"}, wrong.output
    stored = json.loads((wrong.folder / wrong.results[0]["failure"] / "failure.json").read_text())
    assert "--iree-opt-level=O2" in stored["flags"]
    assert module_project.pytest("later/cases", "--device=cpu").verdicts == {"layer[cpu]": "pass"}


@pytest.mark.slow
def test_the_reducer_keeps_a_weight_that_the_failure_needs(module_project, failed):
    folder, _ = failed
    run = module_project.harness("reduce", str(folder))
    assert run.status == 0, run.output
    assert (
        "parameter.named" in (folder / "reduced.mlir").read_text()
        and "multiply" not in (folder / "reduced.mlir").read_text()
    )
    assert "--parameters=model=reduced/model.safetensors" in (folder / "report.md").read_text()
    assert module_project.run("sh", str(folder / "reduced/run.sh")).status == 1


@pytest.mark.slow
def test_a_piece_reads_its_weight_as_a_parameter(project):
    project.cases(CASE)
    compiler = project.compiler("! grep -q parameter.named $1 || sed -i 's/dims = .1. x .0./dims = [1] x [1]/' $1")
    run = project.pytest("cases", "--device=cpu", "--piecewise", f"--iree-compile={compiler}")
    assert "the first wrong piece is dot_general" in run.output


@pytest.mark.slow
def test_a_bundle_carries_the_weights(module_project, failed):
    _, compiler = failed
    for name, options, verdict in (("good.zip", [], "pass"), ("bad.zip", [f"--iree-compile={compiler}"], "mismatch")):
        assert module_project.harness("bundle", "cases/mine.py", "--device=cpu", "-o", name, *options).status == 0
        run = module_project.run(sys.executable, name)
        assert run.verdicts == {"layer[cpu]": verdict}, run.output
    script = module_project.run("sh", str(run.folder / run.results[0]["failure"] / "run.sh"))
    assert script.status == 1 and "mismatch: result[0]" in script.output


@pytest.mark.slow
def test_a_kept_compile_error_is_judged_once_it_compiles(project):
    project.cases(CASE)
    run = project.pytest("cases", "--device=cpu", f"--iree-compile={project.compiler('exit 1')}")
    assert project.harness("keep", str(run.folder / run.results[0]["failure"])).status == 0
    assert project.pytest("cases/kept", "--device=cpu").verdicts == {"layer[cpu]": "pass"}


def test_run_sh_finds_weights_that_two_sets_share_and_names_that_are_not_ascii(project):
    project.cases("""
        tied, ours, theirs = np.random.default_rng(0).standard_normal((3, 4), np.float32)

        @case(weights({"tied": tied, "größe": ours}), weights({"tied": tied, "größe": theirs}), f32["4"])
        def pair(a, b, x):
            return jnp.tanh(a["tied"] * x + a["größe"]) + b["tied"] * b["größe"]
    """)
    run = project.pytest("cases", "--device=vmvx", f"--iree-compile={project.compiler(FAULT)}")
    assert run.verdicts == {"pair[vmvx]": "mismatch"}, run.output
    fixed = project.run(
        "env", "IREE_COMPILE=iree-compile", "sh", str(run.folder / run.results[0]["failure"] / "run.sh")
    )
    assert fixed.status == 0, fixed.output


def test_resume_keeps_a_result_only_while_the_values_in_its_file_are_the_same(project):
    project.cases("""
        @case(weights("same.safetensors"), f32["2"])
        def same(w, x): return x * w["gain"]

        @case(weights("retrained.safetensors"), f32["2"])
        def retrained(w, x): return x * w["gain"]
    """)
    for name in ("same", "retrained"):
        save_file({"gain": np.float32([1, 2])}, project.root / f"cases/{name}.safetensors")
    stop = project.write("cases/test_z.py", "def test_stop(): raise KeyboardInterrupt")
    first = project.pytest("cases", "--device=vmvx", "--resume")
    same, retrained = first.results
    stop.unlink()
    save_file({"gain": np.float32([1, 3])}, project.root / "cases/retrained.safetensors")
    assert "kept 1 of 2" in project.pytest("cases", "--device=vmvx", "--resume").output
    assert same in first.results and retrained not in first.results
