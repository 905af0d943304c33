"""Where a run's actors work: in its own process, in child processes, or on a Ray cluster."""
