"""Everyday operations, control flow, and checks on the code that IREE generates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from harness import case, f32, i32, u32


@case(f32["n,33"], f32["33,17"], sizes={"n": [1, 64]})
def matmul(a, b):
    return a @ b


@case(f32["3,4,5"], f32["3,5,6"], f32["6"])
def einsum(a, b, c):
    return jnp.einsum("bij,bjk,k->ib", a, b, c)


@case(f32["50000"].between(0, 1), f32["50000"], np.full(50_000, 0.1, np.float32))
def long_sums(positive, cancelling, equal):
    """IREE adds in another order than XLA does, and is as right."""
    return positive.sum(), cancelling.sum(), equal.sum()


@case(f32["8"].between(1, 2))
def small_beside_large(x):
    """Each element has its own tolerance: the large ones do not hide the small."""
    return x * 10.0 ** np.arange(-20, 20, 5, dtype=np.float32)


@case(f32["64"], grad=True)
def smooth_functions(x):
    return jnp.sin(x), jnp.exp(x), jax.nn.sigmoid(x), jax.scipy.special.erf(x)


@case(f32["64"], f32["64"].between(0.5, 2))
def remainder(x, y):
    return lax.rem(x, y)


@case(f32["5,12"])
def running_totals(x):
    return jnp.cumsum(x, 1), lax.cummax(x, 0)


@case(np.array([3, 1, 2], np.int32), reference=np.sort)
def sort(x):
    return jnp.sort(x)


@case(f32["4,13"])
def top_k(x):
    return lax.top_k(x, 3)


@case(f32["20"], i32["20"].between(0, 4))
def segment_sum(values, segments):
    return jax.ops.segment_sum(values, segments, 5)


@case(f32["4,6"])
def pad_reverse_slice(x):
    return jnp.pad(x, ((1, 0), (2, 3)))[::-1, 1::2]


@case(f32["2,16"])
def fft(x):
    return jnp.abs(jnp.fft.rfft(x))


@case(u32["2"])
def random_numbers(seed):
    return jax.random.uniform(jax.random.wrap_key_data(seed), (8,))


@case(i32[""].between(0, 2).edges(0, 1, 2), f32["4"])
def switch(branch, x):
    return lax.switch(branch, [jnp.negative, jnp.square, lambda x: x + 1], x)


@case(np.int32(27), reference=lambda n: 111)
def collatz_steps(n):
    def step(state):
        n, steps = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


@case(
    f32["256"],
    f32["256"],
    ir={
        "flow": "CHECK-COUNT-1: flow.dispatch @",
        "stream": "CHECK-COUNT-1: stream.cmd.dispatch",
        "hal": "CHECK: hal.executable.binary",
    },
)
def elementwise_chain_is_fused(x, y):
    return jnp.maximum(x * y + x, 0) * 2


@case(
    f32["256"],
    f32["256"],
    ir={
        "asm": {
            "cpu": "CHECK: mul",
            "cuda": "CHECK: .visible .entry\nCHECK: mul{{(.rn)?}}.f32",
            "hip": "CHECK: v_{{(pk_)?}}mul_f32",
            "vulkan": "CHECK: spirv.FMul",
            "vulkan-baseline": "CHECK: spirv.FMul",
            "metal": "CHECK: kernel void",
        }
    },
)
def target_code_multiplies(x, y):
    return x * y
