"""One training run: its settings, games, statistics, curriculum and checkpoints."""
