"""Compiles on one machine, and judges on another that has only the runtime."""
