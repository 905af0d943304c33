from envbridge_protos.side_channels import FloatPropertiesChannel

__all__ = ["FloatPropertiesChannel"]
