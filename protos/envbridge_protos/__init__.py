"""The language that games and trainers share."""
