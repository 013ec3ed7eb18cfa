"""The workarounds that concern a whole module: its arguments, its flags, and how rewrites are chosen."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from jax import lax
from rewrite_checks import EVERY_DTYPE, Compiled, Program, assert_same, examples, random_generators, small_values

from harness.backends.devices import BUILT_IN
from harness.core.errors import UsageError
from harness.ir.rewrites import describe, rewrite_names, rewritten

CPU = BUILT_IN["cpu"]
VIEWS = [
    lambda x: x,
    lambda x: x.reshape(2, -1).reshape(-1),
    lambda x: x * np.ones((), x.dtype),
    lax.optimization_barrier,
    jax.jit(lambda x: x[None][0]),
]
WRITES = [
    lambda x, new: lax.dynamic_update_slice(x, new, (1,)),
    lambda x, new: x.at[np.array([1, 3])].set(new, mode="promise_in_bounds", unique_indices=True),
    jax.jit(lambda x, new: lax.dynamic_update_slice(x, new, (2,))),
]


def patch(x, new):
    return lax.dynamic_update_slice(x, new, (1,))


@examples(2)
@given(random_generators)
def test_arguments_keep_their_values(random):
    dtype, chosen = random.choice(EVERY_DTYPE), random.integers(len(WRITES), size=len(VIEWS))
    inputs = [np.ones(2, dtype), *(np.zeros(4, dtype) for _ in VIEWS)]

    def writes(new, *arrays):
        return [WRITES[write](view(x), new) for write, view, x in zip(chosen, VIEWS, arrays, strict=True)]

    program = Program.of(writes, *inputs)
    results, after = Compiled(program.rewritten_by("overwritten-argument").text).with_arguments_after(*inputs)
    assert_same(results, program.expected())
    assert_same(after, inputs)


def test_iree_overwrites_an_argument_that_is_not_copied():
    program = Program.of(patch, np.zeros(4, np.float32), np.ones(2, np.float32))
    _, (after, _) = Compiled(program.text).with_arguments_after(*program.inputs)
    assert after.tolist() == [0, 1, 1, 0]


def test_a_donated_argument_and_a_computed_operand_are_not_copied():
    inputs = np.zeros(4, np.float32), np.ones(2, np.float32)
    donating = Program.of(jax.jit(patch, donate_argnums=0), *inputs, platform="cpu")
    assert donating.rewritten_by("donation").used == ("donation",)
    assert Program.of(lambda x, new: patch(x + x, new), *inputs).is_left_alone()


def donating_program(x, y):
    step = jax.jit(lambda x, y: (x[::-1] + x.T, x @ y), donate_argnums=(0, 1))
    return Program.of(step, x, y, platform="cpu")


@examples(2)
@given(random_generators)
def test_donated_arguments_are_read_before_they_are_written(random):
    shape, dtype = [random.integers(2, 40)] * 2, random.choice([np.float32, np.int32])
    donating_program(*(small_values(random, shape, dtype) for _ in range(2))).check_on_iree("donation")


def test_iree_gets_donation_wrong():
    flip = jax.jit(lambda x: x[::-1], donate_argnums=0)
    assert Program.of(flip, np.arange(64, dtype=np.float32), platform="cpu").fails_as_it_is()


def test_libm_is_linked_only_where_it_is_needed():
    x = np.float64([0.3, -1e10, 0.0, np.inf])
    program = Program.of(lambda x: (jnp.sin(x), jnp.tanh(x), jnp.arctan2(x, 2.0), lax.rem(x, 0.7)), x)
    program.check_on_iree("f64-libm", rtol=1e-15)
    assert program.rewritten_by("f64-libm", "cpu").text is program.text
    assert program.is_left_alone("vmvx")
    assert Program.of(jnp.exp, x).is_left_alone()
    assert Program.of(jnp.sin, x.astype(np.float32)).is_left_alone()


def test_only_f16_on_arm_does_without_its_instructions():
    halves = Program.of(jnp.square, np.float16([1, 2]))
    assert halves.rewritten_by("arm-f16", "cpu-aarch64").flags == ("--iree-llvmcpu-target-cpu-features=-fullfp16",)
    assert halves.is_left_alone("cpu")
    assert Program.of(jnp.square, np.ones(2, jnp.bfloat16)).is_left_alone("cpu-aarch64")


def test_f16_is_promoted_on_vmvx_only_if_the_signature_stays():
    x = np.float32([1.5, -2, 0.25])
    inside = Program.of(lambda x: (x.astype(np.float16) * np.float16([2, 3, 4]) + 1).astype(np.float32), x)
    assert inside.fails_as_it_is("vmvx")
    inside.check_on_iree("vmvx-f16", "vmvx")
    assert inside.is_left_alone("cpu")
    assert Program.of(jnp.negative, x.astype(np.float16)).is_left_alone("vmvx")


@pytest.fixture(scope="module")
def needy():
    def program(x, ids):
        return x.at[ids].add(1.0) ** x, jnp.cumsum(x[ids])

    return Program.of(program, np.ones(3, np.float32), np.int32([1]), shapes=["n", "m"]).text


def test_only_the_named_rewrites_are_used(needy):
    result = rewritten(needy, ["power", "donation"], CPU)
    assert result.used == ("power",)
    assert "stablehlo.scatter" in result.text


def test_a_rewritten_module_needs_nothing_more_and_keeps_its_locations(needy):
    once = rewritten(needy, rewrite_names(), CPU)
    assert {"scatter", "dynamic-reshape", "overwritten-argument"} <= set(once.used)
    assert rewritten(once.text, rewrite_names(), CPU).text is once.text
    assert __file__ in once.text


def test_a_quantized_module_is_left_alone():
    element = "tensor<2x!quant.uniform<i8:f32, 0.5>>"
    text = f"""func.func @main(%x: {element}) -> {element} {{
      %r = stablehlo.power %x, %x : {element}
      return %r : {element}
    }}"""
    assert rewritten(text, rewrite_names(), CPU).text is text


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean 'dynamic-gather'"):
        rewritten("", ["dynamic_gather"], CPU)


def test_every_rewrite_says_what_is_wrong_in_one_sentence():
    assert all(describe(name).endswith(".") for name in rewrite_names())


def test_listing_the_names_does_not_import_jax():
    script = (
        "import sys, harness.ir.rewrites as r; sys.exit('scatter' not in r.rewrite_names() or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_constants_are_left_to_each_call_only_where_there_are_very_many():
    def program(count, start):
        @jax.jit
        def squared_often(value):
            for _ in range(count):
                value = value * value
            return value

        return Program.of(lambda x: x * squared_often(start(x)), np.float32([1, 2]))

    assert "--iree-opt-const-eval=false" in program(120, lambda _: 1.0).rewritten_by("many-constants").flags
    assert program(20, lambda _: 1.0).is_left_alone() and program(120, lambda x: x[0]).is_left_alone()
