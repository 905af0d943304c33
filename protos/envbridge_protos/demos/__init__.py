"""Recordings of one behavior's play: Unity's .demo files, and Godot RL Agents' JSON."""

from envbridge_protos.demos.layout import DemoError
from envbridge_protos.demos.reader import find_demos, read_demo, salvage_demo
from envbridge_protos.demos.recording import DemoRecording
from envbridge_protos.demos.writer import DemoWriter

__all__ = ["DemoError", "DemoRecording", "DemoWriter", "find_demos", "read_demo", "salvage_demo"]
