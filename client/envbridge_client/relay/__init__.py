"""Carries games that can only dial localhost to a trainer anywhere, and outlasts its restarts."""

from envbridge_client.relay.relay import Relay

__all__ = ["Relay"]
