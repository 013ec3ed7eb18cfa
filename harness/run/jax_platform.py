"""Keeps our own use of JAX off the GPU. It only traces here, and its CUDA plugin would reserve most of the card.

Both act only if JAX has not opened its devices yet. The library never calls them: that process is the user's.
"""

import os
import sys


def keep_jax_on_the_cpu() -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"
    if jax := sys.modules.get("jax"):  # it has read the environment already
        jax.config.update("jax_platforms", "cpu")


def keep_jax_from_reserving() -> None:
    """For a process that other code shares, which may need the GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
