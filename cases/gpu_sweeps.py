"""Sweeps that are large enough to load a GPU: `pytest --benchmark-only --device cuda,xla-cuda`.

Products ask for full precision. XLA would otherwise multiply in TF32, and the times would not compare like with like.
"""

import jax
import jax.numpy as jnp

from harness import case, f32

CARDS = ["cuda", "hip", "metal", "xla-cuda"]  # Vulkan may be a CPU in disguise


@case(f32["n,n"], f32["n,n"], sizes={"n": [512, 1024, 2048]}, devices=CARDS, marks="sweep")
def large_matmul_sweep(a, b):
    return jnp.matmul(a, b, precision="highest")


@case(f32["n,n"], sizes={"n": [1024, 2048, 4096]}, devices=CARDS, marks="sweep")
def large_softmax_sweep(x):
    return jax.nn.softmax(x)


@case(f32["16,n,64"], f32["16,n,64"], f32["16,n,64"], sizes={"n": [128, 256, 512]}, devices=CARDS, marks="sweep")
def large_attention_sweep(queries, keys, values):
    scores = jnp.einsum("hqd,hkd->hqk", queries, keys, precision="highest")
    return jnp.matmul(jax.nn.softmax(scores / 8), values, precision="highest")
