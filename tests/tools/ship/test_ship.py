"""harness ship and harness.load. One shipment serves most of the tests, from where it has been moved to."""

import contextlib
import hashlib
import itertools
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import harness
from harness.backends.iree.tools import stock_tool
from harness.shipped import loader
from harness.tools.ship.folder import _appearing, check_replaceable

RNG = np.random.default_rng(0)
W = {"table": RNG.standard_normal((10, 4), np.float32), "bias": RNG.standard_normal(4, np.float32)}
CASES = """
    @case(weights("model.safetensors"), i32["n"].between(0, 9), dynamic={"n": [3]}, constraints="n <= 4")
    def embed(w, ids):
        return {"rows": jnp.tanh(w["table"][ids] + w["bias"]), "count": (ids.sum(), None)}

    @case(weights("model.safetensors"), [f32["3,4"]], i32[""].between(0, 2))
    @jax.jit(donate_argnums=1)
    def step(w, cache, place):
        return [cache[0].at[place].add(w["bias"])]

    @case(weights({"scale": np.arange(1, 5).astype(jnp.bfloat16)}), bf16["n,4"], sizes={"n": [1, 2]})
    def scaled(w, x):
        return x * w["scale"]
"""
ELSEWHERE = """
    @case(weights("model.safetensors"), i32["3"].between(0, 9), artifact="embed.vmfb")
    def embed(w, ids):
        return {"rows": jnp.tanh(w["table"][ids] + w["bias"]), "count": ids.sum()}

    class Counter(Program):
        _total = np.zeros(2, np.float32)

        def add(self, x=like(f32["2"])):
            self._total += x
            return self._total

    @scenario(Counter, artifact="counter.vmfb")
    def count(program):
        program.add(np.float32([1, 5]))
        program.add(np.float32([2, 3]))
"""
COUNTER = """
    module @another_name {
      util.global private mutable @total = dense<0.0> : tensor<2xf32>
      func.func @add(%x: tensor<2xf32>) -> tensor<2xf32> {
        %old = util.global.load @total : tensor<2xf32>
        %new = stablehlo.add %old, %x : tensor<2xf32>
        util.global.store %new, @total : tensor<2xf32>
        return %new : tensor<2xf32>
      }
    }
"""
SIMPLE = '@case(f32["8"])\ndef squash(x): return jnp.tanh(x)\n'


@pytest.fixture(scope="module")
def dist(module_project):
    module_project.cases(CASES)
    save_file({**W, "unused": np.zeros(3, np.int64)}, module_project.root / "cases/model.safetensors")
    run = module_project.harness("ship", "cases/mine.py", "-o", "dist")
    assert run.status == 0, run.output
    assert "target CPU: " in run.output
    return (module_project.root / "dist").rename(module_project.root / "it's $moved here")


@pytest.fixture
def copy(dist, tmp_path):
    return shutil.copytree(dist, tmp_path / "copy")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_the_folder_has_the_users_own_weights_and_says_what_it_holds(dist):
    manifest = json.loads((dist / "manifest.json").read_text())
    assert {each.name for each in dist.rglob("*.vmfb")} == {
        "embed.vmfb",
        "step.vmfb",
        "scaled-n1.vmfb",
        "scaled-n2.vmfb",
    }
    assert (dist / "model.safetensors").read_bytes() == (dist.parent / "cases/model.safetensors").read_bytes()
    assert len([*dist.glob("*.safetensors"), *dist.glob("*.irpa")]) == 2
    assert (dist / "weights.irpa").stat().st_mode == (dist / "manifest.json").stat().st_mode
    files = {each.relative_to(dist).as_posix(): each for each in dist.rglob("*") if each.is_file()}
    del files["manifest.json"]
    hashes = {name: hashlib.sha256(file.read_bytes()).hexdigest() for name, file in files.items()}
    assert {name: each["sha256"] for name, each in manifest["files"].items()} == hashes
    module = manifest["modules"]["embed"]
    assert "--iree-opt-level=O2" in module["flags"] and not any(flag.endswith("=host") for flag in module["flags"])
    assert f"--iree-llvmcpu-target-cpu={manifest['target']['cpu']}" in module["flags"]
    assert module["functions"]["main"]["arguments"][0]["shape"] == ["n"]
    assert "donation" in manifest["modules"]["step"]["rewrites"]


def test_run_sh_passes_where_the_folder_is_moved_to(dist, project):
    run = project.run("sh", str(dist / "run.sh"))
    assert run.status == 0 and run.output.count(": right") == 4, run.output


def test_run_sh_fails_for_wrong_results_also_if_the_hashes_agree(copy, project):
    save_file({**W, "bias": W["bias"] + 1e-3}, copy / "model.safetensors")
    assert "model.safetensors has changed" in project.run("sh", str(copy / "run.sh")).output
    script = copy / "run.sh"
    script.write_text("".join(line for line in script.read_text().splitlines(True) if not line.startswith("same ")))
    run = project.run("sh", str(script))
    assert run.status == 1 and "embed.vmfb gives wrong results" in run.output


