"""StableHLO's reference interpreter: slow, and the specification's own word on what a module means."""
