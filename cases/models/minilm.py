"""MiniLM, a text encoder, finds the answer to a question: in f32, with its matrices in int8, and while it learns."""

import jax
import jax.numpy as jnp
import numpy as np
from published import MINILM, arrays_of, file_of
from transformer_parts import attention, gelu, linear, norm, unit_length

from harness import case, lazy, weights

LAYERS, HEADS, LENGTH = 6, 12, 16
SENTENCES = {
    "How do I bake a loaf of bread?": [2129, 2079, 1045, 8670, 3489, 1037, 27048, 1997, 7852, 1029],
    "The train to Berlin leaves at nine.": [1996, 3345, 2000, 4068, 3727, 2012, 3157, 1012],
    "Put flour and yeast in the oven.": [2404, 13724, 1998, 21957, 1999, 1996, 17428, 1012],
    "Our team won the final by two goals.": [2256, 2136, 2180, 1996, 2345, 2011, 2048, 3289, 1012],
}
TOKENS = np.int32([[101, *each, 102, *[0] * (LENGTH - 2 - len(each))] for each in SENTENCES.values()])
ANSWER = 1  # of the three sentences after the question
DECISIONS = {"minilm": ANSWER, "minilm_int8": ANSWER, "minilm_training_step": ANSWER}
TRAINED = ("encoder.layer.4.", "encoder.layer.5.")


def layer(w, name, x, is_word):
    query, key, value = (linear(w, f"{name}.attention.self.{part}", x) for part in ("query", "key", "value"))
    mixed = attention(query, key, value, HEADS, is_word[:, None, None, :])
    x = norm(w, f"{name}.attention.output.LayerNorm", x + linear(w, f"{name}.attention.output.dense", mixed), 1e-12)
    hidden = gelu(linear(w, f"{name}.intermediate.dense", x))
    return norm(w, f"{name}.output.LayerNorm", x + linear(w, f"{name}.output.dense", hidden), 1e-12)


def embed(w, tokens):
    words, places, kinds = (w[f"embeddings.{each}_embeddings.weight"] for each in ("word", "position", "token_type"))
    x, is_word = norm(w, "embeddings.LayerNorm", words[tokens] + places[:LENGTH] + kinds[0], 1e-12), tokens > 0
    for number in range(LAYERS):
        x = layer(w, f"encoder.layer.{number}", x, is_word)
    return unit_length((x * is_word[..., None]).sum(1))


def best_answer(w, tokens):
    embeddings = embed(w, tokens)
    return (embeddings[1:] @ embeddings[0]).argmax(), embeddings


@case(weights(lazy(lambda: file_of(MINILM))), TOKENS, marks="download", timeout=1800)
def minilm(w, tokens):
    return best_answer(w, tokens)


def in_int8():
    arrays = arrays_of(MINILM)
    for name in [name for name, array in arrays.items() if name.startswith("encoder.") and array.ndim == 2]:
        scale = arrays[name.removesuffix("weight") + "scale"] = np.abs(arrays[name]).max(1) / np.float32(127)
        arrays[name] = np.rint(arrays[name] / scale[:, None]).astype(np.int8)
    return arrays


@case(weights(lazy(in_int8)), TOKENS, marks="download", timeout=1800)
def minilm_int8(w, tokens):
    return best_answer(w, tokens)


def is_trained(name):
    """The softmax cancels a key's bias, so its gradient is only rounding error."""
    return name.startswith(TRAINED) and not name.endswith("key.bias")


def frozen():
    return {name: array for name, array in arrays_of(MINILM).items() if not is_trained(name)}


def training_state():
    trained = {name: array for name, array in arrays_of(MINILM).items() if is_trained(name)}
    return {"weights": trained, "momentum": {name: np.zeros_like(array) for name, array in trained.items()}}


@case(weights(lazy(frozen)), lazy(training_state), TOKENS, np.int32(ANSWER), marks="download", timeout=1800)
def minilm_training_step(w, state, tokens, answer):
    """One step of SGD with momentum on the last two layers, to draw the question and its answer together."""

    def loss_of(trained):
        embeddings = embed({**w, **trained}, tokens)
        scores = embeddings[1:] @ embeddings[0]
        return -jax.nn.log_softmax(5 * scores)[answer], scores

    (loss, scores), gradients = jax.value_and_grad(loss_of, has_aux=True)(state["weights"])
    momentum = jax.tree.map(lambda old, gradient: 0.9 * old + gradient, state["momentum"], gradients)
    stepped = jax.tree.map(lambda old, step: old - 0.01 * step, state["weights"], momentum)
    return jnp.argmax(scores), loss, {"weights": stepped, "momentum": momentum}
