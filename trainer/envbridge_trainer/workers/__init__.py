"""Rollout workers, each with its ports and games: in this process, in children, or on Ray."""
