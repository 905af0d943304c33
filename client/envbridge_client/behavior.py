"""One kind of agent: checks its batches, and queues them for the game's next step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from envbridge_client.errors import UsageError
from envbridge_client.sensors import Sensor, as_numbers
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.game_codec import Entries, EntryEncoder
from envbridge_protos.specs import ActionSpec, BehaviorSpec

# One array per sensor, each with a row per agent. With one sensor, the bare array will do.
Observations = NDArray[Any] | Sequence[ArrayLike]


class Behavior:
    """Made by `Game.add_behavior`.

    Wherever there is a value per agent, one value stands for all. `ids` tell the agents apart
    from step to step, and default to 0, 1, 2... `reward` is what each agent has earned since its
    last decision.
    """

    def __init__(
        self, name: str, sensors: Sequence[Sensor], actions: ActionSpec, step: Callable[[], None]
    ) -> None:
        self.name = name
        self.spec = BehaviorSpec([sensor.spec for sensor in sensors], actions)
        self._sensors = tuple(sensors)
        self._encoder = EntryEncoder(self.spec, [i for i, s in enumerate(sensors) if s.png])
        self._branch_starts = np.cumsum((0, *actions.discrete_branches))[:-1]
        self._step = step
        self._queued: list[bytes] = []
        self._waiting: set[int] = set()
        self._no_actions = actions.empty_action(0)
        self._actions: ActionBuffers | None = self._no_actions

    @property
    def actions(self) -> ActionBuffers:
        """What the last step brought: a row per agent, in the order of the requests."""
        if self._actions is None:
            raise UsageError(f"{self.name!r} has no actions yet. Call game.step() first.")
        return self._actions

    def decide(
        self,
        obs: Observations,
        *,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        forbidden: ArrayLike | None = None,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> ActionBuffers:
        """`request`, `game.step()` and `actions` in one call."""
        self.request(
            obs, ids=ids, reward=reward, forbidden=forbidden, group=group, group_reward=group_reward
        )
        self._step()
        return self.actions

    def request(
        self,
        obs: Observations,
        *,
        ids: ArrayLike | None = None,
        reward: ArrayLike = 0.0,
        forbidden: ArrayLike | None = None,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> None:
        """Asks for these agents' actions. `forbidden` is [agents, all branches' choices]."""
        entries = self._check(obs, ids, reward, group, group_reward, forbidden=forbidden)
        waiting = self._waiting.union(entries.ids.tolist())
        if len(waiting) < len(self._waiting) + len(entries.ids):
            raise UsageError(
                f"An agent of {self.name!r} asks for two decisions in one step. "
                "Give each agent its own number in ids=, and call game.step() between decisions."
            )
        self._queue(entries)
        self._waiting = waiting
        self._actions = None

    def end(
        self,
        obs: Observations,
        *,
        ids: ArrayLike,
        reward: ArrayLike = 0.0,
        interrupted: ArrayLike = False,
        group: ArrayLike | None = None,
        group_reward: ArrayLike = 0.0,
    ) -> None:
        """Ends these agents' episodes, with what they saw last. Their ids may start anew at once.

        `interrupted` means that the episode was cut short, as by a time limit, and could have
        gone on; the trainer then estimates what would have followed.
        """
        self._queue(self._check(obs, ids, reward, group, group_reward, interrupted=interrupted))

    def _queue(self, entries: Entries) -> None:
        if len(entries.ids):
            self._queued.append(self._encoder.encode(entries))

    def _take(self) -> tuple[bytes, int]:
        """For the game: the queued entries, and how many of them wait for an action."""
        taken = b"".join(self._queued), len(self._waiting)
        self._queued, self._waiting, self._actions = [], set(), self._no_actions
        return taken

    def _check(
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
        if len(batches) != len(self._sensors):
            raise UsageError(
                f"{self.name!r} has {len(self._sensors)} sensors, but got {len(batches)} arrays. "
                "Pass a list with one array per sensor, each with a row per agent."
            )
        arrays = [s.prepare(b, self.name) for s, b in zip(self._sensors, batches, strict=True)]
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
