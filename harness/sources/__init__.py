"""Turns cases, Programs, suites and files into trials."""
