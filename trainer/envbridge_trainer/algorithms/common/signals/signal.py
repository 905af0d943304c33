"""What a reward signal is, the game's own, and what those with a network have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.algorithms.common.adam import Adam
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.networks import Actions, Body, Normalizer
from envbridge_trainer.settings import NetworkSettings, RewardSignalSettings
from envbridge_trainer.settings.reward_signals import LearnedSignalSettings

log = logging.getLogger(__name__)

Metrics = dict[str, Tensor]  # scalars, by TensorBoard tag


class RewardSignal(Protocol):
    @property
    def settings(self) -> RewardSignalSettings: ...

    @property
    def outlives_episodes(self) -> bool:
        """Whether its value is bootstrapped even where an episode terminates."""

    def rewards(self, transitions: Transitions) -> Tensor:
        """[N], before `strength`."""


class Extrinsic:
    """The game's reward."""

    outlives_episodes = False

    def __init__(self, settings: RewardSignalSettings) -> None:
        self.settings = settings

    def rewards(self, transitions: Transitions) -> Tensor:
        return transitions.reward


class LearnedSignal(ABC):
    """A signal that trains `network`, at a constant rate, on what the policy does."""

    outlives_episodes: bool

    def __init__(
        self, settings: LearnedSignalSettings, network: nn.Module, device: torch.device
    ) -> None:
        self.settings = settings
        self._network = network.to(device)
        self._optimizer = Adam(each for each in network.parameters() if each.requires_grad)

    @abstractmethod
    def rewards(self, transitions: Transitions) -> Tensor:
        """[N], before `strength`."""

    @abstractmethod
    def train(self, transitions: Transitions) -> Metrics:
        """One gradient step."""

    def state_dict(self) -> dict[str, Tensor]:
        return {
            **{f"network.{key}": value for key, value in self._network.state_dict().items()},
            **{f"optimizer.{key}": value for key, value in self._optimizer.state_dict().items()},
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """A signal is quickly learned again, so one that no longer fits does not stop a resume."""
        if _shapes(state) != _shapes(self.state_dict()):
            log.warning("The network of %s has changed, so it starts fresh.", type(self).__name__)
            return
        self._network.load_state_dict(_under("network.", state))
        self._optimizer.load_state_dict(_under("optimizer.", state))

    def _minimize(self, loss: Tensor) -> None:
        self._optimizer.minimize(loss, self.settings.learning_rate)


class Encoder(nn.Module):
    """A normalizer and a body with no memory, since signals see single transitions."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        self.normalizer = Normalizer(sensors, settings.normalize)
        self.body = Body(sensors, settings.model_copy(update={"memory": None}))
        self.output_size = self.body.output_size

    def forward(self, obs: Sequence[Tensor]) -> Tensor:
        return self.body.forward(self.normalizer.forward(obs))[0]


def flattened(actions: Actions, branches: Sequence[int]) -> Tensor:
    """[N, continuous + choices]: each branch's choice is one-hot."""
    one_hots = (F.one_hot(actions.discrete[:, i], size) for i, size in enumerate(branches))
    return torch.cat([actions.continuous, *(part.float() for part in one_hots)], 1)


def xavier_linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items()}


def _under(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
