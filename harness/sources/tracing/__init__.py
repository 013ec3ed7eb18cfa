"""From a user's JAX function to StableHLO."""
