"""f32 means f32, whatever precision= says, for the tolerance and for the control that times stand beside."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import bf16, case, f32
from harness.ir.precision import at_full_precision
from harness.sources.declared import declared_subjects

PAIR = (f32["16,256"], f32["256,16"])
IN_BF16 = lax.DotAlgorithmPreset.BF16_BF16_F32


def trial_of(engine, declared):
    (subject,) = declared_subjects("f", declared)
    return engine.trials.with_calls(subject)


def as_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def test_tf32_is_a_mismatch_at_every_precision(engine):
    precisions = ("default", "high", "highest")
    trial = trial_of(engine, case(*PAIR)(lambda a, b: [jnp.dot(a, b, precision=each) for each in precisions]))
    (call,) = trial.calls
    left, right = call.inputs
    assert engine.oracle.compare(trial, call, [left @ right] * 3).problem is None
    problem = engine.oracle.compare(trial, call, [as_tf32(left) @ as_tf32(right)] * 3).problem
    assert problem.count("elements differ") == 3


def test_an_algorithm_may_be_followed_or_bettered(engine):
    trial = trial_of(engine, case(*PAIR)(lambda a, b: jnp.dot(a, b, precision=IN_BF16)))
    (call,) = trial.calls
    rounded = [each.astype(jnp.bfloat16).astype(np.float32) for each in call.inputs]
    for left, right in (call.inputs, rounded):
        assert engine.oracle.compare(trial, call, [left @ right]).problem is None


def test_the_control_computes_f32_in_full(engine, judge):
    def contractions(a, b, half):
        image = lax.conv(a[None, None], a[None, None, :3, :3], (1, 1), "VALID")
        return a @ b, image, half @ half, jnp.dot(a, b, precision=IN_BF16)

    declared = case(*PAIR, bf16["4,4"])(contractions)
    lines = at_full_precision(trial_of(engine, declared).module).splitlines()
    found = [line for line in lines if "dot_general" in line or "convolution" in line]
    assert ["HIGHEST" in line for line in found] == [True, True, False, False]
    assert judge(declared, "xla").verdict == "pass"
