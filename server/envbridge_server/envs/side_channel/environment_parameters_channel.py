from envbridge_protos.side_channels import EnvironmentParametersChannel

__all__ = ["EnvironmentParametersChannel"]
