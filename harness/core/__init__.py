"""Plain data that the layers pass to one another: specs, trials, targets and outcomes."""
