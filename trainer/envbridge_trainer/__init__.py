"""Policies, learning, runs and the `envbridge` command."""
