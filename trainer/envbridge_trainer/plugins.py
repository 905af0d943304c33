"""What a package needs to add a `trainer_type`: all that the built-in algorithms are made of."""

from envbridge_trainer.algorithms.common import *  # noqa: F403
from envbridge_trainer.algorithms.common import __all__ as __all__
