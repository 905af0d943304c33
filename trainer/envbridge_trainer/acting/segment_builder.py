"""Writes each agent's steps as rows of a table, and gathers the rows into segments."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps, widen
from envbridge_trainer.acting.episodes import ALONE, TrackedEpisode
from envbridge_trainer.acting.groups import groupmate_columns
from envbridge_trainer.acting.screening import finite
from envbridge_trainer.data import Array, Groupmates, Segments, no_observations

_FIRST_CAPACITY = 64
# numpy's code leaves the CPU cache between two messages, so rows are written in batches.
_ROWS_PER_WRITE = 256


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
        self._rows_to_free: list[int] = []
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
                "log_prob": np.zeros(0, np.float32),
                "reward": np.zeros(0, np.float32),
                "group_reward": np.zeros(0, np.float32),
                "group": np.zeros(0, np.int32),
                "exchange": np.zeros(0, np.int64),
                "version": np.zeros(0, np.int64),
            }
            | ({"group_snapshot": np.zeros(0, object)} if with_groupmates else {})
        )

    @property
    def row_bytes(self) -> int:
        """Counts the groupmates' copy too. It grows if an image has to be kept as floats."""
        return self._rows.row_bytes * (2 if self.with_groupmates else 1)

    def add_decisions(
        self,
        episodes: Sequence[TrackedEpisode],
        steps: DecisionSteps,
        decided: dict[str, Array | int],
        faulty: Sequence[int] = (),
    ) -> None:
        """`decided` holds the policy's columns. `faulty` lists the agents with bad values."""
        forbidden = 0 if steps.forbidden is None else steps.forbidden
        columns = self._columns_of(episodes, steps) | decided | {"forbidden": forbidden}
        rows = self._rows.add(len(episodes), columns)
        for position in faulty:
            self._drop(episodes[position])
        horizon = self._horizon
        for episode, row in zip(episodes, rows, strict=True):
            if episode.opponent:
                self._rows_to_free.append(row)
                self._free_rows()
                continue
            own = episode.rows
            if not own and episode.decisions > 1:
                self.dropped_steps += 1  # the row of its previous decision was dropped
            own.append(row)
            if len(own) > horizon:
                self.cut(episode)
        for position in faulty:
            self._drop(episodes[position])

    def add_endings(
        self,
        episodes: Sequence[TrackedEpisode | None],
        steps: TerminalSteps,
        faulty: Sequence[int] = (),
    ) -> None:
        """None stands for an agent that ended before its first decision."""
        # Games send no mask with an ending. `_last_masks` knows such a row by its allowing nothing.
        rows = self._rows.add(len(steps), self._columns_of(episodes, steps) | {"forbidden": True})
        for position, (episode, row) in enumerate(zip(episodes, rows, strict=True)):
            if episode is None or episode.opponent:
                self._rows_to_free.append(row)
                continue
            episode.rows.append(row)
            if len(episode.rows) == 1:
                self.dropped_steps += 1
            if position in faulty:
                self._drop(episode)
            else:
                self.close(episode, terminated=not steps.interrupted[position])
        self._free_rows()

    def cut(self, episode: TrackedEpisode) -> None:
        """Closes the open segment. The pending decision begins the next one."""
        if len(episode.rows) > 1:
            self._add_closed(episode, terminated=False, episode_over=False)
            self._rows_to_free += episode.rows[:-1]
            episode.rows = episode.rows[-1:]

    def close(self, episode: TrackedEpisode, terminated: bool = False) -> None:
        """Closes the episode's last segment."""
        if len(episode.rows) > 1:
            self._add_closed(episode, terminated, episode_over=True)
        self._release(episode)

    def evict(self, episode: TrackedEpisode) -> None:
        """Like `cut`, but frees the pending decision too, so that one transition is lost."""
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
            last_forbidden=_last_masks(read("forbidden", rows), lengths),
            terminated=np.array(terminated),
            episode_over=np.array(episode_over),
            episode=np.array(episode),
            game=np.array(game),
            team=np.array(team),
            log_prob=finite(read("log_prob", before)),
            groupmates=self._groupmates(before, after, rows[lasts]),
        )
        self._closed, self.closed_steps = [], 0
        self._free_rows()
        return segments

    def _groupmates(self, *row_lists: Array) -> Groupmates | None:
        if not self.with_groupmates:
            return None
        snapshots = (self._rows.read("group_snapshot", rows).tolist() for rows in row_lists)
        return groupmate_columns(self._spec, *snapshots)

    def _columns_of(
        self, episodes: Sequence[TrackedEpisode | None], steps: DecisionSteps | TerminalSteps
    ) -> dict[str, Array | int]:
        columns: dict[str, Array | int] = dict(zip(self._sensors, steps.compact_obs, strict=True))
        columns.update(reward=steps.reward, group_reward=steps.group_reward, group=steps.group_id)
        if self.with_groupmates:
            snapshots = [each.group_snapshot if each else ALONE for each in episodes]
            columns["group_snapshot"] = np.array(snapshots, object)
        return columns

    def _add_closed(self, episode: TrackedEpisode, terminated: bool, episode_over: bool) -> None:
        self._closed.append(
            _Closed(
                episode.rows, terminated, episode_over, episode.serial, episode.game, episode.team
            )
        )
        self.closed_steps += len(episode.rows) - 1

    def _drop(self, episode: TrackedEpisode) -> None:
        self.dropped_steps += max(0, len(episode.rows) - 1)
        self._release(episode)

    def _release(self, episode: TrackedEpisode) -> None:
        self._rows_to_free += episode.rows
        episode.rows = []
        self._free_rows()

    def _free_rows(self) -> None:
        """A closed segment shares its last row with the next, so no row is freed before `take`."""
        if not self._closed:
            self._rows.release(self._rows_to_free)
            self._rows_to_free = []


