"""DINOv2-small, a vision transformer, finds which of two pictures shows the same as a third."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from published import DINOV2_SMALL, arrays_of, as_in_training, sample_picture
from transformer_parts import attention, gelu, linear, norm, unit_length

from harness import case, lazy, weights

LAYERS, HEADS, PATCH, GRID = 12, 6, 14, 7
DECISIONS = {"dinov2": 1}  # the mirrored face, and not the parcel


def for_small_pictures():
    """The published places are for 37 by 37 patches. They are resampled, as DINOv2's own code does."""
    from PIL import Image

    arrays = arrays_of(DINOV2_SMALL)
    (places,) = arrays["embeddings.position_embeddings"]
    planes = [Image.fromarray(each).resize((GRID, GRID)) for each in places[1:].T.reshape(-1, 37, 37)]
    resampled = np.stack([np.asarray(each).ravel() for each in planes], 1)
    return arrays | {"embeddings.position_embeddings": np.concatenate([places[:1], resampled])}


def pictures():
    from PIL import ImageOps

    portrait = sample_picture("grace_hopper.jpg")
    face = ImageOps.mirror(portrait.crop((100, 20, 420, 400)))
    chosen = (portrait, sample_picture("Minduka_Present_Blue_Pack.png"), face)
    return np.stack([as_in_training(each, GRID * PATCH) for each in chosen])


def layer(w, name, x):
    y = norm(w, f"{name}.norm1", x, 1e-6)
    mixed = attention(
        *(linear(w, f"{name}.attention.attention.{part}", y) for part in ("query", "key", "value")), HEADS
    )
    x = x + linear(w, f"{name}.attention.output.dense", mixed) * w[f"{name}.layer_scale1.lambda1"]
    hidden = gelu(linear(w, f"{name}.mlp.fc1", norm(w, f"{name}.norm2", x, 1e-6)))
    return x + linear(w, f"{name}.mlp.fc2", hidden) * w[f"{name}.layer_scale2.lambda1"]


@case(weights(lazy(for_small_pictures)), lazy(pictures), marks="download", timeout=1800)
def dinov2(w, images):
    projection = "embeddings.patch_embeddings.projection"
    patches = lax.conv(images, w[f"{projection}.weight"], (PATCH, PATCH), "VALID")
    patches = patches.reshape(len(images), -1, GRID * GRID).swapaxes(1, 2) + w[f"{projection}.bias"]
    summary = jnp.repeat(w["embeddings.cls_token"], len(images), 0)
    x = jnp.concatenate([summary, patches], 1) + w["embeddings.position_embeddings"]
    for number in range(LAYERS):
        x = layer(w, f"encoder.layer.{number}", x)
    embeddings = unit_length(norm(w, "layernorm", x[:, 0], 1e-6))
    return (embeddings[1:] @ embeddings[0]).argmax(), embeddings
