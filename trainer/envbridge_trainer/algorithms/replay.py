"""Off-policy experience: a ring of the latest steps."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import widen
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.data import Array, Carry, Segments, no_observations
from envbridge_trainer.networks import Actions
from envbridge_trainer.util.memory import check_buffer

_ROWS_PER_PIECE = 1024


class ReplayBuffer:
    """Each observation is stored once, since a row's next observation is the next row's.

    Only the row that ends a segment needs another, which is kept in a slot of `last_obs`. Once the
    episode's next segment arrives, that row is linked to it, so that sums and sequences go on.
    Images are 8-bit until one arrives that cannot be.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        capacity: int,
        memory_size: int = 0,
        sequence_length: int = 1,
        time_horizon: int | None = None,
    ) -> None:
        self.capacity, self.spec = capacity, spec
        self.sensors = [f"obs.{index}" for index in range(len(spec.observation_specs))]
        self._sequence_length = sequence_length
        self._slots_needed = capacity // time_horizon if time_horizon else 0
        actions = spec.action_spec
        self.last_obs: dict[str, Array] = {
            name: no_observations(sensor.shape)
            for name, sensor in zip(self.sensors, spec.observation_specs, strict=True)
        } | {"forbidden": np.empty((0, sum(actions.discrete_branches)), bool)}
        self.columns: dict[str, Array] = self.last_obs | {
            "memory": np.empty((0, memory_size), np.float32),
            "continuous": np.empty((0, actions.continuous_size), np.float32),
            "discrete": np.empty((0, actions.discrete_size), np.int64),
            "reward": np.empty(0, np.float32),
            "terminated": np.empty(0, bool),
            "ends": np.empty(0, bool),  # its segment
            "episode": np.empty(0, np.int64),
            "episode_over": np.empty(0, bool),  # with this row's segment
            "joint": np.empty(0, np.int64),  # equal for steps that groupmates took together, else 0
        }
        self._require_memory(self.columns)
        self.columns = {name: _resized(old, capacity) for name, old in self.columns.items()}
        self._slot = np.empty(capacity, np.int32)  # where `ends`
        self._next = np.empty(capacity, np.int32)  # the row of the agent's next step, or this one
        self._position = np.empty(capacity, np.int32)  # within its sequence, if those are used
        self.clear()

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def clear(self) -> None:
        self.added = 0  # steps in all; the next one goes to the row `added % capacity`
        self._free_slots = list(range(len(self.last_obs["forbidden"])))
        self._latest: Carry[int] = Carry()  # each open episode's last row, as counted by `added`
        self._starts: Array | None = None  # the rows at which sequences start
        self._longest = 1  # sequence so far, so that short episodes are not padded to no purpose
        self._masked = False

    def newest(self, count: int) -> Array:
        """So many rows at most, oldest first."""
        return np.arange(self.added - min(count, len(self)), self.added) % self.capacity

    def keep_newest(self, count: int) -> None:
        rows = {name: column[self.newest(count)] for name, column in self.columns.items()}
        slots = self._slot[self.newest(count)[rows["ends"]]]
        self.clear()
        self.extend(rows, {name: last[slots] for name, last in self.last_obs.items()})

    def forget_episodes(self) -> None:
        """Links no later segment to those so far. A resumed run numbers its episodes afresh."""
        self._latest = Carry()

    def add(self, segments: Segments, joint: Array | None = None) -> None:
        lasts = np.cumsum(segments.lengths) - 1
        ends, terminated = np.zeros((2, len(segments)), bool)
        ends[lasts], terminated[lasts] = True, segments.terminated
        rows = dict(zip(self.sensors, segments.obs, strict=True)) | {
            "forbidden": segments.forbidden,
            "memory": segments.memory,
            "continuous": segments.continuous,
            "discrete": segments.discrete,
            "reward": segments.reward + segments.group_reward,
            "terminated": terminated,
            "ends": ends,
            "episode": segments.episode.repeat(segments.lengths),
            "episode_over": segments.episode_over.repeat(segments.lengths),
            "joint": np.zeros(len(segments), np.int64) if joint is None else joint,
        }
        last_obs = dict(zip(self.sensors, segments.last_obs, strict=True))
        self.extend(rows, last_obs | {"forbidden": segments.last_forbidden})

    def extend(self, rows: Mapping[str, Array], last_obs: Mapping[str, Array]) -> None:
        """Adds whole segments, laid out as the buffer is, and overwrites the oldest rows."""
        rows = {name: column[-self.capacity :] for name, column in rows.items()}
        count, lasts = len(rows["ends"]), np.flatnonzero(rows["ends"])
        places = (self.added + np.arange(count)) % self.capacity
        taken = places[places < len(self)]
        self._free_slots += self._slot[taken[self.columns["ends"][taken]]].tolist()
        self._slot[places[lasts]] = slots = self._take_slots(len(lasts))
        for name, last in last_obs.items():
            if (
                last.ndim == 4
                and len({x.dtype for x in (last, rows[name], self.columns[name])}) > 1
            ):
                self._widen(name)
                rows[name], last = widen(rows[name]), widen(last)
            self.last_obs[name][slots] = last[-len(lasts) :]
        for name, column in self.columns.items():
            column[places] = rows[name]
        self._masked = self._masked or bool(rows["forbidden"].any() or last_obs["forbidden"].any())
        self._link(places, lasts)
        self.added += count

    def add_reward(self, step: int, reward: float) -> None:
        """To the step that came when `added` was `step`, if it is still here."""
        if step >= self.added - self.capacity:
            self.columns["reward"][step % self.capacity] += reward

    def leading_to(self, rows: Array, steps: int) -> Array:
        """These rows and those before them in their episodes, up to so many for each."""
        own = np.arange(len(self))
        earlier, linked = np.full(len(self), -1), own[self._next[: len(self)] != own]
        earlier[self._next[linked]] = linked
        found = [rows]
        for _ in range(steps - 1):
            rows = earlier[found[-1]]
            found.append(rows[rows >= 0])
        return np.concatenate(found)

    def sample(
        self,
        size: int,
        device: torch.device,
        n_step: int = 1,
        gamma: float = 1.0,
        in_sequences: bool = True,
    ) -> Batch:
        """Uniform, with replacement. With memory, `size` is rounded down to whole sequences.

        Each reward is the discounted sum of `n_step` rewards, or of those that the episode has.
        """
        if self._sequence_length == 1 or not in_sequences:
            return self.batch(_draw(len(self), size), device, n_step, gamma)
        if self._starts is None:
            self._starts = np.flatnonzero(self._position[: len(self)] == 0)
        # A buffer that is shorter than a sequence may hold no start, and then any row serves.
        starts = self._starts if len(self._starts) else np.arange(len(self))
        firsts = starts[_draw(len(starts), max(1, size // self._sequence_length))]
        return self.batch(firsts, device, n_step, gamma, self._longest)

    def batch(
        self,
        firsts: Array,
        device: torch.device,
        n_step: int = 1,
        gamma: float = 1.0,
        length: int = 1,
        rewards: Array | None = None,
    ) -> Batch:
        """The sequences of `length` steps that start at these rows. `rewards` replaces its own."""

        def tensor(array: Array) -> Tensor:
            return torch.from_numpy(array).to(device)

        def read(name: str, rows: Array) -> Tensor:
            return tensor(self.columns[name].take(rows, 0))

        rows, valid = (firsts, None) if length == 1 else self._sequences(firsts, length)
        rewards = self.columns["reward"] if rewards is None else rewards
        lasts, reward, discount = self._sum_rewards(rewards, rows, n_step, gamma)
        masked = ["forbidden"] * self._masked
        following = dict(self._following([*self.sensors, *masked], lasts))
        return Batch(
            [read(name, rows) for name in self.sensors],
            Actions(read("continuous", rows), read("discrete", rows)),
            read("forbidden", rows) if masked else None,
            read("memory", firsts) if self.columns["memory"].size else None,
            None if valid is None else tensor(valid),
            length,
            reward=tensor(reward),
            terminated=read("terminated", lasts),
            discount=tensor(discount),
            next_obs=[tensor(following[name]) for name in self.sensors],
            next_forbidden=tensor(following["forbidden"]) if masked else None,
        )

    def contents(self, most_bytes: float = math.inf) -> dict[str, tuple[Array, Array]]:
        """Each stored array, and its newest rows that fit into so many bytes, oldest first."""
        rows = self.newest(len(self))
        row_bytes, last_bytes = (
            sum(array[:1].nbytes for array in part.values())
            for part in (self.columns, self.last_obs)
        )
        sizes = row_bytes + last_bytes * self.columns["ends"][rows]
        rows = rows[np.cumsum(sizes[::-1])[::-1] <= most_bytes]
        slots = self._slot[rows[self.columns["ends"][rows]]]
        lasts = {f"last_{name}": (array, slots) for name, array in self.last_obs.items()}
        return {name: (array, rows) for name, array in self.columns.items()} | lasts

    def _sequences(self, firsts: Array, length: int) -> tuple[Array, Array]:
        """Their rows, one sequence after the other, and which of those are not padding."""
        steps = [firsts]
        for _ in range(length - 1):
            steps.append(self._next.take(steps[-1]))
        rows = np.stack(steps, 1)
        return rows.ravel(), (np.diff(rows, prepend=-1) != 0).ravel()

    def _sum_rewards(
        self, rewards: Array, rows: Array, n_step: int, gamma: float
    ) -> tuple[Array, Array, Array]:
        """The last row in each sum, the sum, and the discount of what follows it."""
        reward, discount = rewards.take(rows), np.full(len(rows), gamma, np.float32)
        for _ in range(n_step - 1):
            earlier, rows = rows, self._next.take(rows)
            goes_on = rows != earlier
            reward += goes_on * discount * rewards.take(rows)
            discount[goes_on] *= gamma
        discount[self.columns["terminated"].take(rows)] = 0
        return rows, reward, discount

    def _following(self, names: Iterable[str], rows: Array) -> Iterator[tuple[str, Array]]:
        """For each of these sensors or the mask, its values after each row's step."""
        ends = np.flatnonzero(self.columns["ends"].take(rows))
        next_rows, slots = self._next.take(rows), self._slot.take(rows.take(ends))
        for name in names:
            values = self.columns[name].take(next_rows, 0)
            values[ends] = self.last_obs[name].take(slots, 0)
            yield name, values

    def _link(self, places: Array, lasts: Array) -> None:
        """Links the new rows at `places`. `lasts` are those among them that end a segment."""
        firsts, ends = np.append(0, lasts[:-1] + 1), places[lasts]
        self._next[places] = (places + 1) % self.capacity
        self._next[ends] = ends

        numbers = []
        episodes, overs = (
            self.columns[name][ends].tolist() for name in ("episode", "episode_over")
        )
        for last, episode, over in zip(lasts.tolist(), episodes, overs, strict=True):
            numbers.append(self._latest.take(episode, -1))
            if not over:
                self._latest.keep(episode, self.added + last)
        earlier = np.array(numbers) % self.capacity  # the row before each segment
        oldest = max(0, self.added + len(places) - self.capacity)
        linked = np.flatnonzero(np.array(numbers) >= oldest)
        # Steps may have been dropped in between, and then the observations do not meet.
        for name, last_obs in self.last_obs.items():
            last = last_obs[self._slot[earlier[linked]]]
            first = self.columns[name][places[firsts[linked]]]
            # Vectors that were computed from observations may be rounded differently.
            same = np.isclose(last, first, 1e-5, 1e-5) if last.ndim == 2 else last == first
            linked = linked[same.all(tuple(range(1, same.ndim)))]
        self._next[earlier[linked]] = places[firsts[linked]]

        if self._sequence_length > 1:
            before = dict(zip(linked.tolist(), earlier[linked].tolist(), strict=True))
            for segment, rows in enumerate(np.split(places, firsts[1:])):
                self._number(rows, before.get(segment))

    def _number(self, rows: Array, before: int | None) -> None:
        """Cuts an episode into sequences from its start, which is where memory is empty."""
        first = 0 if before is None else self._position[before] + 1
        self._position[rows] = (first + np.arange(len(rows))) % self._sequence_length
        self._longest = min(self._sequence_length, max(self._longest, int(first) + len(rows)))
        self._starts = None

    def _take_slots(self, count: int) -> list[int]:
        if (missing := count - len(self._free_slots)) > 0:
            before = len(self.last_obs["forbidden"])
            after = min(self.capacity, max(2 * before, before + missing))
            self._slots_needed = max(self._slots_needed, after)
            self._require_memory(self.columns)
            self.last_obs = {name: _resized(old, after) for name, old in self.last_obs.items()}
            self._free_slots[:0] = range(before, after)
        slots = self._free_slots[-count:]
        del self._free_slots[-count:]
        return slots

    def _widen(self, name: str) -> None:
        if (narrow := self.columns[name]).dtype == np.uint8:
            self._require_memory(self.columns | {name: widen(narrow[:0])})
            wide = np.empty(narrow.shape, np.float32)
            for piece in pieces(np.arange(len(self))):
                wide[piece] = widen(narrow[piece])
            self.columns[name], self.last_obs[name] = wide, widen(self.last_obs[name])

    def _require_memory(self, columns: Mapping[str, Array]) -> None:
        sizes = {name: c.itemsize * math.prod(c.shape[1:]) for name, c in columns.items()}
        lasts = sum(sizes[name] for name in self.last_obs) * self._slots_needed // self.capacity
        check_buffer(self.capacity, sum(sizes.values()) + lasts + 12)


def pieces(rows: Array) -> Iterator[Array]:
    """A few at a time, so that no copy is as large as the buffer."""
    return (rows[i : i + _ROWS_PER_PIECE] for i in range(0, len(rows), _ROWS_PER_PIECE))


def _resized(array: Array, rows: int) -> Array:
    resized = np.empty((rows, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    return resized


def _draw(below: int, count: int) -> Array:
    return torch.randint(below, (count,)).numpy()  # torch's generator is the one that is seeded
