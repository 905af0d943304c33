from envbridge_protos.side_channels import IncomingMessage

__all__ = ["IncomingMessage"]
