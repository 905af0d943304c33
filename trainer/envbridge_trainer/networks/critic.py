"""Networks that estimate returns, one for each reward signal."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envbridge_protos.specs import ObservationSpec
from envbridge_trainer.networks.body import Body
from envbridge_trainer.settings import NetworkSettings


class ValueHeads(nn.Linear):
    """[N, input_size] to [N, len(signals)]. On a policy's body, this is the shared critic."""

    def __init__(self, input_size: int, signals: Sequence[str]) -> None:
        super().__init__(input_size, len(signals))
        self.signals = tuple(signals)
        for head in torch.split(self.weight.detach(), 1):
            nn.init.xavier_uniform_(head)
        nn.init.zeros_(self.bias)


class Critic(nn.Module):
    """Value heads on a body of their own. It reads what the policy's normalizer gives."""

    def __init__(
        self,
        observation_specs: Sequence[ObservationSpec],
        network_settings: NetworkSettings,
        signals: Sequence[str],
    ) -> None:
        super().__init__()
        self.body = Body(observation_specs, network_settings)
        self.heads = ValueHeads(self.body.output_size, signals)

    def forward(
        self, obs: Sequence[Tensor], memory: Tensor | None = None, sequence_length: int = 1
    ) -> tuple[Tensor, Tensor | None]:
        encoding, memory = self.body.forward(obs, memory, sequence_length)
        return self.heads.forward(encoding), memory
