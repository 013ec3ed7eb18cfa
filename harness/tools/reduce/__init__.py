"""Shrinks a failure to a minimal module."""
