from envbridge_protos.side_channels import EngineConfig, EngineConfigurationChannel

__all__ = ["EngineConfig", "EngineConfigurationChannel"]
