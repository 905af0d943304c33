"""Reward signals. Each has a value head, a discount and a strength of its own."""