def test_load_takes_and_gives_the_functions_own_trees(dist):
    model, ids = harness.load(dist), np.array([9, 0], np.int32)
    got = model.embed(ids=[9, 0])
    np.testing.assert_allclose(got["rows"], np.tanh(W["table"][ids] + W["bias"]), atol=1e-5)
    assert got["count"] == (9, None)
    x = np.ones((2, 4), "bfloat16")
    assert model.scaled(x).tolist() == [[1, 2, 3, 4]] * 2 and model.scaled(x[:1]).shape == (1, 4)


def test_donated_state_stays_on_the_device_and_never_changes(dist):
    step = harness.load(dist, threads=1).step
    first = step([np.zeros((3, 4), np.float32)], 1)
    second = step(first, 1)
    assert isinstance(second[0], harness.DeviceArray)
    np.testing.assert_array_equal(first[0][1], W["bias"])
    np.testing.assert_array_equal(second[0][1], 2 * W["bias"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.embed([1] * 5), "only for n <= 4, and the arguments have n=5"),
        (lambda model: model.embed(np.zeros(0, np.int32)), "only for n >= 1"),
        (lambda model: model.embed(np.zeros(2, np.int64)), "ids must be int32[n], not int64"),
        (lambda model: model.embed([0.5]), "not float64"),
        (lambda model: model.embed(W, [1]), "it takes (ids)"),
        (lambda model: model.step([np.zeros((2, 4), np.float32)], 0), "cache[0] must be float32[3, 4]"),
        (lambda model: model.step([], 0), "cache must be a list or tuple of 1"),
        (lambda model: model([1]), "several cases"),
    ],
)
def test_load_refuses_what_the_binary_was_not_made_for(dist, call, words):
    with pytest.raises(harness.UsageError) as raised:
        call(harness.load(dist))
    assert words in str(raised.value)


def test_other_weights_are_checked_by_name(dist, tmp_path):
    def loaded(**values):
        save_file({"scale": np.ones(4, "bfloat16"), **values}, file := tmp_path / f"{len(values)}.safetensors")
        return harness.load(dist, weights=file)

    with pytest.raises(harness.UsageError, match="lacks the weight 'bias'"):
        loaded(table=W["table"])
    with pytest.raises(harness.UsageError, match="'bias' has the wrong dtype"):
        loaded(table=W["table"], bias=np.ones(4, np.int32))
    with pytest.raises(harness.UsageError, match="'table' has the wrong shape"):
        loaded(table=W["table"].reshape(4, 10), bias=W["bias"])
    assert not loaded(table=0 * W["table"], bias=0 * W["bias"]).embed([1])["rows"].any()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda at: (at / "model.safetensors").write_bytes(b"cut"), "model.safetensors has 3 bytes"),
        (lambda at: (at / "step.vmfb").write_bytes((at / "step.vmfb").read_bytes()[::-1]), "step.vmfb has changed"),
        (lambda at: (at / "weights.irpa").unlink(), "weights.irpa is missing"),
        (lambda at: edit_manifest(at, lambda it: it.update(format=99)), "has format 99"),
        (lambda at: edit_manifest(at, lambda it: it.pop("modules")), "is damaged"),
        (lambda at: edit_manifest(at, lambda it: it["target"].update(architecture="riscv64")), "this machine is"),
        (lambda at: edit_manifest(at, lambda it: it["target"]["needs"].append("sve9")), "this CPU lacks sve9"),
    ],
)
def test_load_refuses_a_folder_that_cannot_run_as_it_passed(copy, damage, words):
    damage(copy)
    with pytest.raises(harness.UsageError, match=words):
        harness.load(copy)


def test_the_folder_is_called_with_neither_harness_nor_jax(copy):
    hidden = "import sys; sys.modules.update(dict.fromkeys(['jax', 'iree.compiler', 'safetensors', 'pytest', {}]))\n"
    for script in (
        hidden.format("'harness'") + "from load import load",
        hidden.format("") + "from harness import load",
    ):
        command = [sys.executable, "-c", f"{script}\nprint(load('.').embed([1, 2])['count'][0])"]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True)
        assert done.stdout == "3\n", done.stderr


def test_a_compiler_that_turns_tanh_into_sine_ships_nothing(project):
    project.cases(SIMPLE)
    compiler = project.compiler("sed -i s/stablehlo.tanh/stablehlo.sine/ $1")
    run = project.harness("ship", "cases", "--iree-compile", compiler)
    assert run.status == 1 and "mismatch at numerics" in run.output
    assert not list(project.root.rglob("*.vmfb")) and not list(project.root.glob("*dist*"))
    assert list(run.folder.glob("failures/*/run.sh"))


