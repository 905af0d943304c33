"""Segments in, weights and metrics out. Knows nothing of games."""
