"""The engine: the only place that puts the stages in order."""
