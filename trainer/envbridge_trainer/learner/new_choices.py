"""Makes a trained policy try the choices that its game has gained, as often as its score allows."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from envbridge_trainer.data import Segments, join_observations
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.action_model import LOGIT_LIMIT

_LARGEST_SHARE = 0.2  # of the decisions
_SCORE_SPENT = 0.12  # the share of the score that trying may cost
_LONGEST_EPISODE = 500  # steps. In a longer one, the tries may cost more.
_EFFECT_STEPS = 8  # after a decision, in which its harm must show
_ROWS, _STEPS_BETWEEN = 1024, 256
_TRIES, _MOST_STEPS = 1000, 100_000  # after either, the algorithm is left to itself
_FIRST_TRIES = 30
_RIDGE = 1e-3


class NewChoices:
    """Keeps the new choices' probability above a floor, by raising their logits.

    A policy that is sure of itself would hardly ever draw them, so no algorithm could learn their
    worth. The floor starts so low that even a fatal choice costs little, and rises with each try
    that does no harm.
    """

    def __init__(self, policy: Policy, branches: Sequence[tuple[list[int], list[int]]]) -> None:
        """Each of `branches` has its familiar choices and its new ones, as logits' numbers."""
        self._policy, self._branches = policy, branches
        self._new = [choice for _, new in branches for choice in new]
        self._firsts = np.cumsum((0, *policy.spec.action_spec.discrete_branches))[:-1]
        self._recent: deque[Segments] = deque()
        self._steps = self._raised_at = self._episodes = 0
        self._reward_sum = self._reward_sizes = 0.0
        # For other decisions and then for tries: their count, the rewards that soon followed, and
        # how often a loss soon ended the episode.
        self._outcomes = np.zeros((2, 3))

    @property
    def is_over(self) -> bool:
        return bool(self._outcomes[1, 0] >= _TRIES or self._steps >= _MOST_STEPS)

    @property
    def share(self) -> float:
        """Of the decisions, that should try a new choice."""
        others, (tries, rewards, losses) = self._outcomes
        usual = tries * others / max(1.0, others[0])
        length = min(_LONGEST_EPISODE, self._steps / (1 + self._episodes))
        score = length * self._reward_sizes / self._steps or 1.0
        episodes_lost = max(0.0, (usual[1] - rewards) / score, losses - usual[2])
        episodes_lost += 1 / np.sqrt(tries + 1)  # the first try is taken to be fatal
        return float(min(_LARGEST_SHARE, _SCORE_SPENT / length * (tries + 1) / episodes_lost))

    def add(self, segments: Segments) -> None:
        self._recent.append(segments)
        while sum(map(len, self._recent)) - len(self._recent[0]) >= _ROWS:
            self._recent.popleft()
        rewards, stops = segments.reward + segments.group_reward, np.cumsum(segments.lengths)
        self._steps += len(segments)
        self._episodes += int(segments.episode_over.sum())
        self._reward_sum += float(rewards.sum())
        self._reward_sizes += float(np.abs(rewards).sum())

        lost = segments.terminated & (rewards[stops - 1] <= self._reward_sum / self._steps + 1e-6)
        rows, stop = np.arange(len(segments)), stops.repeat(segments.lengths)
        until, sums = np.minimum(rows + _EFFECT_STEPS, stop), np.append(0, np.cumsum(rewards))
        soon_lost = lost.repeat(segments.lengths) & (until == stop)
        outcomes = np.column_stack([np.ones(len(rows)), sums[until] - sums[rows], soon_lost])
        tried = np.isin(segments.discrete + self._firsts, self._new).any(1)
        self._outcomes += outcomes[~tried].sum(0), outcomes[tried].sum(0)

    @torch.no_grad()
    def raise_logits(self) -> bool:
        """Does so if it is due, and says whether the policy has changed."""
        if self._steps < max(_ROWS // 2, self._raised_at + _STEPS_BETWEEN):
            return False
        self._raised_at = self._steps
        head = self._policy.action_model.branches
        assert head is not None
        encoding, logits = self._recent_outputs()
        floor, changed = self.share / len(self._new), False
        # Until the algorithm has seen what they do, only its bonus for entropy moves them.
        ceiling = 2 * floor if self._outcomes[1, 0] < _FIRST_TRIES else 1.0
        for familiar, new in self._branches:
            odds = logits[:, new] - logits[:, familiar].logsumexp(1, keepdim=True)
            for choice, column in zip(new, odds.T, strict=True):
                free = column.abs() < 3 * LOGIT_LIMIT  # a mask forbids neither side
                if free.any() and not floor <= column[free].sigmoid().mean() <= ceiling:
                    _raise(head.linear, choice, encoding[free], column[free], floor)
                    changed = True
        return changed

    def _recent_outputs(self) -> tuple[Tensor, Tensor]:
        """What the policy's heads read at the recent steps, and its logits, on the CPU."""
        device = next(self._policy.parameters()).device
        columns = zip(*((*s.obs, s.forbidden, s.memory) for s in self._recent), strict=True)
        *obs, forbidden, memory = (
            torch.from_numpy(join_observations(column)[-_ROWS:]).to(device) for column in columns
        )
        distribution, _ = self._policy.forward(obs, forbidden, memory if memory.numel() else None)
        assert distribution.branches is not None
        return (
            distribution.encoding.cpu().double(),
            distribution.branches.flat_logits.cpu().double(),
        )


def _raise(layer: nn.Linear, choice: int, encoding: Tensor, odds: Tensor, floor: float) -> None:
    """Gives a choice the mean probability `floor`, spread over the states as evenly as it can be.

    `odds` are its log-odds at each row of `encoding`. What they lack is fitted by ridge regression.
    """
    lacking = (np.log(floor) - odds).clamp(min=0)
    x = encoding - encoding.mean(0)
    ridge = (_RIDGE * x.square().sum(0).mean() + 1e-9) * torch.eye(x.shape[1])
    weight = torch.linalg.solve(x.T @ x + ridge, x.T @ lacking)
    odds = odds + encoding @ weight
    low, high = np.log(floor) - odds.max().item(), 1 - odds.min().item()
    for _ in range(30):
        bias = (low + high) / 2
        low, high = (bias, high) if (odds + bias).sigmoid().mean() < floor else (low, bias)
    layer.weight[choice] += weight.to(layer.weight)
    layer.bias[choice] += low
