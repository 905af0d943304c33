"""The game's messages agent by agent, in the order in which things happened to each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envbridge_server.envs.base_env import ActionTuple, BaseEnv, DecisionSteps, TerminalSteps


class AgentKey(NamedTuple):
    behavior: str
    id: int


class AgentStep(NamedTuple):
    """One agent's row of a batch."""

    batch: DecisionSteps | TerminalSteps
    row: int

    @property
    def obs(self) -> list[NDArray[np.float32]]:
        return [sensor[self.row] for sensor in self.batch.obs]

    @property
    def reward(self) -> float:
        return float(self.batch.reward[self.row])

    @property
    def truncated(self) -> bool:
        return isinstance(self.batch, TerminalSteps) and bool(self.batch.interrupted[self.row])

    @property
    def terminated(self) -> bool:
        return isinstance(self.batch, TerminalSteps) and not self.truncated

    @property
    def forbidden(self) -> list[NDArray[np.bool_]] | None:
        """Per branch. None for an ending, and without discrete actions."""
        if isinstance(self.batch, TerminalSteps) or not self.batch.action_mask:
            return None
        return [branch[self.row] for branch in self.batch.action_mask]


class AgentStepper:
    """After each call, an agent's entry in `endings` came before its entry in `decisions`.

    An ending that followed the agent's decision in one message is held back until the next.
    """

    def __init__(self, env: BaseEnv) -> None:
        self._env = env
        self.endings: dict[AgentKey, AgentStep] = {}
        self.decisions: dict[AgentKey, AgentStep] = {}
        self._held_back: dict[AgentKey, AgentStep] = {}

    def reset(self) -> None:
        """Goes on to the first decisions. Endings on the way belong to earlier episodes."""
        self._env.reset()
        self._held_back = {}
        self._read()
        while not self.decisions:
            self.step({})
        self.endings = {}

    def step(self, actions: Mapping[AgentKey, ActionTuple]) -> None:
        """An agent left out idles: zeros, and the first allowed choice of each branch."""
        for agent, entry in self.decisions.items():
            action = actions[agent] if agent in actions else self._idle(agent, entry)
            self._env.set_action_for_agent(agent.behavior, agent.id, action)
        self._env.step()
        self._read()

    def _idle(self, agent: AgentKey, entry: AgentStep) -> ActionTuple:
        action = self._env.behavior_specs[agent.behavior].action_spec.empty_action(1)
        if forbidden := entry.forbidden:
            action.discrete[0] = [branch.argmin() for branch in forbidden]
        return action

    def _read(self) -> None:
        self.endings, self._held_back, self.decisions = self._held_back, {}, {}
        for behavior in self._env.behavior_specs:
            decisions, terminals, late = self._env.get_behavior_steps(behavior)
            for row, agent_id in enumerate(decisions.agent_id.tolist()):
                self.decisions[AgentKey(behavior, agent_id)] = AgentStep(decisions, row)
            for row, agent_id in enumerate(terminals.agent_id.tolist()):
                endings = self._held_back if late is not None and late[row] else self.endings
                # A second ending closes an episode in which we never acted.
                endings.setdefault(AgentKey(behavior, agent_id), AgentStep(terminals, row))
