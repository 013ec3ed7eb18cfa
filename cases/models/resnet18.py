"""ResNet-18, a convolutional network, says what a photograph shows."""

import pretrained
from published import RESNET18, as_in_training, file_of, sample_picture

from harness import case, lazy, weights

DECISIONS = {"resnet18": 457}  # ImageNet's class "bow tie". Then come "suit" and "military uniform"


def photograph():
    return as_in_training(sample_picture("grace_hopper.jpg"), 224)[None]


@case(weights(lazy(lambda: file_of(RESNET18))), lazy(photograph), marks="download", timeout=1800)
def resnet18(w, image):
    result = pretrained.resnet18(w, image)
    return result["top_class"][0], result["logits"][0]
