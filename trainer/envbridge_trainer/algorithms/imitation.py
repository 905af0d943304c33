"""What DSAC makes of recordings: a first policy, if it proves itself, and a pull towards them."""

import copy
import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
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

# For `CloneGuard`. Its anchor's weight falls from the first to the last in `_LOOSENING_STEPS`.
_FIRST_ANCHOR_WEIGHT, _LAST_ANCHOR_WEIGHT, _LOOSENING_STEPS = 1.0, 0.003, 12_000
_STEPS_AS_CLONE, _GUARDED_STEPS = 4000, 15_000  # up to the first, it still plays as the clone did
_SETBACK_STEPS, _MOST_GUARDED_STEPS = 3000, 100_000
_FEWEST_EPISODES, _RECENT_EPISODES = 8, 48
_LARGEST_DROP, _STANDARD_ERRORS = 0.08, 1.5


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


class CloneGuard:
    """Holds a policy near the clone that it began as, and lets go while its score keeps up.

    New critics know only the clone's actions, so a policy that followed them at once would lose its
    skill. The anchor stays at the clone, so a higher weight also undoes a change for the worse.
    """

    def __init__(self, running: Iterable[int] = ()) -> None:
        """The `running` episodes began before, and are not judged."""
        self._steps = self._progress = 0  # the second goes back after a drop
        # For each episode: its return so far, and the progress at its start, or -1 to leave it out.
        self._running = dict.fromkeys(running, (0.0, -1))
        self._as_clone: list[float] = []
        self._recent = deque[float](maxlen=_RECENT_EPISODES)

    @property
    def anchor_weight(self) -> float:
        """0 once the policy is on its own."""
        if self._progress >= _GUARDED_STEPS or self._steps >= _MOST_GUARDED_STEPS:
            return 0.0
        share = min(1.0, self._progress / _LOOSENING_STEPS)
        return float(_FIRST_ANCHOR_WEIGHT ** (1 - share) * _LAST_ANCHOR_WEIGHT**share)

    def add(self, segments: Segments) -> None:
        if not self.anchor_weight:
            return
        starts = np.cumsum(segments.lengths) - segments.lengths
        earned = np.add.reduceat(segments.reward + segments.group_reward, starts).tolist()
        for episode, reward, over in zip(
            segments.episode.tolist(), earned, segments.episode_over, strict=True
        ):
            total, began = self._running.pop(episode, (0.0, self._progress))
            if not over:
                self._running[episode] = total + reward, began
            elif began >= 0:
                (self._as_clone if began < _STEPS_AS_CLONE else self._recent).append(total + reward)
        self._steps += len(segments)
        self._progress += len(segments)
        if self._has_dropped():
            self._progress = max(0, self._progress - _SETBACK_STEPS)
            self._recent.clear()

    def _has_dropped(self) -> bool:
        """A false alarm only costs time, so little evidence is asked for."""
        before, now = np.array(self._as_clone), np.array(self._recent)
        if min(len(before), len(now)) < _FEWEST_EPISODES:
            return False
        error = math.sqrt(before.var() / len(before) + now.var() / len(now))
        allowed = max(_STANDARD_ERRORS * error, _LARGEST_DROP * abs(before.mean()))
        return bool(before.mean() - now.mean() > allowed)


class CloneTrial:
    """A fresh policy plays, and then a clone of the recordings. The one that earns more stays.

    A wrong recording thus costs a few thousand steps. Without this, its clone would keep the agent
    from the rewards that random play finds.
    """

    def __init__(self, policy: Policy, clone: Mapping[str, Tensor], episode_steps: float) -> None:
        """`episode_steps` is the length of a recorded episode."""
        self._policy, self._clone, self._episode_steps = policy, clone, episode_steps
        self._fresh: dict[str, Tensor] = {}
        self._played: list[list[Array]] = [[]]  # by each of the two: rewards and terminations
        self.open_episodes: set[int] = set()
        self._agents = self._ended = 0
        self.has_earned = False  # and not only avoided losses, as standing still may do too

    def add(self, segments: Segments) -> None:
        terminated = np.zeros(len(segments))
        terminated[np.cumsum(segments.lengths) - 1] = segments.terminated
        self._played[-1].append(np.stack([segments.reward + segments.group_reward, terminated]))
        self.open_episodes.update(segments.episode.tolist())
        self.open_episodes.difference_update(segments.episode[segments.episode_over].tolist())
        self._agents = max(self._agents, len(self.open_episodes))
        self._ended += int(segments.episode_over.sum())

    def verdict(self) -> bool | None:
        """Whether the clone has stayed, once that is known. Call it between updates."""
        steps = sum(part.shape[1] for part in self._played[-1])
        if len(self._played) == 1:
            if steps >= _RANDOM_STEPS:
                self._fresh = copy.deepcopy(self._policy.state_dict())
                self._policy.load_state_dict(self._clone)
                self._played, self._ended = [*self._played, []], 0
            return None
        if steps < _FEWEST_TRIAL_STEPS:
            return None
        played = [np.hstack(parts) for parts in self._played]
        usual = np.median(np.hstack(played)[0])
        fresh, clone = (np.mean(r - usual * (1 + _ENDING_IN_STEPS * ends)) for r, ends in played)
        if clone > fresh + 1e-3 * abs(usual):
            self.has_earned = bool(usual > 0 or (played[1][0] > usual + 1e-3 * abs(usual)).any())
            return True
        # Its rewards may come only at the end of an episode, and the first began at random.
        if self._ended < 2 * self._agents and steps < 2 * self._agents * self._episode_steps:
            return None
        log.warning(
            "A copy of the recordings earns no more than random play, so the agent learns without "
            "it. Check that they show good play, with the same actions and time between decisions."
        )
        self._policy.load_state_dict(self._fresh)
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
