"""The values that pass between acting and learning: behaviors, segments, weights and credits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.specs import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)
from envbridge_protos.steps import widen

Array = NDArray[Any]

State = TypeVar("State")

LATEST, RANDOM = -1, 0  # opponents in self-play, beside the snapshots, whose serials begin at 1

# If a game leaves just after a segment was cut, no later segment ends that episode and frees it.
_MOST_CARRIED_BYTES = 2**26
_BYTES_PER_ENTRY = 512  # about what Python needs for one, beside the state's own values

_LARGEST_SIDE = 24  # of an image after shrinking
_MOST_CHANNELS_WITH_NEIGHBORS = 7  # keypoints grow with the square of the channels
_FEWEST_CELLS, _MOST_CELLS = 30, 256  # of a board. A smaller one needs no convolution.


@dataclass(frozen=True)
class BehaviorFound:
    """A game has announced a new behavior. Its turns wait until the run accepts or rejects it."""

    behavior: str
    spec: BehaviorSpec
    team: int
    # What the message that announced it shows.
    agents: int = 0
    in_groups: bool = False
    # These two tell which kind of model the game's engine can load.
    package_version: str = ""
    action_descriptions: tuple[str, ...] = ()
    shows_board: bool = False


def same_shapes(first: BehaviorSpec, second: BehaviorSpec) -> bool:
    return first.action_spec == second.action_spec and _sensors(first) == _sensors(second)


def spec_in(blueprint: Mapping[str, Any]) -> BehaviorSpec:
    """The sensors and actions that a policy's blueprint was made for."""
    sensors = [
        ObservationSpec(
            shape=tuple(sensor["shape"]),
            dimension_property=tuple(map(DimensionProperty, sensor["dimension_property"])),
            observation_type=ObservationType(sensor["observation_type"]),
            name=sensor["name"],
        )
        for sensor in blueprint["sensors"]
    ]
    actions = ActionSpec(blueprint["continuous_size"], tuple(blueprint["discrete_branches"]))
    return BehaviorSpec(sensors, actions)


def describe(spec: BehaviorSpec) -> str:
    """As in: observations (8) (3, 84, 84), 2 continuous actions and branches (3, 2)."""
    actions = spec.action_spec
    branches = ", ".join(map(str, actions.discrete_branches))
    return (
        f"observations {' '.join(_sensors(spec)) or '(none)'}, "
        f"{actions.continuous_size} continuous actions and branches ({branches})"
    )


def step_bytes(spec: BehaviorSpec) -> int:
    """About what one step takes in a buffer, if its images are 8-bit."""
    seen = (math.prod(s.shape) * (1 if s.kind == "image" else 4) for s in spec.observation_specs)
    continuous, branches = spec.action_spec
    return sum(seen) + 4 * continuous + 8 * len(branches) + sum(branches) + 16


def vector_sensor(name: str, size: int) -> ObservationSpec:
    return ObservationSpec((size,), (DimensionProperty.NONE,), ObservationType.DEFAULT, name)


def reduced_sensors(sensors: Sequence[ObservationSpec]) -> list[ObservationSpec]:
    """As a compact network keeps them: large images shrunk, then each image's keypoints."""
    reduced = list(sensors)
    for i, sensor in enumerate(sensors):
        if sensor.kind == "image":
            channels, *sides = sensor.shape
            small = (math.ceil(side / block_side(side)) for side in sides)
            reduced[i] = sensor._replace(shape=(channels, *small))
            size = channels * (channels * patch_side(channels) ** 2 + 2)
            reduced.append(vector_sensor(f"keypoints of {sensor.name}", size))
    return reduced


def board_sensors(sensors: Sequence[ObservationSpec]) -> list[int]:
    """Those that have the shape of a game board."""

    def fits(sensor: ObservationSpec) -> bool:
        if sensor.kind == "image":
            sides = sensor.shape[1:]
            return math.prod(sides) <= _MOST_CELLS and max(sides) <= _LARGEST_SIDE
        return sensor.kind == "vector" and _FEWEST_CELLS <= sensor.shape[0] <= _MOST_CELLS

    return [i for i, sensor in enumerate(sensors) if fits(sensor)]


def block_side(side: int) -> int:
    """How many pixels along an image's side are averaged into one."""
    return math.ceil(side / _LARGEST_SIDE)


def patch_side(channels: int) -> int:
    """Of the square of cells around each channel that its keypoints describe."""
    return 3 if channels <= _MOST_CHANNELS_WITH_NEIGHBORS else 1


def _sensors(spec: BehaviorSpec) -> list[str]:
    return [
        f"{'goal' * bool(sensor.observation_type.value)}({', '.join(map(str, sensor.shape))})"
        for sensor in spec.observation_specs
    ]


