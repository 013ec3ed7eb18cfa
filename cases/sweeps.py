"""Size sweeps: what a bare `pytest --benchmark-only` measures. A second, dynamic declaration shows what that costs."""

import jax
import jax.numpy as jnp
from jax import lax

from harness import case, f32, u32

# Powers of two, with odd and prime sizes between them.
SMALL = [16, 23, 32, 45, 64, 97, 128]
LARGE = [64, 97, 128, 195, 256, 389, 512]
# The costly sweeps stay off vmvx and vulkan, where every ordinary run of the cases would pay for them.
NATIVE = ["cpu", "cpu-sync", "cpu-aarch64", "cuda", "hip", "metal"]


@case(f32["1,2,n,n"], f32["4,2,3,3"], sizes={"n": SMALL}, devices=NATIVE, marks="sweep")
def conv_sweep(image, kernel):
    return lax.conv(image, kernel, (1, 1), "SAME")


@case(f32["n,n"], sizes={"n": LARGE}, marks="sweep")
@case(f32["n,n"], dynamic={"n": LARGE}, marks="sweep")
def transpose_sweep(x):
    return x.T


@case(f32["n,n"], f32["n,n"], sizes={"n": SMALL}, marks="sweep")
@case(f32["n,n"], f32["n,n"], dynamic={"n": SMALL}, marks="sweep")
def matmul_sweep(a, b):
    return a @ b


@case(f32["n,3"], sizes={"n": LARGE}, marks="sweep")
@case(f32["n,3"], dynamic={"n": LARGE}, marks="sweep")
def pairwise_distances_sweep(points):
    return jnp.sqrt(jnp.sum((points[:, None] - points[None]) ** 2, axis=-1))


@case(f32["n,16"], f32["n,16"], f32["n,16"], sizes={"n": SMALL}, devices=NATIVE, marks="sweep")
def attention_sweep(queries, keys, values):
    return jax.nn.softmax(queries @ keys.T / 4) @ values


@case(u32["64"], static={"depth": [16, 32, 45, 64, 97, 128, 195, 256]}, devices=NATIVE, marks="sweep")
def unrolled_loop_sweep(state, *, depth):
    """Rounds of a hash. JAX unrolls a Python loop, so the program grows with its depth."""
    for round_ in range(depth):
        state = (state ^ (state >> 7)) * 3 + round_
    return state
