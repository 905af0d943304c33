"""What DSAC makes of recordings: a first policy, if it proves itself, and a pull towards them."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.data import Array, Segments
from envbridge_trainer.networks import ActionDistribution, Actions, Policy

log = logging.getLogger(__name__)

FADING_STEPS = 15_000
_WEIGHT, _ROWS = 0.1, 64
_RANDOM_STEPS, _FEWEST_TRIAL_STEPS = 1000, 2000
_ENDING_IN_STEPS = 20  # an episode's end counts as the loss of this many usual rewards


class Demonstrated(NamedTuple):
    """Recorded decisions for one policy step."""

    state: Tensor  # as the encoder gives it
    forbidden: Tensor | None
    actions: Actions
    weight: Tensor

    def loss(self, distribution: ActionDistribution) -> Tensor:
        """The squared error of the mean, and each branch's cross-entropy."""
        losses = []
        if gaussian := distribution.gaussian:
            losses.append((gaussian.mode() - self.actions.continuous).square().mean())
        if branches := distribution.branches:
            chosen = branches.logits.log_softmax(2).gather(2, self.actions.discrete.unsqueeze(2))
            losses.append(-chosen.mean())
        return self.weight * torch.stack(losses).sum()


class Imitation:
    """Draws recorded decisions, with a weight that fades as the agent takes steps of its own."""

    def __init__(self, recorded: ReplayBuffer, device: torch.device) -> None:
        self._recorded, self._device = recorded, device
        self.first_step = 0  # from which it fades

    def draw(self, step: int, encode: Callable[[Batch], Tensor]) -> Demonstrated | None:
        """None once the recordings have faded out."""
        if (left := 1 - (step - self.first_step) / FADING_STEPS) <= 0:
            return None
        batch = self._recorded.sample(_ROWS, self._device)
        weight = torch.tensor(_WEIGHT * left**2, device=self._device)
        with torch.no_grad():
            return Demonstrated(encode(batch), batch.forbidden, batch.actions, weight)


class CloneTrial:
    """A fresh policy plays, and then a clone of the recordings. The one that earns more stays.

    A wrong recording thus costs a few thousand steps. Without this, its clone would keep the agent
    from the rewards that random play finds.
    """

    def __init__(self, policy: Policy, clone: Mapping[str, Tensor], episode_steps: float) -> None:
        """`episode_steps` is the length of a recorded episode."""
        self._policy, self._clone, self._episode_steps = policy, clone, episode_steps
        self._fresh = {name: weight.detach().clone() for name, weight in policy.named_parameters()}
        self._played: list[list[Array]] = [[]]  # by each of the two: rewards and terminations
        self._open_episodes: set[int] = set()
        self._agents = self._ended = 0

    def add(self, segments: Segments) -> None:
        terminated = np.zeros(len(segments))
        terminated[np.cumsum(segments.lengths) - 1] = segments.terminated
        self._played[-1].append(np.stack([segments.reward + segments.group_reward, terminated]))
        self._open_episodes.update(segments.episode.tolist())
        self._open_episodes.difference_update(segments.episode[segments.episode_over].tolist())
        self._agents = max(self._agents, len(self._open_episodes))
        self._ended += int(segments.episode_over.sum())

    def verdict(self) -> bool | None:
        """Whether the clone has stayed, once that is known. Call it between updates."""
        steps = sum(part.shape[1] for part in self._played[-1])
        if len(self._played) == 1:
            if steps >= _RANDOM_STEPS:
                self._policy.load_state_dict(self._clone)
                self._played, self._ended = [*self._played, []], 0
            return None
        if steps < _FEWEST_TRIAL_STEPS:
            return None
        played = [np.hstack(parts) for parts in self._played]
        usual = np.median(np.hstack(played)[0])
        fresh, clone = (np.mean(r - usual * (1 + _ENDING_IN_STEPS * ends)) for r, ends in played)
        if clone > fresh + 1e-3 * abs(usual):
            return True
        # Its rewards may come only at the end of an episode, and the first began at random.
        if self._ended < 2 * self._agents and steps < 2 * self._agents * self._episode_steps:
            return None
        log.warning(
            "A copy of the recordings earns no more than random play, so the agent learns without "
            "it. Check that they show good play, with the same actions and time between decisions."
        )
        self._policy.load_state_dict(self._fresh, strict=False)
        return False


def with_traces(segments: Segments, policy: Policy, device: torch.device) -> Segments:
    """Gives each recorded step the memory that the policy would have had there."""
    if policy.traces is None:
        return segments
    obs = [torch.from_numpy(column).to(device) for column in segments.obs]
    memory = torch.zeros(len(segments), policy.memory_size, device=device)
    starts = np.cumsum(segments.lengths) - segments.lengths
    for age in range(segments.lengths.max() - 1):
        rows = torch.from_numpy(starts[segments.lengths > age + 1] + age).to(device)
        seen = [column[rows] for column in obs]
        memory[rows + 1] = policy.traces.forward(seen, memory[rows], policy.normalizer)[1]
    return replace(segments, memory=memory.cpu().numpy())
