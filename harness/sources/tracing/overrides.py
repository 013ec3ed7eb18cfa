"""The values that stand in for named constants. JAX's caches start afresh when this is first imported."""

import jax

OVERRIDES = jax.make_user_context(None)
