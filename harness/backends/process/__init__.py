"""Child processes and workers that cannot outlive us or hang us."""
