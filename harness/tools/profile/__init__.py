"""Finds where the time of a call goes, by dispatch and by line of Python."""
