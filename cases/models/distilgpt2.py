"""distilgpt2, a decoder: it reads a prompt into its cache of keys and values, and then goes on a token at a time."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from published import DISTILGPT2, arrays_of, file_of
from transformer_parts import cached_attention, norm

from harness import case, lazy, weights

LAYERS, HEADS, WIDTH, ROOM = 6, 12, 768, 64
# "The capital of France is Paris. The capital of Japan is Tokyo. The capital of Spain is Madrid. The president of the
# United States lives in the White"
PROMPT = np.int32([
    464, 3139, 286, 4881, 318, 6342, 13, 383, 3139, 286, 2869, 318, 11790, 13, 383, 3139, 286, 8602, 318, 14708, 13,
    383, 1893, 286, 262, 1578, 1829, 3160, 287, 262, 2635,
])  # fmt: skip
HOUSE = 2097
DECISIONS = {"distilgpt2_prefill": HOUSE, "distilgpt2_decode": HOUSE}
WEIGHTS = weights(lazy(lambda: file_of(DISTILGPT2)))


def dense(w, name, x):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def forward(w, cache, tokens, start):
    places = lax.dynamic_slice_in_dim(w["transformer.wpe.weight"], start, len(tokens))
    x, grown = w["transformer.wte.weight"][tokens] + places, []
    for number in range(LAYERS):
        layer = f"transformer.h.{number}"
        query, key, value = jnp.split(dense(w, f"{layer}.attn.c_attn", norm(w, f"{layer}.ln_1", x)), 3, -1)
        mixed, remembered = cached_attention(query, key, value, HEADS, cache[number], start)
        x = x + dense(w, f"{layer}.attn.c_proj", mixed)
        hidden = jax.nn.gelu(dense(w, f"{layer}.mlp.c_fc", norm(w, f"{layer}.ln_2", x)))
        x = x + dense(w, f"{layer}.mlp.c_proj", hidden)
        grown.append(remembered)
    (logits,) = norm(w, "transformer.ln_f", x[-1:]) @ w["transformer.wte.weight"].T
    return logits.argmax(), logits, grown


@case(WEIGHTS, PROMPT, marks="download", timeout=1800)
def distilgpt2_prefill(w, tokens):
    return forward(w, [(jnp.zeros((ROOM, WIDTH)),) * 2] * LAYERS, tokens, 0)


def cache_before_the_last_token():
    return jax.device_get(jax.jit(distilgpt2_prefill)(arrays_of(DISTILGPT2), PROMPT[:-1])[2])


@case(
    WEIGHTS, lazy(cache_before_the_last_token), PROMPT[-1:], np.int32(len(PROMPT) - 1), marks="download", timeout=1800
)
@jax.jit(donate_argnums=1)
def distilgpt2_decode(w, cache, token, place):
    return forward(w, cache, token, place)
