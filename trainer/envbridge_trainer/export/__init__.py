"""Policies as files that games load: ONNX models, and in `source` C, C#, GDScript and JS."""

from envbridge_protos.errors import EnvbridgeError


class ExportError(EnvbridgeError):
    """A policy could not be written as a model that acts the same."""
