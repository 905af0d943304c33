"""Helpers that know nothing of training: child processes, queues and logging."""
