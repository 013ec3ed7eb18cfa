"""Decisions with no I/O: numerics, IR patterns, known issues, statistics."""
