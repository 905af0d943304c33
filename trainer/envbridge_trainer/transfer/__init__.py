"""Carrying earlier weights into a new run."""

from envbridge_trainer.transfer.growth import TransferError, grow
from envbridge_trainer.transfer.mlagents import read_mlagents_checkpoint, read_mlagents_step

__all__ = ["TransferError", "grow", "read_mlagents_checkpoint", "read_mlagents_step"]
