"""Whisper-tiny writes down three seconds of sound: an encoder, and a decoder that runs in a loop with its cache.

speech.wav was synthesised with CMU Flite: flite -voice slt -t "The weather is nice today." -o speech.wav
"""

import wave
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import lax
from published import WHISPER_TINY, file_of
from transformer_parts import attention, cached_attention, gelu, linear, norm

from harness import case, lazy, weights

LAYERS, HEADS, WIDTH, ROOM = 4, 6, 384, 16
RATE, WINDOW, HOP, BANDS, FRAMES = 16_000, 400, 160, 80, 300
PROMPT = np.int32([50258, 50259, 50359, 50363])  # start, English, transcribe, without timestamps
SPOKEN = [440, 5503, 307, 1481, 965, 13]  # " The weather is nice today."
DECISIONS = {"whisper_tiny": SPOKEN}


def mel_filters():
    """Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above it."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)])
    return triangles * 2 / (edges[2:] - edges[:-2])[:, None]


def spectrogram():
    with wave.open(str(Path(__file__).with_name("speech.wav"))) as file:
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
    sound = np.pad(np.pad(sound, (0, FRAMES * HOP - len(sound))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[::HOP][:FRAMES] * np.hanning(WINDOW + 1)[:-1]
    levels = np.log10(np.maximum(mel_filters() @ np.abs(np.fft.rfft(frames).T) ** 2, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32, order="C")


def projections(w, name, x, parts="qkv"):
    return [linear(w, f"{name}.{part}_proj", x) for part in parts]


def feed_forward(w, layer, x):
    return linear(w, f"{layer}.fc2", gelu(linear(w, f"{layer}.fc1", norm(w, f"{layer}.final_layer_norm", x))))


def encode(w, levels):
    x = levels[None]
    for name, stride in (("model.encoder.conv1", 1), ("model.encoder.conv2", 2)):
        x = gelu(lax.conv_general_dilated(x, w[f"{name}.weight"], [stride], [(1, 1)]) + w[f"{name}.bias"][:, None])
    x = x[0].T + w["model.encoder.embed_positions.weight"][: FRAMES // 2]
    for layer in (f"model.encoder.layers.{number}" for number in range(LAYERS)):
        mixed = attention(*projections(w, f"{layer}.self_attn", norm(w, f"{layer}.self_attn_layer_norm", x)), HEADS)
        x = x + linear(w, f"{layer}.self_attn.out_proj", mixed)
        x = x + feed_forward(w, layer, x)
    return norm(w, "model.encoder.layer_norm", x)


def decode(w, heard, cache, tokens, start):
    places = lax.dynamic_slice_in_dim(w["model.decoder.embed_positions.weight"], start, len(tokens))
    x, grown = w["model.decoder.embed_tokens.weight"][tokens] + places, []
    for number in range(LAYERS):
        layer = f"model.decoder.layers.{number}"
        own = projections(w, f"{layer}.self_attn", norm(w, f"{layer}.self_attn_layer_norm", x))
        mixed, remembered = cached_attention(*own, HEADS, cache[number], start)
        x = x + linear(w, f"{layer}.self_attn.out_proj", mixed)
        query = linear(w, f"{layer}.encoder_attn.q_proj", norm(w, f"{layer}.encoder_attn_layer_norm", x))
        x = x + linear(w, f"{layer}.encoder_attn.out_proj", attention(query, *heard[number], HEADS))
        x = x + feed_forward(w, layer, x)
        grown.append(remembered)
    (logits,) = norm(w, "model.decoder.layer_norm", x[-1:]) @ w["model.decoder.embed_tokens.weight"].T
    return logits, grown


@case(weights(lazy(lambda: file_of(WHISPER_TINY))), lazy(spectrogram), PROMPT, marks="download", timeout=1800)
def whisper_tiny(w, levels, prompt):
    encoded = encode(w, levels)
    heard = [projections(w, f"model.decoder.layers.{number}.encoder_attn", encoded, "kv") for number in range(LAYERS)]

    def step(state, place):
        logits, cache = state
        token = logits.argmax()
        return decode(w, heard, cache, token[None], place), token

    first = decode(w, heard, [(jnp.zeros((ROOM, WIDTH)),) * 2] * LAYERS, prompt, 0)
    (logits, _), tokens = lax.scan(step, first, len(prompt) + jnp.arange(len(SPOKEN) - 1))
    return jnp.append(tokens, logits.argmax()), logits
