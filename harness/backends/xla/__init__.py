"""XLA, which JAX itself runs on: what a sound and fast backend does with the same module."""
