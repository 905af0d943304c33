"""Notices that a game pays other rewards than those in the replay buffer."""

import numpy as np

from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.data import Array, Segments

_FEWEST_STEPS, _MOST_STEPS = 4000, 50_000  # that are compared, on each side
_BLOCKS = 16
_SURPRISE = 10  # a count that differs by this factor, and by this much, is not chance
_STANDARD_ERRORS = 6


class RewardChange:
    """Compares the steps before and after a resume, or the start of another game process.

    The policy is about the same on both sides, so a clear difference comes from the game.
    """

    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay, self._last_game = replay, 0
        self._since: int | None = None  # as counted by `ReplayBuffer.added`

    def expect(self) -> None:
        """The next steps may come from a changed game."""
        if self._since is None and len(self._replay) >= _FEWEST_STEPS:
            self._since = self._replay.added

    def follow(self, segments: Segments) -> None:
        """Call it before the buffer gets them. Games are numbered in the order that they join."""
        if (game := int(segments.game.max())) > self._last_game:
            if self._last_game:
                self.expect()
            self._last_game = game

    def steps_since_change(self) -> int:
        """0, except once after a change."""
        replay = self._replay
        if self._since is None or (steps := replay.added - self._since) < _FEWEST_STEPS:
            return 0
        # All agents start together, so their first steps are not typical.
        new = replay.newest(steps)
        episodes, over = (replay.columns[name][new] for name in ("episode", "episode_over"))
        ended = len(np.unique(episodes[over]))
        if ended < 2 * (len(np.unique(episodes)) - ended) and steps < _MOST_STEPS:
            return 0
        self._since = None
        before, after = np.split(replay.columns["reward"][replay.newest(len(replay))], [-steps])
        return steps if len(before) >= _FEWEST_STEPS and rewards_differ(before, after) else 0


def rewards_differ(before: Array, after: Array) -> bool:
    """Both are in the order of play. `before` may reach back to a weaker policy."""
    recent = before[-len(after) :]
    return _has_other_values(before, recent, after) or _has_other_mean(recent, after)


def _has_other_values(before: Array, recent: Array, after: Array) -> bool:
    """Whether a reward has appeared that was never paid, or a common one is paid no more."""
    before, recent, after = (_rounded(each) for each in (before, recent, after))
    values, counts = np.unique(before, return_counts=True)
    # New values come about as often as the latest ones were the only ones of their kind.
    by_chance = np.isin(recent, values[counts == 1]).mean() * len(after)
    if np.count_nonzero(~np.isin(after, values)) > _SURPRISE * (1 + by_chance):
        return True
    # A run of equal rewards counts once, and only the second half, in case it was just dying out.
    latest = recent[len(recent) // 2 :]
    values, counts = np.unique(latest[1:][np.diff(latest) != 0], return_counts=True)
    return not np.isin(values[counts > 2 * _SURPRISE], after).all()


def _has_other_mean(recent: Array, after: Array) -> bool:
    """Whether the mean has fallen by a third, or tripled. A smaller rise may be learning."""
    old, new = (
        np.array([block.mean(dtype=float) for block in np.array_split(each, _BLOCKS)])
        for each in (recent, after)
    )
    rise, error = new.mean() - old.mean(), np.sqrt((old.var() + new.var()) / _BLOCKS)
    is_large = not -1 / 3 <= rise / (np.abs(recent).mean(dtype=float) + 1e-30) <= 2
    return bool(is_large and abs(rise) > _STANDARD_ERRORS * error)


def _rounded(rewards: Array) -> Array:
    """To about three digits, since games add up their rewards with rounding errors."""
    fractions, exponents = np.frexp(rewards)
    return np.asarray(np.ldexp(np.round(fractions * 1024) / 1024, exponents))
