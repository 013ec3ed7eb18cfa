"""Measures what compiling and running cost."""
