"""Unity's step loop: when agents decide, repeat their action, end, appear and vanish."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from envbridge_client.behavior import Behavior
from envbridge_client.errors import ResetRequested
from envbridge_client.mock.scene import Array, Scene
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.errors import ProtocolError
from envbridge_protos.side_channels import ParametersReader, StatsWriter

SCORED_EPISODES = 200


class Brain(Protocol):
    """Where a behavior's entries go and its actions come from: a `Behavior`, or a stand-in."""

    def request(
        self, obs: Sequence[Array], *, ids: Array, reward: Array, forbidden: Array | None
    ) -> None: ...

    def end(
        self, obs: Sequence[Array], *, ids: Array, reward: Array, interrupted: Array
    ) -> None: ...

    @property
    def actions(self) -> ActionBuffers: ...


class Academy:
    """Steps a scene. `exchange` sends what the brains have queued, and may raise ResetRequested."""

    def __init__(
        self,
        scene: Scene,
        brain_for: Callable[[Scene], Brain],
        exchange: Callable[[], None],
        seed: int,
        parameters: ParametersReader,
        stats: StatsWriter,
    ) -> None:
        rng = np.random.default_rng(seed % 2**32)
        ids = itertools.count()  # one counter for all behaviors
        for part in scene.parts():
            part.stage(rng, parameters, stats)
        self.behaviors = [MockAgents(part, brain_for(part), ids) for part in scene.parts()]
        self.resets = 0
        self._scene = scene
        self._exchange = exchange
        self._tick = 0

    @property
    def steps(self) -> int:
        """Decisions made so far, by all agents."""
        return sum(agents.steps for agents in self.behaviors)

    @property
    def score(self) -> float | None:
        """Recent episodes' mean reward, with the group's, of the behavior that does worst."""
        if not all(agents.returns for agents in self.behaviors):
            return None
        if (score := self._scene.own_score()) is not None:
            return score
        return min(sum(agents.returns) / len(agents.returns) for agents in self.behaviors)

    def reached(self, target: float) -> bool:
        """A few lucky episodes do not count."""
        enough = all(len(agents.returns) == SCORED_EPISODES for agents in self.behaviors)
        return enough and (self.score or 0.0) >= target

    def tick(self) -> bool:
        """One physics step. Returns whether it took an exchange."""
        for agents in self.behaviors:
            agents.request(self._tick)
        self._tick += 1
        talks = any(agents.has_entries for agents in self.behaviors)
        if talks:
            try:
                self._exchange()
            except ResetRequested:
                self.resets += 1
                self._tick = 0
                for agents in self.behaviors:
                    agents.reset()
            else:
                for agents in self.behaviors:
                    agents.receive()
        for agents in self.behaviors:
            agents.act()
        return talks


