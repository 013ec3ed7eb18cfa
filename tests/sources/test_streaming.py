"""What a streaming model needs: NNX in a Program, state by name, stepwise scenarios, and inputs that fit the sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from harness import Program, UsageError, case, f32, i32, scenario, weights
from harness.core.outcome import Verdict
from harness.ir.parameters import declared
from harness.sources.declared import declared_subjects

X = np.random.default_rng(0).standard_normal((4, 3), np.float32)


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0, dropout=1)
        self.dense, self.norm = nnx.Linear(3, 2, rngs=rngs), nnx.BatchNorm(2, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.drop(self.norm(self.dense(x)))


class Policy(Program):
    _net = weights(Net())

    def act(self, x=Program.like(X)):
        return self._net(x)

    def infer(self, x=Program.like(X)):
        self._net.eval()
        return self._net(x)


class Logistic(Program):
    _x = np.linspace(0.1, 0.8, 16, dtype=np.float32)

    def step(self):
        self._x = 3.9 * jnp.sin(self._x * np.float32(np.pi)) / 4
        return self._x


def test_a_program_holds_an_nnx_model_and_its_state_is_saved_by_name(tmp_path):
    policy, net = Policy(), Net()
    np.testing.assert_allclose(policy.act(X), net(X), atol=1e-5)
    assert sorted(Program.get_state(policy)) == ["net.drop.rngs.count", "net.norm.mean", "net.norm.var"]
    assert "model::dense.kernel" in declared(str(Program.get_mlir_module(Policy)))
    for name in ("state.safetensors", "state.npz", "state.irpa"):
        Program.save_state(policy, tmp_path / name)
    second = net(X)
    for name in ("state.safetensors", "state.npz", "state.irpa"):
        np.testing.assert_allclose(policy.act(X), second, atol=1e-5)
        Program.load_state(policy, tmp_path / name)
    policy.act(X)
    net.eval()
    np.testing.assert_allclose(policy.infer(X), net(X), atol=1e-5)

    before = Program.get_state(policy)
    with pytest.raises(UsageError, match=r"'net\.norm\.var' must be f32\[2\], not f32\[3\]"):
        Program.set_state(policy, {"net.norm.mean": np.ones(2, np.float32), "net.norm.var": np.ones(3, np.float32)})
    np.savez(tmp_path / "part.npz", **{"net.norm.var": before["net.norm.var"]})
    with pytest.raises(UsageError, match=r"lacks the state 'net\.drop\.rngs\.count'"):
        Program.load_state(policy, tmp_path / "part.npz")
    np.testing.assert_equal(Program.get_state(policy), before)


@pytest.mark.slow
def test_a_scenario_judges_such_a_program(judge):
    outcome = judge(scenario(Policy)(lambda policy: [policy.act(X), policy.act(2 * X), policy.infer(X)]))
    assert outcome.verdict is Verdict.PASS, outcome.message


@pytest.mark.slow
def test_a_copy_of_a_model_is_no_alias_and_changes_in_a_kernel_or_a_scan_are_kept(judge):
    class Training(Program):
        _net = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
        _first = nnx.clone(_net)
        _key = jax.random.key(0)

        def step(self, x=Program.like(X)):
            _, scaled = jax.lax.scan(lambda _, row: (None, row * self._net.scale[...]), None, x)
            self._key, own = jax.random.split(self._key)
            return self._apply(self._net, scaled) + jax.random.uniform(own)

        def means(self):
            return self._net.mean[...], self._first.mean[...]

        @Program.kernel
        def _apply(net, x):
            return net(x)

    @scenario(Training)
    def trained(program):
        assert (program.step(X) != program.step(X)).all()
        moved, first = program.means()
        assert moved.all() and not first.any()

    outcome = judge(trained, "xla")
    assert outcome.verdict is Verdict.PASS, outcome.message


def test_a_chaotic_rollout_shows_something_only_step_by_step(judge, project):
    def rollout(program):
        for _ in range(40):
            program.step()

    whole, stepwise = (judge(scenario(Logistic, stepwise=each)(rollout)) for each in (False, True))
    assert whole.resolution > 0.1
    assert stepwise.verdict is Verdict.PASS and not stepwise.weak and stepwise.resolution < 1e-4
    wrong = project.compiler("sed -i s/3.900000e+00/3.900100e+00/ $1")
    assert judge(scenario(Logistic, stepwise=True)(rollout), compiler=wrong).verdict is Verdict.MISMATCH


@pytest.mark.slow
def test_a_scenario_checks_a_binary_that_was_built_elsewhere(judge, tmp_path):
    class Slower(Logistic):
        def step(self):
            self._x = 3.8 * jnp.sin(self._x * np.float32(np.pi)) / 4
            return self._x

    class Longer(Logistic):
        def total(self):
            return self._x.sum()

    Program.get_compiled_artifact(Logistic).save(binary := tmp_path / "logistic.vmfb")
    right, wrong, misfit = (
        judge(scenario(each, artifact=binary)(lambda program: program.step())) for each in (Logistic, Slower, Longer)
    )
    assert right.verdict is Verdict.PASS and wrong.verdict is Verdict.MISMATCH
    assert "does not fit the method total" in misfit.message


def calls_of(engine, target, function):
    return [engine.trial(each, target("cpu")) for each in declared_subjects("case", function)]


def test_inputs_depend_on_sizes_that_come_in_pairs(engine, target):
    @case(
        f32["n"], i32["k"], dynamic={"n,k": [(3, 2), (9, 5)]}, inputs=lambda n, k, rng: {"at": rng.permutation(n)[:k]}
    )
    def take(x, at):
        return x[at]

    (trial,) = calls_of(engine, target, take)
    assert [dict(call.sizes) for call in trial.calls] == [{"n": 3, "k": 2}, {"n": 9, "k": 5}]
    assert all(len(set(call.inputs[1])) == call.sizes["k"] > 0 and max(call.inputs[1]) < 9 for call in trial.calls)


def test_inputs_alone_describe_the_arguments_of_fixed_sizes(engine, target):
    declared = case(sizes=[{"m": 2, "n": 3}, {"m": 4, "n": 1}], inputs=lambda m, n: (np.ones((m, n), np.float32),))
    function = declared(lambda x: x.sum(0))
    assert [each.label for each in declared_subjects("case", function)] == ["m2-n3", "m4-n1"]
    assert [each.calls[0].inputs[0].tolist() for each in calls_of(engine, target, function)] == [
        [[1] * 3] * 2,
        [[1]] * 4,
    ]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (lambda n: np.ones(n + 1, np.float32), "x from inputs= at {'n': 2} must be f32[2], not f32[3]"),
        (lambda m: 0, "unknown parameter of inputs= 'm'"),
    ],
)
def test_inputs_that_do_not_fit_are_named(engine, target, inputs, words):
    (trial,) = calls_of(engine, target, case(f32["n"], sizes={"n": 2}, inputs=inputs)(lambda x: x))
    assert words in trial.obstacle.message
