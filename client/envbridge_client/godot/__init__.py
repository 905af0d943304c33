"""Lets games made with the Godot RL Agents plugin reach a trainer, unmodified."""

from envbridge_client.godot.adapter import EDITOR_PORT, Adapter

__all__ = ["EDITOR_PORT", "Adapter"]