def _last_masks(forbidden: Array, lengths: Array) -> Array:
    """Each segment's last mask, from those of all its T + 1 rows.

    An ending has none, so it forbids only what was forbidden throughout the segment.
    """
    lasts = np.cumsum(lengths + 1) - 1
    throughout = np.logical_and.reduceat(forbidden, lasts - lengths)
    return np.where(forbidden[lasts].all(1, keepdims=True), throughout, forbidden[lasts])


class Rows:
    """A table whose rows are reused, and which doubles when none is free."""

    def __init__(self, blanks: Mapping[str, Array]) -> None:
        """`blanks` gives each column's type and shape, as an array of no rows."""
        self._columns = dict(blanks)
        self._capacity = 0
        self._free: list[int] = []
        self._unwritten: list[tuple[list[int], Mapping[str, Array | int]]] = []
        self._unwritten_rows = 0

    @property
    def row_bytes(self) -> int:
        return sum(c.itemsize * math.prod(c.shape[1:]) for c in self._columns.values())

    def add(self, count: int, values: Mapping[str, Array | int]) -> list[int]:
        """Returns the new rows' numbers. `values` is read later, so it must not change."""
        if len(self._free) < count:
            self._grow(count)
        rows = self._free[-count:]
        del self._free[-count:]
        self._unwritten.append((rows, values))
        self._unwritten_rows += count
        if self._unwritten_rows >= _ROWS_PER_WRITE:
            self._write()
        return rows

    def read(self, name: str, rows: Array) -> Array:
        self._write()
        return self._columns[name].take(rows, axis=0)

    def release(self, rows: Sequence[int]) -> None:
        self._free += rows

    def _write(self) -> None:
        for rows, values in self._unwritten:
            index = np.array(rows)
            for name, value in values.items():
                column = self._columns[name]
                if (
                    column.ndim == 4
                    and isinstance(value, np.ndarray)
                    and value.dtype != column.dtype
                ):
                    # An image is kept as bytes until a step has values that need floats.
                    column, value = widen(column), widen(value)
                    self._columns[name] = column
                column[index] = value
        self._unwritten, self._unwritten_rows = [], 0

    def _grow(self, count: int) -> None:
        capacity = max(_FIRST_CAPACITY, 2 * self._capacity, self._capacity + count)
        for name, column in self._columns.items():
            self._columns[name] = np.zeros((capacity, *column.shape[1:]), column.dtype)
            self._columns[name][: self._capacity] = column
        self._free += range(self._capacity, capacity)
        self._capacity = capacity
