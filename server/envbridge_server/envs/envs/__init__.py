"""Gymnasium and PettingZoo views of a connected game. They need the `gym` extra."""
