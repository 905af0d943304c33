"""A game with one agent, as a Gymnasium environment."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_server.envs.agent_stepper import AgentKey, AgentStep, AgentStepper
from envbridge_server.envs.base_env import BaseEnv
from envbridge_server.envs.gym_extra import gym_extra
from envbridge_server.envs.gym_spaces import (
    GymActions,
    GymObservations,
    UnityGymException,
    to_bytes,
)

with gym_extra():
    from gymnasium import Env
    from gymnasium.envs.registration import EnvSpec

__all__ = ["UnityGymException", "UnityToGymWrapper"]


class UnityToGymWrapper(Env[Any, Any]):
    """A game takes its seed once, from `UnityEnvironment`: `reset(seed=...)` cannot reach it."""

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
    ) -> None:
        self._env = unity_env
        self._closed = False
        self._stepper = AgentStepper(unity_env)
        self._stepper.reset()
        self.name = next(iter(self._stepper.decisions)).behavior
        self._agent, self._entry = self._only_decision()
        self.game_over = False
        self.group_spec = unity_env.behavior_specs[self.name]
        actions = self.group_spec.action_spec
        self.action_size = actions.continuous_size + actions.discrete_size
        self._actions = GymActions(actions, flatten_branched)
        self._observations = GymObservations(
            self.group_spec.observation_specs, uint8_visual, allow_multiple_obs
        )
        self.action_space = self._actions.space()
        self.action_space.seed(action_space_seed)
        self.observation_space = self._observations.space
        self.render_mode = None if self._observations.first_image is None else "rgb_array"
        self.metadata = {"render_modes": [self.render_mode] if self.render_mode else []}
        self.spec = EnvSpec("envbridge/Game", nondeterministic=True)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stepper.reset()
        self._agent, self._entry = self._only_decision()
        self.game_over = False
        return self._observations.from_game(self._entry), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.game_over:
            raise UnityGymException("The episode is over. Call reset() before step().")
        stepper = self._stepper
        stepper.step({self._agent: self._actions.to_game(action)})
        while self._agent not in stepper.endings and not stepper.decisions:
            stepper.step({})
        if self._agent in stepper.endings:
            self._entry, self.game_over = stepper.endings[self._agent], True
        else:
            self._agent, self._entry = self._only_decision()
        entry = self._entry
        observation = self._observations.from_game(entry)
        return observation, entry.reward, entry.terminated, entry.truncated, self._info()

    def action_masks(self) -> NDArray[np.bool_]:
        """All branches joined, true where allowed, as sb3-contrib's MaskablePPO asks."""
        return np.concatenate([np.ones(0, np.bool_), *self._actions.allowed(self._entry)])

    def render(self) -> Any:
        """The first camera's latest frame, as bytes [height, width, 3]."""
        if self._observations.first_image is None:
            return None
        image = to_bytes(self._entry.obs[self._observations.first_image])
        planes = image[-3:] if len(image) % 3 == 0 else image[[-1, -1, -1]]
        return planes.transpose(1, 2, 0)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._env.close()

    def _info(self) -> dict[str, Any]:
        return {"step": self._entry.batch, **self._actions.info(self._entry)}

    def _only_decision(self) -> tuple[AgentKey, AgentStep]:
        agents = list(self._stepper.decisions)
        if len(agents) > 1 or agents[0].behavior != self.name:
            raise UnityGymException(
                "UnityToGymWrapper takes a game with one agent, and this has more. Use "
                "UnityVectorEnv for many agents of one behavior, or UnityParallelEnv for any game."
            )
        return agents[0], self._stepper.decisions[agents[0]]
