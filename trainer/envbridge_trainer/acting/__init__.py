"""Turns the games' steps into actions and segments. Plain synchronous code, with no locks."""
