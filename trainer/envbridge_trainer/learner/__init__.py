"""Runs the algorithms, in a process of its own or in the run's. It writes no checkpoints."""
