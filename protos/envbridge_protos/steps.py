"""What one message says about one behavior's agents, as columns in wire order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_protos.specs import BehaviorSpec

_OneStep = TypeVar("_OneStep")


def widen(array: NDArray[Any]) -> NDArray[np.float32]:
    """A compact observation as float32: bytes become byte / 255, and float32 is not copied."""
    if array.dtype == np.uint8:
        array = np.divide(array, np.float32(255), dtype=np.float32)
    return np.asarray(array, np.float32)


class DecisionStep(NamedTuple):
    """One agent of a `DecisionSteps`."""

    obs: list[NDArray[np.float32]]
    reward: float
    agent_id: int
    action_mask: list[NDArray[np.bool_]] | None
    group_id: int
    group_reward: float


class TerminalStep(NamedTuple):
    """One agent of a `TerminalSteps`."""

    obs: list[NDArray[np.float32]]
    reward: float
    interrupted: bool
    agent_id: int
    group_id: int
    group_reward: float


class _Steps(Mapping[int, _OneStep]):
    """Columns with a row per agent, which also read as a mapping from agent id to one step."""

    _obs: list[NDArray[np.float32]] | None = None
    _index: dict[int, int] | None = None

    def __init__(
        self,
        obs: list[NDArray[Any]],
        reward: NDArray[np.float32],
        agent_id: NDArray[np.int32],
        group_id: ArrayLike,
        group_reward: NDArray[np.float32],
    ) -> None:
        self.compact_obs = obs
        """Per sensor: uint8 for images that are exactly byte / 255, or float32. Never write it."""
        self.reward = reward
        self.agent_id = agent_id
        self.group_id: NDArray[np.int32] = np.asarray(group_id, np.int32)
        self.group_reward = group_reward

    @property
    def obs(self) -> list[NDArray[np.float32]]:
        """Per sensor, a writable float32 array [agents, *shape]."""
        if self._obs is None:
            self._obs = [np.require(widen(array), None, ["C", "W"]) for array in self.compact_obs]
        return self._obs

    @obs.setter
    def obs(self, obs: list[NDArray[np.float32]]) -> None:
        self._obs = self.compact_obs = obs

    @property
    def agent_id_to_index(self) -> dict[int, int]:
        if self._index is None:
            self._index = {agent: row for row, agent in enumerate(self)}
        return self._index

    def __len__(self) -> int:
        return len(self.agent_id)

    def __iter__(self) -> Iterator[int]:
        return map(int, self.agent_id)

    def __contains__(self, agent_id: object) -> bool:
        return agent_id in self.agent_id_to_index


class DecisionSteps(_Steps[DecisionStep]):
    """The agents that wait for an action. Each reward was earned by the previous action.

    Masks are given either per branch, as `action_mask`, or joined, as `forbidden` with
    `branches`. In both, True means not allowed.
    """

    def __init__(
        self,
        obs: list[NDArray[Any]],
        reward: NDArray[np.float32],
        agent_id: NDArray[np.int32],
        action_mask: list[NDArray[np.bool_]] | None,
        group_id: ArrayLike,
        group_reward: NDArray[np.float32],
        *,
        forbidden: NDArray[np.bool_] | None = None,
        branches: Sequence[int] = (),
    ) -> None:
        super().__init__(obs, reward, agent_id, group_id, group_reward)
        self.forbidden = np.concatenate(action_mask, axis=1) if action_mask else forbidden
        """[agents, sum of branches], or None if no agent sent a mask. May be read-only."""
        self._action_mask = action_mask
        self._branches = branches

    @property
    def action_mask(self) -> list[NDArray[np.bool_]] | None:
        """Per branch, [agents, choices]. None without discrete actions."""
        if self._action_mask is None and self._branches:
            *cuts, width = accumulate(self._branches)
            joined = np.zeros((len(self), width), np.bool_)
            if self.forbidden is not None:
                joined[:] = self.forbidden
            self._action_mask = np.split(joined, cuts, axis=1)
        return self._action_mask

    def __getitem__(self, agent_id: int) -> DecisionStep:
        row = self.agent_id_to_index[agent_id]
        masks = self.action_mask
        return DecisionStep(
            [array[row] for array in self.obs],
            self.reward[row],
            agent_id,
            None if masks is None else [mask[row] for mask in masks],
            self.group_id[row],
            self.group_reward[row],
        )

    @staticmethod
    def empty(spec: BehaviorSpec) -> DecisionSteps:
        floats, ints = np.zeros(0, np.float32), np.zeros(0, np.int32)
        return DecisionSteps(_no_observations(spec), floats, ints, None, ints, floats)


class TerminalSteps(_Steps[TerminalStep]):
    """The agents whose episode ended. An `interrupted` one was cut short and could have gone on."""

    def __init__(
        self,
        obs: list[NDArray[Any]],
        reward: NDArray[np.float32],
        interrupted: NDArray[np.bool_],
        agent_id: NDArray[np.int32],
        group_id: ArrayLike,
        group_reward: NDArray[np.float32],
    ) -> None:
        super().__init__(obs, reward, agent_id, group_id, group_reward)
        self.interrupted = interrupted

    def __getitem__(self, agent_id: int) -> TerminalStep:
        row = self.agent_id_to_index[agent_id]
        return TerminalStep(
            [array[row] for array in self.obs],
            self.reward[row],
            self.interrupted[row],
            agent_id,
            self.group_id[row],
            self.group_reward[row],
        )

    @staticmethod
    def empty(spec: BehaviorSpec) -> TerminalSteps:
        floats, ints = np.zeros(0, np.float32), np.zeros(0, np.int32)
        flags = np.zeros(0, np.bool_)
        return TerminalSteps(_no_observations(spec), floats, flags, ints, ints, floats)


class BehaviorSteps(NamedTuple):
    """An id in both batches ended an episode and then began one, unless marked otherwise."""

    decisions: DecisionSteps
    terminals: TerminalSteps
    ended_after_deciding: NDArray[np.bool_] | None = None
    """Per terminal, whether its id has a decision earlier in the message. None if none has."""


def _no_observations(spec: BehaviorSpec) -> list[NDArray[Any]]:
    return [np.zeros((0, *sensor.shape), np.float32) for sensor in spec.observation_specs]
