"""`envbridge_protos.side_channels`, under the paths that ML-Agents scripts import."""

from envbridge_protos.side_channels import IncomingMessage, OutgoingMessage, SideChannel

__all__ = ["IncomingMessage", "OutgoingMessage", "SideChannel"]
