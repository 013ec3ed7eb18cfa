"""StableHLO in, StableHLO out."""
