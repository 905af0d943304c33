"""State that the learner keeps for an episode from one of its segments to the next."""

from typing import Generic, TypeVar

State = TypeVar("State")

# An episode whose game leaves just after a cut is never heard of again.
_MOST_EPISODES = 2**17


class Carry(Generic[State]):
    def __init__(self) -> None:
        self._states: dict[int, State] = {}

    def take(self, episode: int, default: State) -> State:
        return self._states.pop(episode, default)

    def keep(self, episode: int, state: State) -> None:
        self._states[episode] = state
        if len(self._states) > _MOST_EPISODES:
            del self._states[next(iter(self._states))]
