"""Frozen data that the stages pass to one another."""
