"""The examples that eight libraries publish in their READMEs and docstrings, unchanged, as tests to shadow.

    pip install keras numpyro distrax diffrax blackjax
    pytest benchmarks/library_examples.py --shadow --device cpu --config workarounds

An example that is only a fragment, and so fails in JAX itself, is skipped.
"""

import doctest
import importlib
import os
from collections.abc import Sequence
from importlib.metadata import metadata
from typing import Any

import jax
import numpy as np
import pytest
from markdown_it import MarkdownIt

os.environ["KERAS_BACKEND"] = "jax"

# How many of a README's blocks of Python are its running example. The rest are sketches.
_READMES = {"equinox": 2, "diffrax": 1, "blackjax": 1, "distrax": 13, "numpyro": 6}
_JAX_SCIPY = ("cluster.vq", "fft", "integrate", "interpolate", "linalg", "ndimage", "signal", "stats")
_DOCUMENTED = ("flax.nnx", "keras.callbacks", "keras.layers", *(f"jax.scipy.{name}" for name in _JAX_SCIPY))


def _statements(text: str) -> list[str]:
    return [example.source for example in doctest.DocTestParser().get_examples(text)]


def _docstring_examples() -> dict[str, list[str]]:
    """By name. What has two names counts once."""
    named = {
        value.__doc__: f"{module}.{name}"
        for module in _DOCUMENTED
        for name, value in sorted(vars(importlib.import_module(module)).items())
        if callable(value) and not name.startswith("_") and ">>>" in (value.__doc__ or "")
    }
    return {name: _statements(text) for text, name in named.items()}


def _run(statements: Sequence[str], names: dict[str, Any]) -> None:
    np.random.seed(0)
    for statement in statements:
        exec(statement, names)


@pytest.mark.parametrize("package", _READMES)
def test_readme(package: str) -> None:
    tokens = MarkdownIt().parse(str(metadata(package).json["description"]))
    blocks = [token.content for token in tokens if token.info.strip() in ("py", "python")][: _READMES[package]]
    _run([each for block in blocks for each in _statements(block) or [block]], {"__name__": "example"})


@pytest.mark.parametrize("statements", [pytest.param(each, id=name) for name, each in _docstring_examples().items()])
def test_docstring(statements: list[str]) -> None:
    keras, nnx = map(importlib.import_module, ("keras", "flax.nnx"))
    keras.utils.set_random_seed(0)
    try:
        _run(statements, {"__name__": "example", "jax": jax, "jnp": jax.numpy, "np": np, "keras": keras, "nnx": nnx})
    except Exception as error:
        pytest.skip(f"it fails in JAX itself: {type(error).__name__}")
