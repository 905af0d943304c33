"""Plumbing that knows nothing of training: child processes, restarts, log throttling."""