class MockAgents:
    """What Unity's Agent class keeps for each agent of one behavior."""

    def __init__(self, scene: Scene, brain: Brain, ids: Iterator[int]) -> None:
        self.scene = scene
        self.steps = 0
        self.episodes = 0
        self.returns: deque[float] = deque(maxlen=SCORED_EPISODES)
        self.has_entries = False
        self._brain = brain
        self._new_ids = ids
        count, spec = scene.agents, scene.actions
        self._ids = np.zeros(count, np.int64)
        self._present = np.zeros(count, bool)
        self._deciding = np.zeros(count, bool)
        self._has_decided = np.zeros(count, bool)  # in this episode
        self._unsent_reward = np.zeros(count)
        self._unsent_group_reward = np.zeros(count)
        self._episode_reward = np.zeros(count)
        self._age = np.zeros(count, np.int64)
        self._continuous = np.zeros((count, spec.continuous_size), np.float32)
        self._discrete = np.zeros((count, spec.discrete_size), np.int32)
        self._branch_starts = np.cumsum((0, *spec.discrete_branches))[:-1]
        self._forbidden: Array | None = None

    def request(self, tick: int) -> None:
        self._come_and_go(tick)
        self._deciding = self.scene.deciding(tick) & self._present
        rows = self._deciding.nonzero()[0]
        if not len(rows):
            return
        forbidden = self.scene.forbidden()
        self._forbidden = None if forbidden is None else forbidden[rows]
        self._brain.request(
            [batch[rows] for batch in self.scene.observe()],
            ids=self._ids[rows],
            reward=self._unsent_reward[rows],
            forbidden=self._forbidden,
            **self._take_group_fields(rows),
        )
        self._unsent_reward[rows] = 0
        self._has_decided[rows] = True
        self.has_entries = True

    def receive(self) -> None:
        self.has_entries = False
        rows = self._deciding.nonzero()[0]
        if len(rows):
            actions = self._brain.actions
            self._check(actions, self._ids[rows])
            self._continuous[rows] = actions.continuous
            self._discrete[rows] = actions.discrete
            self.steps += len(rows)

    def reset(self) -> None:
        """As in Unity: no done entries, the same ids, and unsent reward is kept."""
        self.has_entries = False
        self._deciding[:] = False
        self._begin(self._present.nonzero()[0])

    def act(self) -> None:
        outcome = self.scene.advance(self._continuous, self._discrete, self._deciding)
        reward, terminated = outcome.reward * self._present, outcome.terminated
        self._unsent_reward += reward
        self._episode_reward += reward
        if outcome.group_reward is not None:
            self._unsent_group_reward += outcome.group_reward * self._present
            self._episode_reward += outcome.group_reward * self._present
        self._age += 1
        over = terminated
        if self.scene.max_step is not None:
            over = terminated | (self._age >= self.scene.max_step)
        rows = (over & self._present).nonzero()[0]
        if len(rows):
            self._end(rows, interrupted=~terminated)
            self._begin(rows)

    def _take_group_fields(self, rows: Array) -> dict[str, Any]:
        groups = self.scene.groups()
        if groups is None or not isinstance(self._brain, Behavior):  # only a trainer needs them
            return {}
        fields = {"group": groups[rows], "group_reward": self._unsent_group_reward[rows]}
        self._unsent_group_reward[rows] = 0
        return fields

    def _come_and_go(self, tick: int) -> None:
        present = self.scene.present(tick)
        if present is None:
            present = np.ones_like(self._present)
        if (present == self._present).all():
            return
        self._end((self._present & ~present).nonzero()[0], interrupted=np.zeros_like(present))
        arrivals = (present & ~self._present).nonzero()[0]
        self._ids[arrivals] = list(itertools.islice(self._new_ids, len(arrivals)))
        self._unsent_reward[arrivals] = self._unsent_group_reward[arrivals] = 0
        self._present = present.copy()
        self._begin(arrivals)

    def _end(self, rows: Array, interrupted: Array) -> None:
        rows = rows[self._has_decided[rows]]  # Unity sends no second done before a decision
        if not len(rows):
            return
        self._brain.end(
            [batch[rows] for batch in self.scene.observe()],
            ids=self._ids[rows],
            reward=self._unsent_reward[rows],
            interrupted=interrupted[rows],
            **self._take_group_fields(rows),
        )
        self.returns.extend(self._episode_reward[rows].tolist())
        self.episodes += len(rows)
        self._unsent_reward[rows] = 0
        self._has_decided[rows] = False
        self.has_entries = True

    def _begin(self, rows: Array) -> None:
        for column in (self._continuous, self._discrete, self._episode_reward, self._age):
            column[rows] = 0
        self._has_decided[rows] = False
        self.scene.begin(rows)

    def _check(self, actions: ActionBuffers, ids: Array) -> None:
        """Unity would hand these to the game's code unchecked; a test should hear of them."""

        def refuse(wrong: Array, values: Array, fault: str) -> None:
            if wrong.any():
                row = wrong.any(axis=1).argmax()
                raise ProtocolError(
                    f"Agent {ids[row]} of {self.scene.behavior!r} got the action "
                    f"{values[row].tolist()}, which is {fault}."
                )

        continuous, discrete = actions.continuous, actions.discrete
        refuse(~np.isfinite(continuous), continuous, "not finite")
        sizes = self.scene.actions.discrete_branches
        refuse((discrete < 0) | (discrete >= sizes), discrete, f"outside the branches {sizes}")
        if self._forbidden is not None:
            chosen = np.arange(len(ids))[:, None], discrete + self._branch_starts
            refuse(self._forbidden[chosen], discrete, "masked")
