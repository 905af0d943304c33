"""Any game, as a PettingZoo parallel environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from envbridge_server.envs.agent_stepper import AgentKey, AgentStep, AgentStepper
from envbridge_server.envs.base_env import BaseEnv
from envbridge_server.envs.exception import UnityActionException
from envbridge_server.envs.gym_extra import gym_extra
from envbridge_server.envs.gym_spaces import GymActions, UnityGymException

with gym_extra():
    from gymnasium import Space
    from gymnasium.spaces import Box, Tuple
    from pettingzoo import ParallelEnv

__all__ = ["UnityParallelEnv"]

ByAgent = dict[str, Any]


class UnityParallelEnv(ParallelEnv):  # type: ignore[misc]
    """PettingZoo lets no agent come back, so one whose episode ended idles until `reset`.

    An agent that has not asked for a decision shows its latest observation, earns 0, and has
    `deciding` false in its info. Its action is ignored.
    """

    render_mode = None

    def __init__(self, env: BaseEnv, seed: int | None = None) -> None:
        self.metadata = {"name": "envbridge", "render_modes": []}
        self.side_channel = {type(c).__name__: c for c in getattr(env, "side_channels", ())}
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self._env = env
        self._closed = False
        self._stepper = AgentStepper(env)
        self._layouts: dict[str, GymActions] = {}
        self._latest: dict[AgentKey, AgentStep] = {}  # Of the living agents.
        self._finished: set[AgentKey] = set()
        self._seeds = np.random.default_rng(seed)
        self.reset()

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """The seed goes to the action spaces. The game took its own from `UnityEnvironment`."""
        self._stepper.reset()
        self._latest, self._finished = {}, set()
        self.possible_agents.clear()
        self._take_decisions()
        for name in self.action_spaces.keys() - self.possible_agents:
            del self.action_spaces[name], self.observation_spaces[name]
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
            for name in self.possible_agents:
                self._seed_space(name)
        observations, _, _, _, infos = self._report(self._latest, {})
        return observations, infos

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self._latest:
            raise UnityGymException("Every agent has finished. Call reset() before step().")
        if unknown := actions.keys() - self.action_spaces.keys():
            raise UnityActionException(f"No agent is named {unknown.pop()!r}. See `agents`.")
        rows = {
            agent: self._layouts[agent.behavior].to_game(actions[_name(agent)])
            for agent in self._stepper.decisions.keys() & self._latest.keys()
            if _name(agent) in actions
        }
        endings: dict[AgentKey, AgentStep] = {}
        decisions: dict[AgentKey, AgentStep] = {}
        while self._latest and not decisions:  # Episodes also end between decisions.
            self._stepper.step(rows)
            rows = {}
            for agent, ending in self._stepper.endings.items():
                if self._latest.pop(agent, None):
                    endings[agent] = ending
                    self._finished.add(agent)
            if self._latest:
                decisions = self._take_decisions()
        return self._report(decisions, endings)

    def render(self) -> None:
        """The game draws itself."""

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._env.close()

    def _take_decisions(self) -> dict[AgentKey, AgentStep]:
        decisions = {a: e for a, e in self._stepper.decisions.items() if a not in self._finished}
        for agent in decisions:
            if agent not in self._latest:
                self._admit(agent)
        self._latest |= decisions
        return decisions

    def _admit(self, agent: AgentKey) -> None:
        name, spec = _name(agent), self._env.behavior_specs[agent.behavior]
        self.possible_agents.append(name)
        if name not in self.action_spaces:
            layout = self._layouts.setdefault(agent.behavior, GymActions(spec.action_spec))
            boxes = [Box(-np.inf, np.inf, s.shape, np.float32) for s in spec.observation_specs]
            self.observation_spaces[name] = boxes[0] if len(boxes) == 1 else Tuple(boxes)
            self.action_spaces[name] = layout.space()
            self._seed_space(name)

    def _seed_space(self, name: str) -> None:
        self.action_spaces[name].seed(int(self._seeds.integers(2**31)))

    def _report(
        self, decisions: dict[AgentKey, AgentStep], endings: dict[AgentKey, AgentStep]
    ) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self.agents = [_name(agent) for agent in self._latest]
        observations, rewards, terminations, truncations, infos = {}, {}, {}, {}, {}
        for agent, entry in (self._latest | endings).items():
            name, sensors = _name(agent), entry.obs
            observations[name] = sensors[0] if len(sensors) == 1 else tuple(sensors)
            terminations[name], truncations[name] = entry.terminated, entry.truncated
            infos[name] = self._layouts[agent.behavior].info(entry) | {
                "behavior_name": agent.behavior,
                "deciding": agent in decisions,
            }
            if agent in decisions or agent in endings:
                rewards[name] = entry.reward
            else:
                rewards[name] = infos[name]["group_reward"] = 0.0
        return observations, rewards, terminations, truncations, infos


def _name(agent: AgentKey) -> str:
    return f"{agent.behavior}?agent_id={agent.id}"
