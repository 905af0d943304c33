from envbridge_protos.errors import EnvbridgeError


class ExportError(EnvbridgeError):
    """A policy could not be written as a model that acts the same."""


class ModelError(EnvbridgeError):
    """A model file cannot be played, or not with this game."""
