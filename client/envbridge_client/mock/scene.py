"""What a scene must say about itself, and the rules that it supplies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_client.sensors import Sensor, whole_number
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.side_channels import ParametersReader, StatsWriter
from envbridge_protos.specs import ActionSpec

Array = NDArray[Any]

_CHANNEL_SHADES = np.array(["██", "▒▒", "░░"])


class Outcome(NamedTuple):
    """Of one physics step, per agent."""

    reward: Array
    terminated: Array
    group_reward: Array | None = None


class Scene(ABC):
    """The world of one behavior's agents, a row each. The first line of a docstring is its help."""

    name: ClassVar[str]
    behavior: ClassVar[str]
    actions: ClassVar[ActionSpec]
    target: ClassVar[float]  # a mean episode reward that takes everything the scene is about
    default_agents: ClassVar[int] = 32
    team: ClassVar[int] = 0
    decision_period: ClassVar[int] = 1
    max_step: ClassVar[int | None] = None  # physics steps until an episode is interrupted
    sensors: Sequence[Sensor]
    config: dict[str, Any]  # ML-Agents' settings for a behavior, which reach the target

    def __init__(self, agents: int | None = None) -> None:
        self.agents = whole_number(self.default_agents if agents is None else agents, 1, "agents")
        self.stage(np.random.default_rng(0), ParametersReader(), StatsWriter())

    def stage(
        self, rng: np.random.Generator, parameters: ParametersReader, stats: StatsWriter
    ) -> None:
        """Puts the scene into a game, whatever it has played before."""
        self.rng, self.parameters, self.stats = rng, parameters, stats
        self.build()

    def parts(self) -> Sequence["Scene"]:
        """One scene per behavior and team."""
        return (self,)

    def run_config(self) -> dict[str, Any]:
        """A whole configuration, ready to be saved as YAML."""
        return {"behaviors": {part.behavior: part.config for part in self.parts()}}

    @abstractmethod
    def build(self) -> None:
        """Allocates the state."""

    @abstractmethod
    def begin(self, rows: Array) -> None:
        """Starts an episode for the agents at these indices."""

    @abstractmethod
    def observe(self) -> list[Array]:
        """Per sensor, [agents, ...]."""

    @abstractmethod
    def advance(self, continuous: Array, discrete: Array, decided: Array) -> Outcome:
        """One physics step. Agents that have not just `decided` repeat their last action."""

    @abstractmethod
    def expert(self, obs: Sequence[Array], ids: Array) -> ActionBuffers:
        """A scripted policy that reaches the target, from what these agents see."""

    def forbidden(self) -> Array | None:
        return None

    def present(self, tick: int) -> Array | None:
        """Who is in the world, or None for all. An agent that comes back has a new id."""
        return None

    def groups(self) -> Array | None:
        """Each agent's group id, where 0 is none."""
        return None

    def own_score(self) -> float | None:
        """For a scene in which the mean reward does not tell how well it is played."""
        return None

    def deciding(self, tick: int) -> Array:
        return np.full(self.agents, tick % self.decision_period == 0)

    def draw(self) -> str:
        """The first agent's situation, as text."""
        lines = []
        for sensor, batch in zip(self.sensors, self.observe(), strict=True):
            seen = batch[0].astype(float)
            if seen.ndim == 3:
                lit = seen.max(axis=0) > seen.max() / 2
                shades = np.where(lit, _CHANNEL_SHADES[seen.argmax(axis=0) % 3], "· ")
                lines += [f"{sensor.spec.name}:", *map("".join, shades)]
            else:
                text = np.array2string(seen, precision=2, sign=" ", floatmode="fixed")
                lines += [f"{sensor.spec.name}:", text]
        return "\n".join(lines)


def ppo_config(
    *,
    learning_rate: float = 0.01,
    batch_size: int = 128,
    buffer_size: int = 256,
    beta: float = 0.001,
    gamma: float = 0.9,
    max_steps: int = 50_000,
    **network: Any,
) -> dict[str, Any]:
    """Settings for a small scene: a small network and large, frequent updates."""
    return {
        "trainer_type": "ppo",
        "hyperparameters": {
            "batch_size": batch_size,
            "buffer_size": buffer_size,
            "learning_rate": learning_rate,
            "learning_rate_schedule": "linear",
            "beta": beta,
            "num_epoch": 3,
        },
        "network_settings": {"hidden_units": 32, "num_layers": 1, **network},
        "reward_signals": {"extrinsic": {"gamma": gamma, "strength": 1.0}},
        "time_horizon": 64,
        "max_steps": max_steps,
        "summary_freq": max_steps // 25,
    }
