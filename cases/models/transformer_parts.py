"""The layers that the transformers in this folder share. `w` holds a model's weights under their published names."""

import jax
import jax.numpy as jnp
from jax import lax


def linear(w, name, x):
    """PyTorch stores a row for each output. A matrix in int8 comes with a scale for each row."""
    y = x @ w[f"{name}.weight"].astype(x.dtype).T
    y = y * w[f"{name}.scale"] if f"{name}.scale" in w else y
    return y + w[f"{name}.bias"] if f"{name}.bias" in w else y


def norm(w, name, x, epsilon=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + epsilon) * w[f"{name}.weight"] + w[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))


def attention(query, key, value, heads, is_seen=None):
    """Each has a row for each token. `is_seen` says which keys each query may look at."""
    q, k, v = (each.reshape(*each.shape[:-1], heads, -1) for each in (query, key, value))
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    if is_seen is not None:
        scores = jnp.where(is_seen, scores, -1e9)
    return jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores), v).reshape(query.shape)


def cached_attention(query, key, value, heads, cache, start):
    """For the tokens from the place `start` on. The cache has the keys and the values of all before them."""
    keys, values = (
        lax.dynamic_update_slice(old, new, (start, 0)) for old, new in zip(cache, (key, value), strict=True)
    )
    is_seen = jnp.arange(len(keys)) <= start + jnp.arange(len(query))[:, None]
    return attention(query, keys, values, heads, is_seen), (keys, values)


def unit_length(x):
    return x * lax.rsqrt((x * x).sum(-1, keepdims=True))
