"""Named constants: each case's module is edited after export, and must then compute with the new value."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from harness import bf16, case, f32, i32, named_constant

TAPS = np.array([0.25, 0.5, 1.0, 2.0], np.float32)
OTHER_TAPS = np.array([-3.0, 0.125, 7.0, 1.5], np.float32)


@case(
    f32["4"],
    substitute={"scale": [np.float32(3), np.float32(-1)]},
    ir={"stablehlo": 'CHECK: stablehlo.composite "harness.named_constant"\nCHECK-SAME: name = "scale"'},
)
def scaled(x):
    return x * named_constant("scale", np.float32(2))


@case(f32["4"])
def constant_as_exported(x):
    return x * named_constant("taps", TAPS)


@case(f32["4"], substitute={"gain": [OTHER_TAPS]})
def equal_constants_stay_apart(x):
    return x * named_constant("gain", TAPS) + named_constant("offset", TAPS)


@jax.jit
def _filtered(x):
    return x * named_constant("taps", TAPS)


@case(f32["3,4"], substitute={"taps": [OTHER_TAPS]})
def constant_in_nested_calls_and_vmap(x):
    return jax.vmap(_filtered)(x) + jax.jit(_filtered)(x[0]) + named_constant("taps", TAPS)


@case(f32["4"], substitute={"taps": [OTHER_TAPS]}, grad=True)
def constant_under_grad(x):
    return _filtered(x * x)


@case(f32["4"], substitute={"taps": [OTHER_TAPS]})
def constant_in_scan(x):
    return lax.scan(lambda carry, _: (_filtered(carry) + 1, None), x, length=3)[0]


@case(f32["4"], i32[""].between(0, 1).edges(0, 1), substitute={"taps": [OTHER_TAPS]})
def constant_in_cond(x, choice):
    return lax.cond(choice > 0, _filtered, lambda y: y - named_constant("taps", TAPS), x)


@case(f32["n,4"], dynamic={"n": [1, 5]}, substitute={"taps": [OTHER_TAPS]})
def constant_with_symbolic_shapes(x):
    return _filtered(x)


@case(f32["4"], substitute={"ramp": [OTHER_TAPS]})
def constant_computed_while_tracing(x):
    return x * named_constant("ramp", jnp.arange(4.0) + jnp.ones(4))


@jax.jit
def window():
    return TAPS


@case(f32["4"], substitute={"window": [OTHER_TAPS]})
def constant_from_a_jitted_function(x):
    return x * window()


@case(f32["2,4"], substitute={"layer": [{"w": np.eye(4, 3, dtype=np.float32), "b": OTHER_TAPS[:3]}]})
def constant_pytree(x):
    layer = named_constant("layer", {"w": np.ones((4, 3), np.float32), "b": TAPS[:3]})
    return x @ layer["w"] + layer["b"]


@case(i32["4"], substitute={"mask": [np.array([True, False, False, True])], "shift": [-7]})
def constant_mask_and_integer(x):
    return jnp.where(named_constant("mask", np.ones(4, bool)), x + named_constant("shift", 1), 0)


@case(bf16["4"], substitute={"taps": [OTHER_TAPS]})
def constant_bf16(x):
    return x * named_constant("taps", TAPS.astype(ml_dtypes.bfloat16))


@case(f32["4"], raises="'taps' has two different values")
def constant_with_two_values(x):
    return _filtered(x) + named_constant("taps", OTHER_TAPS)
