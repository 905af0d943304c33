from envbridge_protos.side_channels import SideChannelManager

__all__ = ["SideChannelManager"]
