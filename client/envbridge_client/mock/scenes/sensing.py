"""Aiming scenes whose cue comes through one kind of sensor, so that a blind policy fails."""

from collections.abc import Sequence

import numpy as np

from envbridge_client.errors import UsageError
from envbridge_client.mock.scene import Array, Outcome, ppo_config
from envbridge_client.mock.scenes.aiming import Aiming, one_hot, shot
from envbridge_client.sensors import Sensor
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import ActionSpec

# The smallest picture that each vis_encode_type takes. A larger one only costs time.
_SIDES = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 8}
_ENTITIES = 4
_MEMORY = {"memory_size": 32, "sequence_length": 2}


class Pictured(Aiming):
    """`encoder` picks the vis_encode_type of the config, and a picture that fits it."""

    masked = True

    def __init__(self, agents: int | None = None, encoder: str = "simple") -> None:
        if encoder not in _SIDES:
            raise UsageError(f"There is no encoder {encoder!r}. Choose from {', '.join(_SIDES)}.")
        self.size = _SIDES[encoder]
        network = {**self.config["network_settings"], "vis_encode_type": encoder}
        self.config = {**self.config, "network_settings": network}
        if encoder == "resnet":  # so deep a network loses all its units at the others' rate
            slower = {**self.config["hyperparameters"], "learning_rate": 0.0005}
            self.config = {**self.config, "hyperparameters": slower}
        super().__init__(agents)

    def paint(self, side: Array, color: Array) -> Array:
        """A bright band over the left or right half, in one channel: bool [n, 3, size, size]."""
        axis = np.linspace(-1, 1, self.size)
        band = (side[:, None, None] * axis > 0) & (np.abs(axis) < 0.8)[:, None]
        picture: Array = one_hot(color, 3)[:, :, None, None] & band[:, None]
        return picture

    def side_seen(self, pictures: Array) -> Array:
        balance: Array = pictures.sum(axis=(1, 2)) @ np.linspace(-1, 1, self.size)
        return balance

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return shot([self.side_seen(obs[0])], [obs[0].sum(axis=(2, 3)).argmax(axis=1)])


class CameraScene(Pictured):
    """A PNG camera shows the side by position and the tool by color."""

    name = "camera"
    behavior = "Camera"
    config = ppo_config(learning_rate=0.003, batch_size=64)

    def declare(self) -> list[Sensor]:
        return [Sensor.image(3, self.size, self.size, name="camera")]

    def observe(self) -> list[Array]:
        return [self.paint(self.side[:, 0], self.tool[:, 0]) * np.uint8(255)]


class Grid(Pictured):
    """The camera's picture as a grid of floats that eight bits cannot hold."""

    name = "grid"
    behavior = "Grid"
    config = CameraScene.config

    def declare(self) -> list[Sensor]:
        return [Sensor.image(3, self.size, self.size, png=False, name="grid")]

    def observe(self) -> list[Array]:
        return [self.paint(self.side[:, 0], self.tool[:, 0]) * np.float32(0.9)]


class Crowded(Aiming):
    """Each agent sees a list of entities: one carries a message, the rest are rocks or absent."""

    def build(self) -> None:
        super().build()
        self._messenger = np.zeros(self.agents, np.int64)
        self._rocks = np.zeros((self.agents, _ENTITIES))

    def begin(self, rows: Array) -> None:
        super().begin(rows)
        count = self.rng.integers(1, _ENTITIES + 1, size=len(rows))
        self._messenger[rows] = self.rng.integers(count)
        sizes = self.rng.uniform(0.5, 1, (len(rows), _ENTITIES))
        self._rocks[rows] = sizes * (np.arange(_ENTITIES) < count[:, None])

    def among_rocks(self, message: Array) -> Array:
        """[agents, entities, message size + 1]; the last value is a rock's size."""
        is_messenger = one_hot(self._messenger, _ENTITIES)[..., None]
        rocks = self._rocks[..., None] * ~is_messenger
        return np.concatenate([is_messenger * message[:, None], rocks], axis=2)


class Buffer(Crowded):
    """The cue is one of up to four entities in a buffer sensor."""

    name = "buffer"
    behavior = "Buffer"
    masked = True
    config = ppo_config(learning_rate=0.003, batch_size=64)

    def declare(self) -> list[Sensor]:
        return [Sensor.entities(_ENTITIES, 5)]

    def observe(self) -> list[Array]:
        return [self.among_rocks(self.cue())]

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return self.read_cue(obs[0].sum(axis=1))


