"""A behavior's name, sensors and actions, and the check of a batch against them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_client.errors import UsageError
from envbridge_client.sensors import Sensor, as_numbers, whole_number
from envbridge_protos.game_codec import Entries
from envbridge_protos.names import full_behavior_name
from envbridge_protos.specs import ActionSpec, BehaviorSpec

# One array per sensor, each with a row per agent. With one sensor, the bare array will do.
Observations = NDArray[Any] | Sequence[ArrayLike]


class Declaration:
    def __init__(
        self,
        name: str,
        sensors: Sequence[Sensor],
        continuous: int,
        branches: Sequence[int],
        team: int,
    ) -> None:
        if not name or "?" in name:
            raise UsageError(f"{name!r} cannot name a behavior. Give a name, without a '?'.")
        if not (
            isinstance(sensors, Sequence) and sensors and all(type(s) is Sensor for s in sensors)
        ):
            raise UsageError(f"{name!r} needs a list of sensors, such as [Sensor.vector(4)].")
        if not isinstance(branches, Iterable):
            raise UsageError(f"branches= takes a size per branch, such as [{branches}].")
        actions = ActionSpec(
            whole_number(continuous, 0, "continuous="),
            tuple(whole_number(size, 1, "A branch's size") for size in branches),
        )
        if not actions.continuous_size and not actions.discrete_size:
            raise UsageError(f"{name!r} has no actions. Pass continuous=, branches= or both.")
        self.name = full_behavior_name(name, whole_number(team, 0, "team="))
        self.sensors = tuple(sensors)
        self.spec = BehaviorSpec([sensor.spec for sensor in sensors], actions)
        self._branch_starts = np.cumsum((0, *actions.discrete_branches))[:-1]

    def check(
        self,
        obs: Observations,
        ids: ArrayLike | None,
        reward: ArrayLike,
        group: ArrayLike | None,
        group_reward: ArrayLike,
        forbidden: ArrayLike | None = None,
        interrupted: ArrayLike | None = None,
    ) -> Entries:
        arrays = self._observations(obs)
        count = len(arrays[0])
        shared = self._column(group_reward, count, "group_reward")
        if group is None and shared.any():
            raise UsageError(f"{self.name!r} has a group_reward but no group. Pass group= too.")
        return Entries(
            ids=np.arange(count) if ids is None else self._numbering(ids, count, "ids"),
            obs=arrays,
            reward=self._column(reward, count, "reward"),
            done=interrupted is not None,
            interrupted=interrupted is not None and self._column(interrupted, count, "interrupted"),
            forbidden=None if forbidden is None else self._mask(forbidden, count),
            group_ids=None if group is None else self._numbering(group, count, "group"),
            group_reward=shared,
        )

    def _observations(self, obs: Observations) -> list[NDArray[Any]]:
        batches: Sequence[Any] = obs if isinstance(obs, list | tuple) else [obs]
        if len(batches) != len(self.sensors):
            raise UsageError(
                f"{self.name!r} has {len(self.sensors)} sensors, but got {len(batches)} arrays. "
                "Pass a list with one array per sensor, each with a row per agent."
            )
        arrays = [s.prepare(b, self.name) for s, b in zip(self.sensors, batches, strict=True)]
        counts = [len(array) for array in arrays]
        if min(counts) != max(counts):
            raise UsageError(
                f"The sensors of {self.name!r} got {counts} rows. Give each one row per agent."
            )
        return arrays

    def _column(self, values: ArrayLike, count: int, what: str) -> NDArray[Any]:
        column = as_numbers(values, f"{what}= of {self.name!r}")
        if column.shape not in ((), (count,)):
            raise UsageError(
                f"{what}= of {self.name!r} has shape {column.shape}, but there are observations "
                f"of {count} agents. Give one value for each."
            )
        return column

    def _numbering(self, values: ArrayLike, count: int, what: str) -> NDArray[Any]:
        column = self._column(values, count, what)
        if count and (column.dtype.kind not in "iu" or column.min() < 0 or column.max() >= 2**31):
            hint = " For a boolean mask, pass np.flatnonzero(mask)." * (column.dtype == bool)
            raise UsageError(f"{what}= of {self.name!r} takes integers from 0 to 2**31 - 1.{hint}")
        return column if column.ndim else np.full(count, column)

    def _mask(self, forbidden: ArrayLike, count: int) -> NDArray[np.bool_] | None:
        what = f"forbidden= of {self.name!r}"
        mask = as_numbers(forbidden, what).astype(bool, copy=False)
        branches = self.spec.action_spec.discrete_branches
        if mask.shape != (count, sum(branches)):
            raise UsageError(
                f"{what} has shape {mask.shape}, not {(count, sum(branches))}: a row per agent, "
                f"with the choices of the branches {branches} side by side."
            )
        if not mask.size:
            return None
        closed = np.logical_and.reduceat(mask, self._branch_starts, axis=1)
        if closed.any():
            row, branch = np.argwhere(closed)[0]
            raise UsageError(
                f"{what} leaves row {row} no choice in branch {branch}. True means not allowed."
            )
        return mask
