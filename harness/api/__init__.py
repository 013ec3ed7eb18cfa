"""The library: export, compile and call with no pytest."""
