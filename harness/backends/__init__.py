"""Compiles, loads and calls a module on a target. A device's row names the folder of its backend."""
