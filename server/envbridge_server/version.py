"""The installed version, which games are told in the handshake."""

from importlib.metadata import version

VERSION = version("envbridge")
