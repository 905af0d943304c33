"""A mock game that behaves on the wire as Unity does, and small scenes for it to play."""

from envbridge_client.mock.game import MockGame, Report, play
from envbridge_client.mock.launcher import write_launcher
from envbridge_client.mock.rehearsal import Policy, View, rehearse
from envbridge_client.mock.scene import Scene
from envbridge_client.mock.scenes import SCENES, make_scene

__all__ = [
    "SCENES",
    "MockGame",
    "Policy",
    "Report",
    "Scene",
    "View",
    "make_scene",
    "play",
    "rehearse",
    "write_launcher",
]
