"""Steps several copies of an environment, with one exchange for all of them."""

import itertools
import logging
import math
from collections.abc import Callable, Hashable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from envbridge_client.errors import UsageError
from envbridge_client.game import Game
from envbridge_client.gym.loading import make_world
from envbridge_client.gym.spaces import GymSpaces
from envbridge_client.gym.worlds import AgentUpdate, ParallelWorld, World
from envbridge_client.sensors import whole_number

logger = logging.getLogger(__name__)

OnEpisode = Callable[[int, float], object] | None

_AGENTS_IN_A_MESSAGE = 16


def play_copies(env_id: str, game: Game, envs: int | None, on_episode: OnEpisode) -> None:
    count = None if envs is None else whole_number(envs, 1, "The number of environments")
    with ExitStack() as stack:
        worlds = [stack.enter_context(closing(make_world(env_id)))]
        try:
            while len(worlds) < (count or _usual_copies(worlds[0])):
                worlds.append(stack.enter_context(closing(make_world(env_id))))
        except UsageError as error:  # such as one that listens on a fixed port
            if count:
                raise
            logger.warning("Only %d of it can run. %s", len(worlds), error)
        game.run(_Player(game, worlds, on_episode).play)


def _usual_copies(world: World) -> int:
    """Enough to share the cost of a message, unless each would open a window."""
    if getattr(world.env, "render_mode", None) == "human":
        return 1
    at_once = len(world.possible_agents) if isinstance(world, ParallelWorld) else 1
    return math.ceil(_AGENTS_IN_A_MESSAGE / max(1, at_once))


def behavior_names(env_id: str) -> list[str]:
    with closing(make_world(env_id)) as world:
        try:
            reports = world.reset(0)
        except Exception as error:
            raise UsageError(
                f"Resetting {env_id!r} raised {type(error).__name__}: {error}. "
                "reset(seed=...) must return the observation and an info dict."
            ) from error
        first = {report.agent: report for report in reports}
        names = []
        for agent in dict.fromkeys([*world.possible_agents, *first]):
            spaces = GymSpaces(*world.spaces(agent))
            if agent in first:
                spaces.observe([first[agent].observation])
                if spaces.branches:
                    spaces.forbidden(first[agent].mask)
            names.append(world.behavior(agent))
        return list(dict.fromkeys(names))


@dataclass
class _Agent:
    """From its first decision to its episode's end."""

    id: int
    behavior: "_BehaviorAgents"
    copy: int
    latest: AgentUpdate
    earned: float = 0.0


class _BehaviorAgents:
    """The agents of one behavior, in all copies."""

    def __init__(self, game: Game, world: World, agent: Hashable) -> None:
        self._spaces = GymSpaces(*world.spaces(agent))
        self._behavior = self._spaces.layout.declare(game, world.behavior(agent), world.team(agent))
        self.waiting: list[_Agent] = []

    def end(self, agent: _Agent) -> None:
        report = agent.latest
        self._behavior.end(
            self._spaces.observe([report.observation]),
            ids=agent.id,
            reward=_number(report.reward),
            interrupted=not report.terminated,  # where both hold, nothing would have followed
        )

    def request(self) -> None:
        reports = [agent.latest for agent in self.waiting]
        masked = self._spaces.branches and any(report.mask is not None for report in reports)
        self._behavior.request(
            self._spaces.observe([report.observation for report in reports]),
            ids=[agent.id for agent in self.waiting],
            reward=[_number(report.reward) for report in reports],
            forbidden=[self._spaces.forbidden(r.mask) for r in reports] if masked else None,
        )

    def answers(self) -> list[tuple[_Agent, Any]]:
        agents, self.waiting = self.waiting, []
        return list(zip(agents, self._spaces.actions(self._behavior.actions), strict=True))


class _Player:
    def __init__(self, game: Game, worlds: list[World], on_episode: OnEpisode) -> None:
        self._game, self._worlds, self._on_episode = game, worlds, on_episode
        self._behaviors: dict[tuple[str, int], _BehaviorAgents] = {}
        self._behavior_of: dict[Hashable, _BehaviorAgents] = {}  # since comparing spaces is slow
        self._agents: dict[tuple[int, Hashable], _Agent] = {}
        self._ids = itertools.count()
        self._steps = 0
        # Games get consecutive seeds, so seed + copy would give two games the same episodes.
        self._seeds = np.random.default_rng(game.seed % 2**32)

    def play(self) -> None:
        self._agents.clear()
        for behavior in self._behaviors.values():
            behavior.waiting.clear()
        for copy in range(len(self._worlds)):
            self._reset(copy, int(self._seeds.integers(2**31)))
        while True:
            for copy, actions in enumerate(self._decide()):
                self._steps += len(actions)
                if not self._file(copy, self._worlds[copy].step(actions)):
                    self._reset(copy, None)

    def _decide(self) -> list[dict[Hashable, Any]]:
        behaviors = [behavior for behavior in self._behaviors.values() if behavior.waiting]
        for behavior in behaviors:
            behavior.request()
        self._game.step()
        actions: list[dict[Hashable, Any]] = [{} for _ in self._worlds]
        for behavior in behaviors:
            for agent, action in behavior.answers():
                actions[agent.copy][agent.latest.agent] = action
        return actions

    def _reset(self, copy: int, seed: int | None) -> None:
        if not self._file(copy, self._worlds[copy].reset(seed)):
            raise UsageError(
                "The environment has no agents after a reset. Start with at least one."
            )

    def _file(self, copy: int, reports: list[AgentUpdate]) -> bool:
        """Queues the reports, and says whether any of them asks for an action."""
        asked = False
        for report in reports:
            key = copy, report.agent
            agent = self._agents.get(key)
            if agent is None:
                if report.over:
                    continue  # it never had a turn
                number = next(self._ids) % 2**31
                agent = self._agents[key] = _Agent(number, self._behavior_for(*key), copy, report)
            if report.observation is None:
                report = report._replace(observation=agent.latest.observation)
            agent.latest = report
            agent.earned += _number(report.reward)
            if report.over:
                agent.behavior.end(self._agents.pop(key))
                if self._on_episode:
                    self._on_episode(self._steps, agent.earned)
            else:
                agent.behavior.waiting.append(agent)
                asked = True
        return asked

    def _behavior_for(self, copy: int, agent: Hashable) -> _BehaviorAgents:
        if agent in self._behavior_of:
            return self._behavior_of[agent]
        world = self._worlds[copy]
        key = world.behavior(agent), world.team(agent)
        if key not in self._behaviors:
            self._behaviors[key] = _BehaviorAgents(self._game, world, agent)
        if agent in world.possible_agents:  # made-up names may never end
            self._behavior_of[agent] = self._behaviors[key]
        return self._behaviors[key]


def _number(reward: Any) -> float:
    if isinstance(reward, float | int):
        return reward
    if np.size(reward) != 1:
        raise UsageError(f"A reward is {reward!r:.200}. Give one number.")
    return float(np.ravel(reward)[0])
