"""Searches for the fastest config under which some cases still pass."""
