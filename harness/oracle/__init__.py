"""Decides what is right: references, tolerances, IR patterns, known issues and statistics."""
