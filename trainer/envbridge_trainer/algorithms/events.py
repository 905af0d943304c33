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
_GAINS_SOUGHT = 30
_SCARCE_GAP = 600  # steps. Gains that come more often need no search.
_LONGEST_SEARCH_AMONG_LOSSES = 50_000  # steps
# A horizon far beyond an episode's end makes waiting almost free, and so as likely as going on.
_EPISODES_IN_HORIZON = 2
_DENSE_HORIZON, _TURN_BASED_HORIZON, _MOST_TURNS = 100, 10, 35
_TRYING_STEPS, _FEWEST_LOSSES, _GIVING_UP_SHARE = 1000, 10, 0.25
_LENIENT_STEPS, _FORGIVEN_SHARE = 20_000, 0.97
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
        self.horizon = float(_DENSE_HORIZON)  # in steps: as far as an agent needs to look at first
        self.longest_horizon = math.inf
        self.competes = False
        self.episode_steps = math.inf  # of late, on average
        self.is_turn_based = False  # it competes in short games, and only events are rewarded
        self._favored = np.zeros(0, np.intp)
        self._usual, self._leniency = 0.0, 0.0
        self._gave_up_at: int | None = None

    def state_dict(self) -> dict[str, Tensor]:
        return {"scarcity": torch.tensor(self.scarcity)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.scarcity = float(state["scarcity"])

    def look_again(self) -> None:
        """At the next `refresh`, however soon that is."""
        self._next_look = 0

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
        found = gains + losses * (usual > 0)
        self.guide = gains > 0 or losses > size / 100
        if complete or self.scarcity:
            self.scarcity = max(0.0, 1 - found / min(_GAINS_SOUGHT, size / _SCARCE_GAP))
        if losses >= _GAINS_SOUGHT:  # avoiding them may be the whole game
            self.scarcity *= max(0.0, 1 - size / _LONGEST_SEARCH_AMONG_LOSSES)
        self._usual = float(usual)
        self._leniency = self._leniency_after(excess) if complete and usual <= 0 else 0.0
        self.scarcity = max(self.scarcity, self._leniency * (1 - gains / _GAINS_SOUGHT))

        sizes = np.abs(excess)
        large = np.flatnonzero(sizes > _LARGE_SHARE * sizes.max())
        recent, ages = min(size, _RECENT_STEPS), (replay.added - 1 - large) % replay.capacity
        gap = recent / max(1, int((ages < recent).sum()))
        sparse = gains + losses < _SPARSE_SHARE * size
        self.are_rare = sparse and gap > _RARE_GAP
        self._favored = replay.leading_to(large, _LEAD_UP) if self.are_rare else large[:0]
        ends = replay.columns["episode_over"][:size] & replay.columns["ends"][:size]
        self.episode_steps = self._steps_between(ends, _RECENT_STEPS)
        # Values reach past a time limit, so only true endings count. Many agents may all end at
        # once, so this needs more than the recent steps.
        episode = self._steps_between(terminated, max(_RECENT_STEPS, size // 2))
        self.longest_horizon = max(_HORIZONS[0], _EPISODES_IN_HORIZON * episode)
        # If the steps' own rewards are what counts, as in a race against time, none is too far.
        events_count = np.abs(rewards - usual).max() > _ENDING_IN_STEPS * abs(usual)
        is_short = sparse and (events_count or not gains + losses)
        self.horizon = float(np.clip(gap, *_HORIZONS)) if is_short else _DENSE_HORIZON
        if not sparse and usual > 0 and terminated.any():
            # With a shorter one, it pays to earn a little more now and to fail just beyond it.
            self.horizon = max(self.horizon, self._steps_between(terminated, _RECENT_STEPS) / 2)

        self.is_turn_based = self.competes and sparse and self.episode_steps < _MOST_TURNS
        if self.is_turn_based:
            self.horizon, self._favored = _TURN_BASED_HORIZON, large[np.argsort(ages)]

    def rewards(self) -> Array:
        """The buffer's, with losses partly forgiven while the agent needs to try again."""
        rewards = self._replay.columns["reward"][: len(self._replay)]
        if not self._leniency:
            return rewards
        forgiven = np.float32(_FORGIVEN_SHARE * self._leniency)
        return np.asarray(rewards - forgiven * np.minimum(rewards - np.float32(self._usual), 0))

    def draw(self, count: int) -> Array:
        """Rows at random. If large events are rare, the steps before them are drawn more often.

        In self-play, so are new steps, since older ones were played against weaker opponents.
        """
        replay, size, favored = self._replay, len(self._replay), self._favored
        rows = (replay.added - 1 - self._places(size, count)) % replay.capacity
        if len(favored):
            share = min(_FAVORED_SHARE, _MOST_FAVOR * len(favored) / size)
            others = favored[self._places(len(favored), count, self.is_turn_based)]
            rows = np.where(torch.rand(count).numpy() < share, others, rows)
        return np.asarray(rows)

    def _steps_between(self, flags: Array, newest: int) -> float:
        """On average, among so many of the newest steps."""
        rows = self._replay.newest(newest)
        return len(rows) / max(1, int(flags[rows].sum()))

    def _places(self, below: int, count: int, by_age: bool = True) -> Array:
        if self.competes and by_age:
            # The shorter the games, the fewer steps hold enough of them.
            shares = torch.rand(count, dtype=torch.float64) ** (2 + 2 / self.episode_steps)
            return (below * shares).long().numpy()
        return torch.randint(below, (count,)).numpy()

    def _leniency_after(self, excess: Array) -> float:
        """1 when the agent has just learned to avoid its first losses by not trying. It then fades.

        Where random attempts lose more than they win, doing nothing is the first thing to pay.
        """
        size = len(excess)
        if self._gave_up_at is None:
            if self.competes or not 2 * _TRYING_STEPS <= size < _LONGEST_SEARCH_AMONG_LOSSES:
                return 0.0
            first, latest = excess[:_TRYING_STEPS], excess[-_TRYING_STEPS:]
            if (
                (first < 0).sum() < _FEWEST_LOSSES
                or np.count_nonzero(latest) > _GIVING_UP_SHARE * np.count_nonzero(first)
                or (latest > 0).sum() > (first > 0).sum()
            ):
                return 0.0
            self._gave_up_at = size
        # Slowly at first: while few attempts succeed, a fifth of a loss is enough to stop them.
        return max(0.0, 1 - ((size - self._gave_up_at) / _LENIENT_STEPS) ** 3)


def novelty(sensors: Sequence[Tensor]) -> Tensor:
    """Each state's distance to its nearest neighbors among the first ones (Liu and Abbeel, 2021).

    The sensors are normalized, and images count by their keypoints. The result is relative to the
    mean distance, less 1, so that ending an episode neither gains nor loses any.
    """
    here = torch.cat([sensor.flatten(1) for sensor in sensors if sensor.ndim < 4], 1)
    there = here[:_NEIGHBORS]
    distance = torch.cdist(here, there).topk(min(_NEAREST, len(there)), largest=False)[0].mean(1)
    return (distance / (distance.mean() + 1e-2)).clamp(max=_LARGEST_NOVELTY) - 1