class Goal(Aiming):
    """A vector shows the side, and a goal signal names the tool."""

    name = "goal"
    behavior = "Goal"
    masked = True
    config = ppo_config(learning_rate=0.003, batch_size=64, hidden_units=16)

    def declare(self) -> list[Sensor]:
        return [Sensor.goal(3), Sensor.vector(1)]

    def observe(self) -> list[Array]:
        return [one_hot(self.tool[:, 0], 3), self.side]

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return shot(obs[1].T, [obs[0].argmax(axis=1)])


class MemoryScene(Aiming):
    """The cue shows at the first decision only, and the shot that counts is the second."""

    name = "memory"
    behavior = "Memory"
    masked = True
    config = ppo_config(memory=_MEMORY)

    def build(self) -> None:
        super().build()
        self.shots = np.zeros(self.agents, np.int64)
        self._recalled: dict[int, Array] = {}

    def begin(self, rows: Array) -> None:
        super().begin(rows)
        self.shots[rows] = 0

    def while_fresh(self, cue: Array) -> Array:
        shown: Array = cue * (self.shots == 0)[:, None]
        return shown

    def observe(self) -> list[Array]:
        return [self.while_fresh(self.cue())]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        self.shots += decided
        counts = self.shots == 2
        return Outcome(self.judge(continuous, discrete) * counts, counts)

    def recall(self, cues: Array, ids: Array) -> Array:
        """The expert's memory: the last cue that each agent saw."""
        for agent, cue in zip(ids.tolist(), cues, strict=True):
            if cue.any() or agent not in self._recalled:
                self._recalled[agent] = cue
        return np.array([self._recalled[agent] for agent in ids.tolist()])

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        return self.read_cue(self.recall(obs[0], ids))


class Everything(Pictured, Crowded, MemoryScene):
    """Camera, grid, buffer, goal and memory each hold a part of the cue; one sensor is empty.

    Two shots pay half each. For the first, the camera shows the side, the grid the first tool and
    the buffer the second. For the next, the goal names the first tool, and the side is one that a
    hint showed a step earlier.
    """

    name = "everything"
    behavior = "Everything"
    actions = ActionSpec(1, (3, 2))
    target = 0.85
    config = ppo_config(
        learning_rate=0.0015,
        batch_size=64,
        beta=0.01,
        gamma=0.1,
        max_steps=20_000,
        hidden_units=64,
        goal_conditioning_type="none",  # at this rate, each step would remake `hyper`'s weights
        memory={**_MEMORY, "memory_size": 128},
    )

    def declare(self) -> list[Sensor]:
        return [
            Sensor.entities(_ENTITIES, 3, name="buffer"),
            Sensor.image(3, self.size, self.size, name="camera"),
            Sensor.vector(0, name="empty"),
            Sensor.goal(4),
            Sensor.image(3, self.size, self.size, png=False, name="grid"),
            Sensor.vector(1, name="hint"),
        ]

    def build(self) -> None:
        super().build()
        self.next_side = np.ones((self.agents, 1))
        self.sharpness[:] = 1.5

    def begin(self, rows: Array) -> None:
        super().begin(rows)
        self.next_side[rows] = self.rng.choice((-1, 1), (len(rows), 1))

    def observe(self) -> list[Array]:
        fresh, right = self.shots == 0, np.ones(self.agents)
        return [
            self.among_rocks(self.while_fresh(one_hot(self.tool[:, 1], 2))),
            self.paint(self.side[:, 0] * fresh, np.zeros(self.agents)) * np.uint8(255),
            np.zeros((self.agents, 0)),
            one_hot(np.where(fresh, 3, self.tool[:, 0]), 4),
            self.paint(right * fresh, self.tool[:, 0]) * np.float32(0.9),
            self.while_fresh(self.next_side),
        ]

    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        tools = discrete.copy()
        tools[:, 1] = np.where(self.shots == 0, discrete[:, 1], self.tool[:, 1])
        reward = self.judge(continuous, tools) * decided / 2
        self.shots += decided
        rows = (decided & (self.shots == 1)).nonzero()[0]
        self.deal_cue(rows)
        self.side[rows] = self.next_side[rows]
        return Outcome(reward, self.shots == 2)

    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        buffer, camera, _, goal, grid, hint = obs
        side = np.where(hint[:, 0], self.side_seen(camera), self.recall(hint, ids)[:, 0])
        tools = goal[:, :3] + grid.sum(axis=(2, 3)), buffer.sum(axis=1)[:, :2]
        return shot([side], [tool.argmax(axis=1) for tool in tools])
