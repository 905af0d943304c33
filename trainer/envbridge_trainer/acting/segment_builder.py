"""Turns agents' entries into segments."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps
from envbridge_trainer.acting.episodes import Episode
from envbridge_trainer.acting.group_snapshot import ALONE, groupmates, no_observations
from envbridge_trainer.acting.rows import Rows
from envbridge_trainer.data.segments import Array, Groupmates, Segments


class _Closed(NamedTuple):
    rows: list[int]
    terminated: bool
    episode_over: bool
    episode: int
    game: int
    team: int


class SegmentBuilder:
    """Rows are kept as the wire has them: each holds the reward earned *before* its observation.

    A segment of T transitions is therefore T + 1 rows. Observations and actions come from all but
    the last, and rewards from all but the first.
    """

    def __init__(
        self, spec: BehaviorSpec, memory_size: int, time_horizon: int, with_groupmates: bool = False
    ) -> None:
        self.with_groupmates = with_groupmates
        self.closed_steps = 0
        self.dropped_steps = 0
        self._spec = spec
        self._horizon = time_horizon
        self._sensors = [f"obs {index}" for index in range(len(spec.observation_specs))]
        self._closed: list[_Closed] = []
        self._spent_rows: list[int] = []
        actions = spec.action_spec
        self._rows = Rows(
            {
                name: no_observations(s.shape)
                for name, s in zip(self._sensors, spec.observation_specs, strict=True)
            }
            | {
                "forbidden": np.zeros((0, sum(actions.discrete_branches)), bool),
                "memory": np.zeros((0, memory_size), np.float32),
                "continuous": np.zeros((0, actions.continuous_size), np.float32),
                "discrete": np.zeros((0, actions.discrete_size), np.int32),
                "reward": np.zeros(0, np.float32),
                "group_reward": np.zeros(0, np.float32),
                "group": np.zeros(0, np.int32),
                "exchange": np.zeros(0, np.int64),
                "version": np.zeros(0, np.int64),
            }
            | ({"company": np.zeros(0, object)} if with_groupmates else {})
        )

    @property
    def row_bytes(self) -> int:
        """With its copy for groupmates. It grows if an image stops being exact in 8 bits."""
        return self._rows.row_bytes * (2 if self.with_groupmates else 1)

    def add_decisions(
        self,
        episodes: Sequence[Episode],
        steps: DecisionSteps,
        decided: dict[str, Array | int],
        faulty: Sequence[int] = (),
    ) -> None:
        """`decided` holds the policy's columns. `faulty` lists entries not to be learned from."""
        forbidden = 0 if steps.forbidden is None else steps.forbidden
        columns = self._entries(episodes, steps) | decided | {"forbidden": forbidden}
        rows = self._rows.add(len(episodes), columns)
        for position in faulty:
            self._drop(episodes[position])
        horizon = self._horizon
        for episode, row in zip(episodes, rows, strict=True):
            own = episode.rows
            if not own and episode.decisions > 1:
                self.dropped_steps += 1  # the transition from an entry that was faulty or given up
            own.append(row)
            if len(own) > horizon:
                self.cut(episode)
        for position in faulty:
            self._drop(episodes[position])

    def add_endings(
        self, episodes: Sequence[Episode | None], steps: TerminalSteps, faulty: Sequence[int] = ()
    ) -> None:
        """An ending with no episode had no decision before it."""
        rows = self._rows.add(len(steps), self._entries(episodes, steps))
        for position, (episode, row) in enumerate(zip(episodes, rows, strict=True)):
            if episode is None:
                self._spent_rows.append(row)
                continue
            episode.rows.append(row)
            if len(episode.rows) == 1:
                self.dropped_steps += 1
            if position in faulty:
                self._drop(episode)
            else:
                self.close(episode, terminated=not steps.interrupted[position])
        self._release_if_idle()

    def cut(self, episode: Episode) -> None:
        """Closes the open segment. The pending decision begins the next one."""
        if len(episode.rows) > 1:
            self._hand_over(episode, terminated=False, episode_over=False)
            self._spent_rows += episode.rows[:-1]
            episode.rows = episode.rows[-1:]

    def close(self, episode: Episode, terminated: bool = False) -> None:
        """Closes the episode's last segment."""
        if len(episode.rows) > 1:
            self._hand_over(episode, terminated, episode_over=True)
        self._release(episode)

    def give_up(self, episode: Episode) -> None:
        """Frees the pending decision too. If the agent comes back, that one step is dropped."""
        self.cut(episode)
        self._release(episode)

    def take(self) -> Segments:
        """All closed segments. There must be at least one."""
        spans, terminated, episode_over, episode, game, team = zip(*self._closed, strict=True)
        lengths = np.array([len(span) - 1 for span in spans])
        rows = np.fromiter(itertools.chain.from_iterable(spans), np.intp)
        lasts = np.cumsum(lengths + 1) - 1
        before, after = np.delete(rows, lasts), np.delete(rows, lasts - lengths)
        read = self._rows.read
        segments = Segments(
            obs=tuple(read(sensor, before) for sensor in self._sensors),
            forbidden=read("forbidden", before),
            memory=read("memory", before),
            continuous=read("continuous", before),
            discrete=read("discrete", before),
            reward=read("reward", after),
            group_reward=read("group_reward", after),
            group=read("group", before),
            exchange=read("exchange", before),
            version=read("version", before),
            lengths=lengths,
            last_obs=tuple(read(sensor, rows[lasts]) for sensor in self._sensors),
            terminated=np.array(terminated),
            episode_over=np.array(episode_over),
            episode=np.array(episode),
            game=np.array(game),
            team=np.array(team),
            groupmates=self._groupmates(before, after, rows[lasts]),
        )
        self._closed, self.closed_steps = [], 0
        self._release_if_idle()
        return segments

    def _groupmates(self, *row_lists: Array) -> Groupmates | None:
        if not self.with_groupmates:
            return None
        return groupmates(self._spec, *(self._rows.read("company", r).tolist() for r in row_lists))

    def _entries(
        self, episodes: Sequence[Episode | None], steps: DecisionSteps | TerminalSteps
    ) -> dict[str, Array | int]:
        columns: dict[str, Array | int] = dict(zip(self._sensors, steps.compact_obs, strict=True))
        columns.update(reward=steps.reward, group_reward=steps.group_reward, group=steps.group_id)
        if self.with_groupmates:
            columns["company"] = np.array([e.company if e else ALONE for e in episodes], object)
        return columns

    def _hand_over(self, episode: Episode, terminated: bool, episode_over: bool) -> None:
        self._closed.append(
            _Closed(
                episode.rows, terminated, episode_over, episode.serial, episode.game, episode.team
            )
        )
        self.closed_steps += len(episode.rows) - 1

    def _drop(self, episode: Episode) -> None:
        self.dropped_steps += max(0, len(episode.rows) - 1)
        self._release(episode)

    def _release(self, episode: Episode) -> None:
        self._spent_rows += episode.rows
        episode.rows = []
        self._release_if_idle()

    def _release_if_idle(self) -> None:
        """A closed segment shares its last row with the next, so rows wait until it is taken."""
        if not self._closed:
            self._rows.release(self._spent_rows)
            self._spent_rows = []
