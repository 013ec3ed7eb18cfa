"""IREE: its compiler in a child process, and its runtime in a worker."""
