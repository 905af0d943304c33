"""Says who won, from the rewards with which the sides' episodes ended."""

from collections.abc import Sequence

import numpy as np

from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.data import Array

_DIGITS = 5  # sums of float32 that should be equal agree to about so many


def prize(outcome: Outcome) -> float:
    """The last step's reward, or 0 if it is like the other steps', as a time penalty is."""
    usual = (outcome.total - outcome.final_reward) / max(1, outcome.transitions - 1)
    return outcome.final_reward if abs(outcome.final_reward - usual) > abs(usual) else 0.0


def merit(outcome: Outcome, on_points: bool) -> float:
    """The number that is compared with the other side's."""
    return round(outcome.total if on_points else prize(outcome), _DIGITS)


class GameRules:
    """Learns whether a game is won at its last step, or on points over a fixed time."""

    def __init__(self, outcomes: Sequence[Outcome] = ()) -> None:
        self._longest, self._soonest_prize = 0, np.inf
        for outcome in outcomes:
            self.add(outcome)

    @property
    def on_points(self) -> bool:
        """True until a prize has ended a game early. Turns make lengths differ by one."""
        return self._soonest_prize >= self._longest - 1

    def add(self, outcome: Outcome) -> None:
        self._longest = max(self._longest, outcome.transitions)
        if outcome.transitions < self._soonest_prize and prize(outcome):
            self._soonest_prize = outcome.transitions


def who_won(
    own: Sequence[Outcome], others: Sequence[Outcome] = (), on_points: bool | None = None
) -> Array:
    """[len(own), 3]: whether each episode was a win, a draw or a loss. Each row sums to 1.

    `others` are the other side's episodes of the same games, in any order and of any number of
    agents. Games do not say who sat at which table, so the best of one side is set against the
    worst of the other. Episodes that this cannot tell apart share their results as fractions.
    With no `others`, the game has an opponent of its own, and the sign decides.

    Leave out episodes that their group `outlived`. `on_points` is as in `GameRules`, which
    otherwise judges from these episodes alone.
    """
    if on_points is None:
        on_points = GameRules([*own, *others]).on_points
    values = np.array([merit(each, on_points) for each in own])
    ranked, rivals = np.sort(values), np.sort([merit(each, on_points) for each in others] or [0.0])
    # An episode's place from its side's worst, and the rivals' from their best, from 0 to 1.
    first, last = (ranked.searchsorted(values, end) / len(own) for end in ("left", "right"))
    not_below, above = (
        1 - rivals.searchsorted(values, end) / len(rivals) for end in ("left", "right")
    )
    lost, not_won = (np.clip((x - first) / (last - first), 0, 1) for x in (above, not_below))
    return np.stack([1 - not_won, not_won - lost, lost], axis=1).round(9)