def test_run_sh_checks_its_own_folder_with_a_real_tool(copy, project):
    (project.root / "elsewhere/copy").mkdir(parents=True)
    assert project.run("env", "CDPATH=elsewhere", "sh", "copy/run.sh").status == 0
    run = project.run("env", "IREE_RUN_MODULE=/bin/true", "sh", "copy/run.sh")
    assert run.status == 1 and "compared nothing" in run.output
    (copy / "manifest.json").unlink()
    assert "manifest.json is missing" in project.run("sh", "copy/run.sh").output


def test_a_manifest_that_was_edited_or_is_not_ours_is_never_replaced(copy, tmp_path):
    edit_manifest(copy, lambda it: None)
    check_replaceable(copy)
    edit_manifest(copy, lambda it: it.update(approved_by="me"))
    (own := tmp_path / "own").mkdir()
    (own / "manifest.json").write_text('{"name": "mine", "files": {}}')
    for folder in (copy, own):
        with pytest.raises(harness.UsageError, match=r"holds manifest\.json"):
            check_replaceable(folder)


@pytest.mark.parametrize("renames", [0, 1])
def test_ctrl_c_while_a_folder_is_replaced_leaves_the_earlier_one(copy, monkeypatch, renames):
    before, rename, count = sorted(copy.parent.rglob("*")), Path.rename, itertools.count()

    def interrupted(path, to):
        if next(count) == renames:
            raise KeyboardInterrupt
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), _appearing(copy) as partial:
        (partial / "new.vmfb").touch()
    assert sorted(copy.parent.rglob("*")) == before


@pytest.fixture(scope="module")
def built_elsewhere(dist, module_project):
    """Cases for a binary of the first shipment, and for a Program's binary that has only its method."""
    shutil.copy(dist / "embed.vmfb", module_project.root / "cases")
    flags = json.loads((dist / "manifest.json").read_text())["modules"]["embed"]["flags"]
    source = module_project.write("counter.mlir", COUNTER)
    subprocess.run([stock_tool("iree-compile"), source, *flags, "-o", source.parent / "cases/counter.vmfb"], check=True)
    return str(module_project.cases(ELSEWHERE, "cases/elsewhere.py"))


def test_binaries_that_were_built_elsewhere_are_shipped_as_they_are(dist, module_project, built_elsewhere):
    run, folder = module_project.harness("ship", built_elsewhere, "-o", "theirs"), module_project.root / "theirs"
    assert run.status == 0 and "only the results were compared" in run.output, run.output
    for name in ("embed.vmfb", "model.safetensors"):
        assert (folder / name).read_bytes() == (dist / name).read_bytes()
    assert module_project.run("sh", "theirs/run.sh").status == 0
    counter = harness.load(folder).count
    assert [counter.add([1, 2]).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    with pytest.raises(harness.UsageError, match="no functions that get and set its state"):
        counter.get_state()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names a CPU of that kind")
def test_a_binary_from_elsewhere_must_suit_the_cpu_that_is_asked_for(module_project, built_elsewhere):
    run = module_project.harness("ship", f"{built_elsewhere}::embed", "-o", "old", "--cpu", "x86-64")
    assert run.status == 2 and "x86-64 lacks" in run.output and not (module_project.root / "old").exists()


def test_a_folder_with_the_users_own_file_is_never_replaced(project, copy):
    project.cases(SIMPLE)
    (copy / "notes.txt").write_text("mine")
    run = project.harness("ship", "cases", "-o", str(copy))
    assert run.status == 2 and "holds notes.txt" in run.output and (copy / "embed.vmfb").exists()


@pytest.mark.parametrize(
    ("shapes", "constraints", "given", "wanted"),
    [
        ([["2*n + 1"], ["m + n"]], [], [(7,), (5,)], {"n": 3, "m": 2}),
        ([["2*n + 1"]], [], [(6,)], None),
        ([["n", "n"]], [], [(2, 3)], None),
        ([["n"], ["2*n"]], ["m == 2*n", "m <= 4"], [(2,), (4,)], {"n": 2, "m": 4}),
        ([["n"], ["2*n"]], ["m == 2*n", "m <= 4"], [(3,), (6,)], None),
        ([["n"]], ["mod(n, 4) == 0", "- n^2 + 64 >= 0"], [(8,)], {"n": 8}),
        ([["n"]], ["mod(n, 4) == 0"], [(6,)], None),
    ],
)
def test_sizes_are_worked_out_from_shapes_as_jax_writes_them(shapes, constraints, given, wanted):
    values = [{"name": "x", "dtype": "float32", "shape": each} for each in shapes]
    with contextlib.nullcontext() if wanted else pytest.raises(harness.UsageError):
        assert loader._sizes(values, given, constraints, {}) == wanted
