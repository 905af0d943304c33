"""Stands in for the trainer, plays one game with random actions, and reports on it."""

from envbridge_server.doctor.examination import Examination
from envbridge_server.doctor.report import describe, make_report
from envbridge_server.doctor.tap import TappedBridge

__all__ = ["Examination", "TappedBridge", "describe", "make_report"]
