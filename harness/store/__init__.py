"""Runs, failure folders and bundles as files on disk."""
