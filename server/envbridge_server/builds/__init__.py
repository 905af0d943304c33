"""Launching game builds, restarting them, and leaving no process behind."""

from envbridge_server.builds.executable import find_executable
from envbridge_server.builds.options import BuildOptions, unity_arguments
from envbridge_server.builds.supervisor import Builds, BuildsEndedError

__all__ = ["BuildOptions", "Builds", "BuildsEndedError", "find_executable", "unity_arguments"]
