"""Runs IREE's own IR from the middle of a compile, with NumPy, to see whether it still means what the program did."""
