"""A minibatch's forward and backward pass, recorded from torch and replayed as one call."""

from envbridge_trainer.graphs.tape.replay import Tape, is_small, taped

__all__ = ["Tape", "is_small", "taped"]
