"""Everything that talks to JAX, XLA and the MLIR bindings."""
