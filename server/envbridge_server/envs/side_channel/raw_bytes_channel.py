from envbridge_protos.side_channels import RawBytesChannel

__all__ = ["RawBytesChannel"]
