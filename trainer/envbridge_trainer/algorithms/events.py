"""What the rewards in a replay buffer show: how rare they are, and what led up to them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.data import Array

_STEPS_BETWEEN_LOOKS = 500
_RECENT_STEPS = 20_000
_SPARSE_SHARE = 0.3  # of the steps. With more events, rewards are dense.
_RARE_GAP, _LEAD_UP, _HORIZONS = 100, 50, (20, 30)  # all in steps
_LARGE_SHARE = 0.3  # of the largest difference from the usual reward
_ENDING_IN_STEPS = 20  # an episode's end counts as the loss of this many usual rewards
_FAVORED_SHARE, _MOST_FAVOR = 0.25, 50  # of a batch, and as a multiple of their share in the buffer
_GAINS_SOUGHT, _LOSSES_PER_GAIN = 30, 20
_SCARCE_GAP = 600  # steps. Gains that come more often need no search.
_LONGEST_SEARCH_AMONG_LOSSES = 50_000  # steps
_NEIGHBORS, _NEAREST, _LARGEST_NOVELTY = 128, 4, 10.0


class RewardEvents:
    """An event is a step whose reward is not the usual one, which is the median.

    It is a gain or a loss. An episode's end is one too, since the usual rewards end with it.
    """

    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay, self._next_look = replay, 0
        self.scarcity = 1.0  # falls from 1 to 0 as the first events are found
        self.are_rare = False
        self.guide = False  # whether there are gains, or losses in one step of a hundred
        self.horizon = math.inf  # in steps: as far as an agent needs to look ahead at first
        self._lead_ups = np.zeros(0, np.intp)

    def state_dict(self) -> dict[str, Tensor]:
        return {"scarcity": torch.tensor(self.scarcity)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.scarcity = float(state["scarcity"])

    def refresh(self, complete: bool = True) -> None:
        """Unless the buffer is `complete`, with all steps so far, it cannot start a new search."""
        replay, size = self._replay, len(self._replay)
        if replay.added < self._next_look:
            return
        self._next_look = replay.added + max(_STEPS_BETWEEN_LOOKS, size // 50)
        rewards, terminated = (replay.columns[name][:size] for name in ("reward", "terminated"))
        usual = np.median(rewards[:: 1 + size // 4096])
        excess = rewards - usual * (1 + _ENDING_IN_STEPS * terminated)
        excess[np.abs(excess) <= 1e-3 * abs(usual)] = 0  # rounding

        # Where staying alive is paid, a loss is all there is to find.
        gains, losses = int((excess > 0).sum()), int((excess < 0).sum())
        found = gains + losses / (1 if usual > 0 else _LOSSES_PER_GAIN)
        self.guide = gains > 0 or losses > size / 100
        if complete or self.scarcity:
            self.scarcity = max(0.0, 1 - found / min(_GAINS_SOUGHT, size / _SCARCE_GAP))
        if losses >= _GAINS_SOUGHT:  # avoiding them may be the whole game
            self.scarcity *= max(0.0, 1 - size / _LONGEST_SEARCH_AMONG_LOSSES)

        sizes = np.abs(excess)
        large = np.flatnonzero(sizes > _LARGE_SHARE * sizes.max())
        recent, ages = min(size, _RECENT_STEPS), (replay.added - 1 - large) % replay.capacity
        gap = recent / max(1, int((ages < recent).sum()))
        sparse = gains + losses < _SPARSE_SHARE * size
        self.are_rare = sparse and gap > _RARE_GAP
        self._lead_ups = replay.leading_to(large, _LEAD_UP) if self.are_rare else large[:0]
        # If the steps' own rewards are what counts, as in a race against time, none is too far.
        events_count = np.abs(rewards - usual).max() > _ENDING_IN_STEPS * abs(usual)
        is_short = sparse and (events_count or not gains + losses)
        self.horizon = float(np.clip(gap, *_HORIZONS)) if is_short else math.inf

    def draw(self, count: int) -> Array:
        """Rows at random. If large events are rare, the steps before them are drawn more often."""
        size, favored = len(self._replay), self._lead_ups
        rows = torch.randint(size, (count,)).numpy()
        if len(favored):
            share = min(_FAVORED_SHARE, _MOST_FAVOR * len(favored) / size)
            others = favored[torch.randint(len(favored), (count,)).numpy()]
            rows = np.where(torch.rand(count).numpy() < share, others, rows)
        return rows


def novelty(sensors: Sequence[Tensor]) -> Tensor:
    """Each state's distance to its nearest neighbors among the first ones (Liu and Abbeel, 2021).

    The sensors are normalized, and images count by their keypoints. The result is relative to the
    mean distance, less 1, so that ending an episode neither gains nor loses any.
    """
    here = torch.cat([sensor.flatten(1) for sensor in sensors if sensor.ndim < 4], 1)
    there = here[:_NEIGHBORS]
    distance = torch.cdist(here, there).topk(min(_NEAREST, len(there)), largest=False)[0].mean(1)
    return (distance / (distance.mean() + 1e-2)).clamp(max=_LARGEST_NOVELTY) - 1
