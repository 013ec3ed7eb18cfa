"""harness.export with weights: they are the module's parameters, and its donated state stays on the device."""

import subprocess

import jax
import numpy as np
import pytest
from flax import linen, nnx
from safetensors.numpy import save_file

import harness
from harness import DeviceArray, UsageError, f32, weights
from harness.backends.iree.tools import stock_tool
from harness.ir.parameters import declared

W = {"a": {"w": np.arange(4, dtype=np.float32)}, "idle": np.ones(2, np.float32)}
ZEROS = np.zeros(4, np.float32)


@pytest.fixture(scope="module")
def module():
    return harness.export(jax.jit(lambda w, total: total + w["a"]["w"], donate_argnums=1), weights(W), f32["4"])


def test_donated_state_stays_on_the_device_and_outlives_the_worker(module):
    with module.compile() as step:
        first = step(ZEROS)
        second, again = step(first), step(first)
        with pytest.raises(UsageError, match=r"has its weights \(w\) already"):
            step(W, ZEROS)
    assert isinstance(first, DeviceArray) and second.tolist() == again.tolist() == [0, 2, 4, 6]
    assert (first + 1).tolist() == [1, 2, 3, 4]


def test_weights_are_swapped_from_trees_and_files_and_checked_by_name(module, tmp_path):
    def file(**values):
        save_file(
            {name.replace("_", "."): each for name, each in values.items()},
            path := tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors",
        )
        return path

    with module.compile(resident=False) as step:
        step.swap(w=jax.tree.map(lambda each: -each, W))
        assert step(ZEROS).tolist() == [0, -1, -2, -3]
        step.swap(file(a_w=ZEROS + 7, other=ZEROS))
        for bad, words in (
            (file(a_v=ZEROS), "unknown weight 'a.w'"),
            (file(a_w=ZEROS.astype(np.float16)), "wrong dtype: the weight 'a.w' is f16"),
            ({"a.w": ZEROS[:3]}, "wrong shape: the weight 'a.w'"),
        ):
            with pytest.raises(UsageError, match=words):
                step.swap(bad)
        assert step(ZEROS).tolist() == [7] * 4


@pytest.mark.slow
def test_a_saved_module_takes_an_archive_from_irees_own_tools(module, tmp_path):
    save_file({"a.w": ZEROS + 2}, source := tmp_path / "w.safetensors")
    archive = tmp_path / "w.irpa"
    subprocess.run([stock_tool("iree-convert-parameters"), f"--parameters={source}", f"--output={archive}"], check=True)
    module.save(tmp_path / "step.mlirbc")
    with pytest.raises(UsageError, match=r"no value for the parameter.*a\.w"):
        harness.Module.load(tmp_path / "step.mlirbc").compile()
    with harness.Module.load(tmp_path / "step.mlirbc").compile(parameters=archive) as step:
        assert step(ZEROS).tolist() == [2] * 4
    with pytest.raises(UsageError, match="its like="):
        harness.export(lambda w: w["a.w"], weights(archive))
    with harness.export(lambda w: w["a"]["w"], weights(archive, like={"a": {"w": f32["4"]}})).compile() as read:
        assert read().tolist() == [2] * 4
        read.swap(archive)  # the last result may be a view of the file, which must not be wiped
        assert read().tolist() == [2] * 4


def test_the_frameworks_weights_get_names_that_a_person_can_read():
    import equinox

    def names(function, state):
        return sorted(
            name.partition("::")[2] for name in declared(harness.export(function, weights(state), f32["3"]).text)
        )

    dense, model = linen.Dense(2), nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    definition, state = nnx.split(model)
    assert names(dense.apply, dense.init(jax.random.key(0), ZEROS[:3])) == ["params.bias", "params.kernel"]
    assert names(lambda model, x: model(x), model) == ["bias", "kernel"]
    assert names(lambda state, x: nnx.merge(definition, state)(x), state) == ["bias", "kernel"]
    mlp = equinox.nn.MLP(3, 2, 4, 1, key=jax.random.key(0), use_bias=False, use_final_bias=False)
    assert names(lambda model, x: model(x), mlp) == ["layers.0.weight", "layers.1.weight"]
