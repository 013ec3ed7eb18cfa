"""Pieces of real models."""

import jax
import jax.numpy as jnp
from jax import lax

from harness import case, f32, i32


def weights(shape):
    return f32[shape].between(-0.3, 0.3)


def dense(inputs, outputs):
    return {"w": weights(f"{inputs},{outputs}"), "b": weights(f"{outputs}")}


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


@case([dense(12, 16), dense(16, 4)], f32["8,12"], i32["8"].between(0, 3))
def mlp_training_step(layers, x, labels):
    def loss(layers):
        hidden = jnp.tanh(x @ layers[0]["w"] + layers[0]["b"])
        logits = hidden @ layers[1]["w"] + layers[1]["b"]
        return -(jax.nn.one_hot(labels, 4) * jax.nn.log_softmax(logits)).sum(-1).mean()

    value, gradients = jax.value_and_grad(loss)(layers)
    return value, jax.tree.map(lambda p, g: p - 0.1 * g, layers, gradients)


@case(f32["2,9,16"], weights("16,48"), weights("16,16"), static={"heads": [4]})
def attention_block(x, w_in, w_out, *, heads):
    q, k, v = (part.reshape(2, 9, heads, -1) for part in jnp.split(layer_norm(x) @ w_in, 3, axis=-1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    attention = jax.nn.softmax(jnp.where(jnp.tri(9, dtype=bool), scores, -jnp.inf))
    return x + jnp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(x.shape) @ w_out


@case(f32["2,8,8,4"], weights("3,3,4,4"), weights("3,3,4,4"))
def resnet_block(x, first, second):
    def conv_norm(x, kernel):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return (y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5)

    return jax.nn.relu(x + conv_norm(jax.nn.relu(conv_norm(x, first)), second))


@case(f32["20,3,5"], weights("5,8"), weights("8,8"))
def rnn_with_scan(sequence, w_input, w_state):
    def step(state, x):
        state = jnp.tanh(x @ w_input + state @ w_state)
        return state, state

    return lax.scan(step, jnp.zeros((3, 8)), sequence)


@case(f32["4,32"], grad=True)
def gelu_layer_norm(x):
    return jax.nn.gelu(layer_norm(x))


@case(f32["50,8"], i32["3,6"].between(0, 49))
def embedding_lookup(table, tokens):
    return table[tokens].mean(1)
