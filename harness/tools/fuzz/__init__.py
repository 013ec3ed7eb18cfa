"""Looks for new bugs with random programs."""
