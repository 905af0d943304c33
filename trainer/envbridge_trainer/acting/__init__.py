"""Answers the games, and writes down what happened. Knows nothing of losses."""
