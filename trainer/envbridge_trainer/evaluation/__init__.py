"""Using a trained run: choosing its checkpoints, and scoring them against a game."""
