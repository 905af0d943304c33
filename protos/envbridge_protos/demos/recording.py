"""One recording as columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import BehaviorSpec


@dataclass(frozen=True)
class DemoRecording:
    """A row per record: one for each decision, and one for the end of each episode."""

    path: Path
    behavior: str  # the full name, or in old files the bare one
    spec: BehaviorSpec
    obs: list[NDArray[Any]]  # per sensor, [N, ...]; 8-bit where that is exact
    reward: NDArray[np.float32]  # earned since the record before
    group_reward: NDArray[np.float32]
    done: NDArray[np.bool_]
    interrupted: NDArray[np.bool_]
    forbidden: NDArray[np.bool_]  # [N, choices], or [N, 0] if no record has a mask
    stored_actions: ActionBuffers  # as the file has them; see `actions`
    stores_previous_action: bool
    branches_guessed: bool  # the header's actions were incomplete: a branch may have more choices
    closed: bool  # False if the recorder crashed
    action_descriptions: tuple[str, ...] = ()
    flat_actions: NDArray[np.float32] | None = None  # Godot's, which only a game can tell apart
    damage: tuple[str, ...] = ()  # why records are missing; only from `salvage_demo`

    def __len__(self) -> int:
        return len(self.done)

    @property
    def decisions(self) -> NDArray[np.intp]:
        """The rows at which an action was taken. The next row holds what came of it."""
        return np.flatnonzero(~self.done[:-1])

    @property
    def actions(self) -> ActionBuffers:
        """The action taken at each of `decisions`, in the game's units."""
        rows = self.decisions + self.stores_previous_action
        stored = self.stored_actions
        return ActionBuffers(stored.continuous[rows], stored.discrete[rows])
