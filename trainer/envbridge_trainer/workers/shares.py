"""Splits the learner's pace for one behavior among the actors that play it."""

from collections.abc import Mapping
from dataclasses import dataclass

from envbridge_trainer.data.credits import Credits


@dataclass
class _Account:
    sent: int = 0
    earned: float = 0.0


class Shares:
    """Each actor gets a pace in its own count of steps, by its part of the games.

    What is left is split anew at each of the learner's paces, so nothing stays with an actor that
    is idle or gone. Whenever the learner has room, no actor that it has heard in full is behind;
    and it answers every segment with a pace. Hence they cannot wait for each other.
    """

    def __init__(self, pace: Credits) -> None:
        self._pace = pace
        self._sent = 0
        self._accounts: dict[int, _Account] = {}  # by the actor's serial

    def join(self, actor: int) -> Credits:
        """Its first pace, with no room until the next split."""
        self._accounts[actor] = _Account()
        return self._own(self._accounts[actor], 0.0)

    def leave(self, actor: int) -> None:
        self._accounts.pop(actor, None)

    def sent(self, actor: int, steps: int) -> None:
        self._sent += steps
        self._accounts[actor].sent += steps

    def split(self, pace: Credits, games: Mapping[int, int]) -> dict[int, Credits]:
        """By actor. `games` says how many each is playing, as far as is known."""
        growth, self._pace = pace.earned - self._pace.earned, pace
        total = sum(games.get(actor, 0) for actor in self._accounts)
        paces = {}
        for actor, account in self._accounts.items():
            part = games.get(actor, 0) / total if total else 1 / len(self._accounts)
            account.earned += growth * part
            paces[actor] = self._own(account, part)
        return paces

    def _own(self, account: _Account, part: float) -> Credits:
        pace, room = self._pace, self._pace.wanted - self._sent
        wanted = account.sent + (int(room * part) if room >= 0 else -1)
        batch = max(1, pace.batch // len(self._accounts))
        return Credits(pace.behavior, wanted, account.earned, batch)
