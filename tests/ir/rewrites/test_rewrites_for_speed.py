import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import case, f32, i32, weights
from harness.core.outcome import Verdict
from harness.ir.rewrites import matching, rewrite_names

OPTIMISED = ("--iree-opt-level=O3", "--iree-opt-data-tiling")
W = np.random.default_rng(0).standard_normal((768, 768), np.float32) / 28


def test_no_pattern_for_workarounds_takes_in_a_rewrite_for_speed():
    assert matching(["*"]) == list(rewrite_names()) and "fast-less-fusion" not in matching(["*", "f*"])
    assert "fast-less-fusion" in matching(["fast-*"])


@pytest.mark.slow
def test_a_layer_norm_between_products_compiles_only_with_less_fusion(judge):
    @case(weights({"w": W}), f32["31,768"])
    def block(w, x):
        x = x + x @ w["w"]
        centred = x - x.mean(-1, keepdims=True)
        return x + jnp.tanh(centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) @ w["w"].T) @ w["w"]

    assert judge(block, flags=OPTIMISED).verdict is Verdict.ERROR
    assert judge(block, flags=OPTIMISED, rewrites=("fast-less-fusion",)).verdict is Verdict.PASS


@pytest.mark.parametrize("rewrites", [("fast-less-fusion",), pytest.param(("*", "fast-*"), marks=pytest.mark.slow)])
def test_its_views_are_right_beside_an_update_in_place_in_a_loop(judge, rewrites):
    @case(f32["2,4,4"], f32["2,4,4"], i32[""].between(0, 1))
    def attending(x, cache, at):
        def step(_, state):
            x, cache = state
            scores = jax.nn.softmax(jnp.where(cache > -1, x @ cache, -9))
            return scores @ cache, lax.dynamic_update_slice_in_dim(scores, x[:1], at, 0)

        return lax.fori_loop(0, 2, step, (x, cache))

    outcome = judge(attending, flags=OPTIMISED, rewrites=rewrites)
    assert outcome.verdict is Verdict.PASS and "fast-less-fusion" in outcome.rewrites
