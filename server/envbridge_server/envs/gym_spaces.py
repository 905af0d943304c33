"""Between a behavior's specs and Gymnasium's spaces."""

import logging
import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.envs.agent_stepper import AgentStep
from envbridge_server.envs.base_env import ActionSpec, ActionTuple, ObservationSpec
from envbridge_server.envs.exception import UnityActionException
from envbridge_server.envs.gym_extra import gym_extra

with gym_extra():
    from gymnasium import Space
    from gymnasium.error import Error
    from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

logger = logging.getLogger(__name__)


class UnityGymException(EnvbridgeError, Error):
    """The game does not fit the view, or the view is used out of order."""


class GymActions:
    """Box, Discrete or MultiDiscrete; a hybrid action is a Tuple of Box and MultiDiscrete.

    With `flatten`, all branches become one Discrete, in which the last varies fastest.
    """

    def __init__(self, spec: ActionSpec, flatten: bool = False) -> None:
        self._size, self._branches = spec.continuous_size, spec.discrete_branches
        self._hybrid = bool(self._size and self._branches)
        self._flat = bool(self._branches) and (
            flatten or (len(self._branches) == 1 and not self._hybrid)
        )

    def space(self) -> Space[Any]:
        box = Box(-1.0, 1.0, (self._size,), np.float32)
        if not self._branches:
            return box
        choices: Space[Any] = (
            Discrete(math.prod(self._branches))
            if self._flat
            else MultiDiscrete(list(self._branches))
        )
        return Tuple((box, choices)) if self._hybrid else choices

    def to_game(self, action: Any) -> ActionTuple:
        try:
            if self._hybrid:
                continuous, discrete = action
            else:
                continuous, discrete = ((), action) if self._branches else (action, ())
            if self._flat:
                discrete = np.unravel_index(np.asarray(discrete).item(), self._branches)
            choices = np.reshape(discrete, (1, len(self._branches)))
            if ((choices < 0) | (choices >= self._branches) | (choices % 1 != 0)).any():
                raise ValueError("no such choice")
            return ActionTuple(np.reshape(continuous, (1, self._size)), choices)
        except (TypeError, ValueError):
            raise UnityActionException(
                f"The action {action!r} is not in the action space, {self.space()}."
            ) from None

    def allowed(self, entry: AgentStep) -> list[NDArray[np.bool_]]:
        """One array for each discrete part of the space, true where a choice is allowed."""
        if not (forbidden := entry.forbidden):
            allowed = [np.ones(size, np.bool_) for size in self._branches]
        else:
            allowed = [~branch for branch in forbidden]
        return [reduce(np.logical_and.outer, allowed).ravel()] if self._flat else allowed

    def info(self, entry: AgentStep) -> dict[str, Any]:
        """The agent's group, and its mask in the form that `space.sample(mask)` takes."""
        info: dict[str, Any] = {
            "group_id": int(entry.batch.group_id[entry.row]),
            "group_reward": float(entry.batch.group_reward[entry.row]),
        }
        if parts := tuple(part.astype(np.int8) for part in self.allowed(entry)):
            mask = parts[0] if self._flat else parts
            info["action_mask"] = (None, mask) if self._hybrid else mask
        return info


class GymObservations:
    """Images, then all vectors joined, then buffer sensors: a Tuple of all, or only the first."""

    def __init__(self, specs: list[ObservationSpec], uint8_visual: bool, multiple: bool) -> None:
        self._uint8, self._multiple = uint8_visual, multiple
        images, vectors, buffers = (
            [i for i, spec in enumerate(specs) if len(spec.shape) == rank and all(spec.shape)]
            for rank in (3, 1, 2)
        )
        self.first_image = images[0] if images else None
        # The sensors that make up each part.
        self._parts = [[i] for i in images] + [vectors] * bool(vectors) + [[i] for i in buffers]
        if not self._parts:
            raise UnityGymException("The agent observes nothing. Give it a sensor.")
        if not multiple and len(self._parts) > 1:
            unused = [specs[i].name or i for part in self._parts[1:] for i in part]
            logger.warning("Leaving out the sensors %s. Pass allow_multiple_obs=True.", unused)
            del self._parts[1:]
        boxes = [
            self._box((sum(specs[i].shape[0] for i in part), *specs[part[0]].shape[1:]))
            for part in self._parts
        ]
        self.space: Space[Any] = Tuple(boxes) if multiple else boxes[0]

    def from_game(self, entry: AgentStep) -> Any:
        sensors = entry.obs
        parts = [np.concatenate([sensors[i] for i in part]) for part in self._parts]
        arrays = [to_bytes(part) if self._uint8 and part.ndim == 3 else part for part in parts]
        return tuple(arrays) if self._multiple else arrays[0]

    def _box(self, shape: tuple[int, ...]) -> Box:
        if len(shape) != 3:
            return Box(-np.inf, np.inf, shape, np.float32)
        return Box(0, 255, shape, np.uint8) if self._uint8 else Box(0.0, 1.0, shape, np.float32)


def to_bytes(image: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(image.clip(0, 1) * 255), np.uint8)
