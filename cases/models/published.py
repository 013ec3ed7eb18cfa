"""The published weights and the real inputs of the models in this folder."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.core.errors import UsageError


class Published(NamedTuple):
    repository: str
    revision: str
    sha256: str  # of its model.safetensors


# All five are under the Apache License 2.0.
DISTILGPT2 = Published(
    "distilbert/distilgpt2",
    "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b",
)
MINILM = Published(
    "sentence-transformers/all-MiniLM-L6-v2",
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
)
RESNET18 = Published(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
DINOV2_SMALL = Published(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
WHISPER_TINY = Published(
    "openai/whisper-tiny",
    "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
)


@functools.cache
def file_of(model):
    """From Hugging Face's cache on this machine, or else downloaded into it."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise UsageError("the models need Hugging Face's client: pip install 'harness[models]'") from None
    try:
        path = Path(hf_hub_download(model.repository, "model.safetensors", revision=model.revision))
    except Exception as error:
        raise UsageError(
            f"there is no copy of {model.repository} on this machine, and it cannot be downloaded "
            f"({type(error).__name__}). Connect to the network, or set HF_HUB_CACHE to a copy of the "
            "~/.cache/huggingface/hub of a machine that has run this suite"
        ) from None
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != model.sha256:
            raise UsageError(f"{path.resolve()} is not the published file, as its SHA-256 differs; delete it")
    return path


def arrays_of(model):
    from safetensors.numpy import load_file

    return {name: array for name, array in load_file(file_of(model)).items() if array.dtype == np.float32}


def sample_picture(name):
    """One of those that come with matplotlib. grace_hopper.jpg is the US Navy's portrait of her, in uniform."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    picture = Image.open(get_sample_data(name, asfileobj=False)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def as_in_training(picture, side):
    """The middle square, with its channels first and normalised as for ImageNet."""
    from PIL import ImageOps

    pixels = np.asarray(ImageOps.fit(picture, (side, side))) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1).astype(np.float32, order="C")
