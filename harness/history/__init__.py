"""Runs and failures as files on disk."""