@dataclass(frozen=True)
class Groupmates:
    """What an agent's groupmates saw and did at each of N transitions, as a table of K entries.

    A groupmate that did not decide in the same message is represented by its latest decision.
    """

    obs: tuple[Array, ...]  # per sensor, [K, ...]
    continuous: Array  # [K, c]
    discrete: Array  # [K, b]
    entries: Array  # [N, G], the table's rows for each decision's groupmates, padded with -1
    reward: Array  # [N], the sum of their own rewards since that decision
    last_entries: Array  # [S, G], the same for each segment's last_obs
    outlived: Array  # [S], the agent has ended, and its group goes on

    @staticmethod
    def join(parts: Sequence["Groupmates"]) -> "Groupmates":
        width = max(part.entries.shape[1] for part in parts)
        firsts = np.cumsum([0, *(len(part.continuous) for part in parts[:-1])])

        def renumbered(entries: Array, first: int) -> Array:
            padding = (0, 0), (0, width - entries.shape[1])
            return np.pad(np.where(entries < 0, -1, entries + first), padding, constant_values=-1)

        moved = [
            replace(
                part,
                entries=renumbered(part.entries, first),
                last_entries=renumbered(part.last_entries, first),
            )
            for part, first in zip(parts, firsts, strict=True)
        ]
        return Groupmates(**_joined_columns(moved))


@dataclass(frozen=True)
class Segments:
    """S segments of one behavior, concatenated, with N transitions in all.

    A segment is one agent's consecutive decisions. Those of one episode arrive in order.
    """

    obs: tuple[Array, ...]  # per sensor, [N, ...]; not normalized; images as bytes if that is exact
    forbidden: Array  # [N, choices], the action mask
    memory: Array  # [N, M], the policy's, before each decision
    continuous: Array  # [N, c], as sampled: not clipped or scaled for the game
    discrete: Array  # [N, b]
    reward: Array  # [N], earned since that action
    group_reward: Array  # [N]
    group: Array  # [N], 0 for none
    exchange: Array  # [N], the number of the game's message that asked for the decision
    version: Array  # [N], of the weights that decided

    lengths: Array  # [S]
    last_obs: tuple[Array, ...]  # per sensor, [S, ...]; never the next episode's
    last_forbidden: Array  # [S, choices], the action mask that goes with last_obs
    terminated: Array  # [S], nothing follows; any other segment bootstraps from last_obs
    episode_over: Array  # [S], no later segment will continue it
    episode: Array  # [S], unique in the run
    game: Array  # [S]
    team: Array  # [S]

    groupmates: Groupmates | None = None  # only for an algorithm that learns from them
    # [N], the joint log-probability of the action, over all its dimensions and branches, under the
    # weights that chose it. None for demonstrations.
    log_prob: Array | None = None

    def __len__(self) -> int:
        return len(self.reward)

    @staticmethod
    def join(parts: Sequence["Segments"]) -> "Segments":
        return Segments(**_joined_columns(parts))


def _joined_columns(parts: Sequence[Segments] | Sequence[Groupmates]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for column in fields(parts[0]):
        values = [getattr(part, column.name) for part in parts]
        if isinstance(values[0], tuple):
            columns[column.name] = tuple(map(join_observations, zip(*values, strict=True)))
        elif isinstance(values[0], Groupmates):
            columns[column.name] = Groupmates.join(values)
        elif all(value is not None for value in values):
            columns[column.name] = np.concatenate(values)
    return columns


def join_observations(batches: Sequence[Array]) -> Array:
    """One sensor's batches as one, which stays 8-bit only if all of them are."""
    if len(batches) == 1:
        return batches[0]
    if any(batch.dtype != batches[0].dtype for batch in batches):
        batches = [widen(batch) for batch in batches]
    return np.concatenate(batches)


def no_observations(shape: Sequence[int]) -> Array:
    """An empty batch of a sensor's most compact type."""
    return np.zeros((0, *shape), np.uint8 if len(shape) == 3 else np.float32)


class Carry(Generic[State]):
    """State that the learner keeps for an episode from one of its segments to the next."""

    def __init__(self, state_bytes: int = 0) -> None:
        self._most = _MOST_CARRIED_BYTES // (_BYTES_PER_ENTRY + state_bytes)
        self._states: dict[int, State] = {}

    def take(self, episode: int, default: State) -> State:
        return self._states.pop(episode, default)

    def keep(self, episode: int, state: State) -> None:
        self._states[episode] = state
        if len(self._states) > self._most:
            del self._states[next(iter(self._states))]


@dataclass(frozen=True)
class Weights:
    """A whole policy, normaliser included."""

    behavior: str
    version: int
    blueprint: dict[str, Any]
    tensors: dict[str, Array]


class Seating(NamedTuple):
    """Which side of a game an agent is on. By default, that is its team."""

    # For games that have no team ids, as Godot's have not.
    block: int = 0  # two sides alternate among the agents' ids, so many agents at a time
    behaviors: tuple[str, ...] = ()  # each of these is a side

    def side(self, behavior: str, team: int, agent: int) -> int:
        if self.block:
            return agent // self.block % 2
        return (*self.behaviors, behavior).index(behavior) if self.behaviors else team


@dataclass(frozen=True)
class TeamPolicies:
    """In self-play, who plays a behavior's episodes that begin from now on."""

    behavior: str
    seating: Seating
    learning_side: int | None = None  # it has the current policy; with None, every side has
    # The other sides have this one, and their steps are not recorded.
    opponent: int = LATEST
    weights: Weights | None = None  # None for `RANDOM`


@dataclass(frozen=True)
class Credits:
    """For one behavior. The totals count from the start of the run's process."""

    behavior: str
    wanted: int  # total steps that actors may send before they are throttled
    earned: float  # while throttled, actors take one step for each unit by which this grows
    grain: int  # actors send this many steps at once, and may be as many steps ahead
