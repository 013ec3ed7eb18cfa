"""Finds the build or the flag at which a trial changed."""
