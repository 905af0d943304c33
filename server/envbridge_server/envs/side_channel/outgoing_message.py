from envbridge_protos.side_channels import OutgoingMessage

__all__ = ["OutgoingMessage"]
