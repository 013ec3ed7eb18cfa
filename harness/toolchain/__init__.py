"""Everything that talks to the IREE compiler and runtime."""
