"""Measures what compiling and running cost, and what to do about it."""
