"""What any algorithm can be given on top of the game's reward: more signals, and cloning."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.interface.segments import Segments
from envbridge_trainer.learning.algorithm import Stateful
from envbridge_trainer.learning.rewards import reward_signals
from envbridge_trainer.learning.transitions import Transitions
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import BehaviorSettings


class Supplements:
    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, policy: Policy, device: torch.device
    ) -> None:
        """`policy` must be on `device` already."""
        self.signals = reward_signals(settings)  # in the order of the value heads

    @property
    def networks(self) -> dict[str, nn.Module]:
        return {}

    @property
    def progress(self) -> dict[str, Stateful]:
        return {}

    @property
    def learns(self) -> bool:
        """Whether `train_signals` has anything to do."""
        return False

    def rewards(self, transitions: Transitions) -> Tensor:
        """[N, signals], times each signal's strength."""
        strengths = [signal.settings.strength for signal in self.signals.values()]
        return transitions.reward[:, None] * transitions.reward.new_tensor(strengths)

    def note_rewards(self, segments: Segments, rewards: Tensor) -> None:
        """Adds `rewards` to each episode's totals. Give every segment once, in order."""

    def train_signals(self, transitions: Transitions) -> None:
        """One gradient step for each signal that learns."""

    def clone(self, step: int) -> Iterator[None]:
        """One round of behavioral cloning, if it is on. Yields after each minibatch."""
        yield from ()

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, by TensorBoard tag."""
        return {}
