"""State that the learner keeps for an episode from one of its segments to the next."""

from typing import Generic, TypeVar

State = TypeVar("State")

# If a game leaves just after a segment was cut, no later segment ends that episode and frees it.
_MOST_BYTES = 2**26
_BYTES_PER_ENTRY = 512  # about what Python needs for one, beside the state's own values


class Carry(Generic[State]):
    def __init__(self, state_bytes: int = 0) -> None:
        self._most = _MOST_BYTES // (_BYTES_PER_ENTRY + state_bytes)
        self._states: dict[int, State] = {}

    def take(self, episode: int, default: State) -> State:
        return self._states.pop(episode, default)

    def keep(self, episode: int, state: State) -> None:
        self._states[episode] = state
        if len(self._states) > self._most:
            del self._states[next(iter(self._states))]
