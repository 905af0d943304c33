"""POCA's critic, which attends over however many members a group has."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.networks.attention import Attention, embedding_linear
from envbridge_trainer.networks.critic import ValueHeads
from envbridge_trainer.networks.distributions import Actions
from envbridge_trainer.networks.layers import Memory, SwishLayers
from envbridge_trainer.networks.sensors import SensorEncoder
from envbridge_trainer.settings import NetworkSettings

_NARROWEST = 4  # one unit for each head of attention


class GroupmateBatch(NamedTuple):
    """What K groupmates saw, normalized, and what they did."""

    obs: Sequence[Tensor]
    actions: Actions


class GroupCritic(nn.Module):
    """One network gives both the group's value and each member's counterfactual baseline."""

    largest_group: Tensor

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, signals: Sequence[str]
    ) -> None:
        super().__init__()
        width = max(_NARROWEST, settings.hidden_units)
        self._branches = spec.action_spec.discrete_branches
        action_size = spec.action_spec.continuous_size + sum(self._branches)
        self.sensors = SensorEncoder(spec.observation_specs, settings)
        self._has_heavy_sensors = not all(each.is_light for each in self.sensors.images.values())
        self.seeing = embedding_linear(self.sensors.output_size, width)
        self.doing = embedding_linear(self.sensors.output_size + action_size, width)
        self.attention = Attention(width)
        depth = max(1, settings.num_layers)
        self.layers = SwishLayers(width, width, depth, gain=math.sqrt(0.125 / width))
        size = settings.memory.memory_size if settings.memory else 0
        self.memory = Memory(width, size) if size else None
        self.memory_size = 2 * size  # the value's, then the baseline's
        self.heads = ValueHeads((size // 2 or width) + 1, signals)
        self.register_buffer("largest_group", torch.ones(()))

    def forward(
        self,
        obs: Sequence[Tensor],
        entries: GroupmateBatch,
        groupmates: Tensor,
        memory: Tensor | None = None,
        sequence_length: int = 1,
    ) -> tuple[Tensor, Tensor | None]:
        """Values, then baselines, as [N, 2 * signals], and the memory after each sequence.

        `groupmates` [N, G] holds numbers in `entries`, filled up with -1.
        """
        own = F.silu(self.seeing(self.sensors.forward(obs)[0]))
        # Both estimates go through as one batch: N rows for the value, N for the baseline.
        members = own.repeat(2, 1).unsqueeze(1)
        absent = own.new_zeros(len(members), 1)
        if groupmates.shape[1] and len(entries.actions.discrete):
            members = torch.cat([members, self._embed(entries, groupmates)], 1)
            absent = torch.cat([absent, (groupmates < 0).float().repeat(2, 1)], 1)
        x = self.layers.forward(self.attention.forward(members, absent))
        if self.memory is not None:
            memory = None if memory is None else torch.cat(memory.chunk(2, 1))
            x, memory = self.memory.advance(x, memory, sequence_length)
            memory = torch.cat(memory.chunk(2), 1)
        count = (1 - absent).sum(1, keepdim=True)
        estimates = self.heads.forward(torch.cat([x, 2 * count / self.largest_group - 1], 1))
        return torch.cat([estimates[: len(own)], estimates[len(own) :]], 1), memory

    def _embed(self, entries: GroupmateBatch, groupmates: Tensor) -> Tensor:
        """[2N, G, width]: without their actions, then with."""
        needed, places = groupmates.clamp(min=0).flatten(), None
        if self._has_heavy_sensors:  # each entry is then encoded once, which no tape can replay
            needed, places = torch.unique(needed, return_inverse=True)
        seen, _ = self.sensors.forward([column.index_select(0, needed) for column in entries.obs])
        actions = Actions(*(part.index_select(0, needed) for part in entries.actions))
        doing = torch.cat([seen, actions.flattened(self._branches)], 1)
        both = F.silu(torch.stack([self.seeing(seen), self.doing(doing)]))
        both = both if places is None else both.index_select(1, places)
        return both.reshape(-1, groupmates.shape[1], both.shape[2])
