"""A game whose agents share one behavior and decide together, as a Gymnasium vector."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_server.envs.agent_stepper import AgentKey, AgentStep, AgentStepper
from envbridge_server.envs.base_env import BaseEnv
from envbridge_server.envs.exception import UnityActionException
from envbridge_server.envs.gym_extra import gym_extra
from envbridge_server.envs.gym_spaces import GymActions, GymObservations, UnityGymException

with gym_extra():
    from gymnasium.vector import AutoresetMode, VectorEnv
    from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

__all__ = ["UnityVectorEnv"]


class UnityVectorEnv(VectorEnv[Any, Any, Any]):
    """Each agent is one environment. The game restarts its episodes itself, in the same step."""

    def __init__(
        self,
        unity_env: BaseEnv,
        uint8_visual: bool = False,
        flatten_branched: bool = False,
        allow_multiple_obs: bool = False,
        action_space_seed: int | None = None,
    ) -> None:
        self._env = unity_env
        self._stepper = AgentStepper(unity_env)
        self._stepper.reset()
        self._slots = dict(self._stepper.decisions)  # Each agent's pending decision, by index.
        self._behavior = next(iter(self._slots)).behavior
        self.num_envs = len(self._slots)
        self._assign_slots()
        spec = unity_env.behavior_specs[self._behavior]
        self._actions = GymActions(spec.action_spec, flatten_branched)
        self._observations = GymObservations(
            spec.observation_specs, uint8_visual, allow_multiple_obs
        )
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_action_space = self._actions.space()
        self.single_action_space.seed(action_space_seed)
        self.single_observation_space = self._observations.space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            raise UnityGymException("A game resets all its agents at once. Leave out reset_mask.")
        super().reset(seed=seed)
        self._stepper.reset()
        self._assign_slots()
        return self._observe()

    def step(
        self, actions: Any
    ) -> tuple[Any, NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]:
        rows = [self._actions.to_game(row) for row in iterate(self.action_space, actions)]
        if len(rows) != self.num_envs:
            raise UnityActionException(f"Got {len(rows)} actions for {self.num_envs} agents.")
        before = self._slots
        self._stepper.step(dict(zip(before, rows, strict=True)))
        endings = self._stepper.endings
        while not self._stepper.decisions:  # Episodes also end between decisions.
            self._stepper.step({})
            endings = self._stepper.endings | endings
        self._assign_slots()

        observations, infos = self._observe()
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), np.bool_)
        for slot, (agent, last) in enumerate(before.items()):
            if ending := endings.get(agent):
                rewards[slot] = ending.reward
                terminated[slot], truncated[slot] = ending.terminated, ending.truncated
                infos = self._add_final(infos, ending, slot)
            elif agent in self._slots:
                rewards[slot] = self._slots[agent].reward
            else:  # It vanished without an ending.
                truncated[slot] = True
                infos = self._add_final(infos, last, slot)
        return observations, rewards, terminated, truncated, infos

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()

    def _assign_slots(self) -> None:
        """Agents keep their slots. A newcomer takes the slot of one that has gone."""
        decisions: dict[AgentKey, AgentStep] = self._stepper.decisions
        behaviors = sorted({self._behavior, *(agent.behavior for agent in decisions)})
        if len(decisions) != self.num_envs or len(behaviors) > 1:
            raise UnityGymException(
                f"UnityVectorEnv needs {self.num_envs} agents of one behavior that decide "
                f"together, but {len(decisions)} of {behaviors} asked. Give them the same "
                "Decision Period and Decision Step, or use UnityParallelEnv."
            )
        newcomers = (agent for agent in decisions if agent not in self._slots)
        agents = [agent if agent in decisions else next(newcomers) for agent in self._slots]
        self._slots = {agent: decisions[agent] for agent in agents}

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        infos: dict[str, Any] = {}
        for slot, entry in enumerate(self._slots.values()):
            infos = self._add_info(infos, self._actions.info(entry), slot)
        rows = [self._observations.from_game(entry) for entry in self._slots.values()]
        space = self.single_observation_space
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, rows, batch), infos

    def _add_final(self, infos: dict[str, Any], entry: AgentStep, slot: int) -> dict[str, Any]:
        final = {
            "final_obs": self._observations.from_game(entry),
            "final_info": self._actions.info(entry),
        }
        return self._add_info(infos, final, slot)
