"""Compiles, loads and calls a module on a target."""
