"""Counts and value ranges of one behavior and team. `findings` interprets them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps, DecisionSteps, TerminalSteps, widen
from envbridge_server.episodes import Episode, Episodes, endings_first
from envbridge_server.observation_sizes import ObservationSizes


class Ranges:
    """The minimum and maximum finite value at each index of an array."""

    def __init__(self, shape: Sequence[int] = ()) -> None:
        self.low = np.full(math.prod(shape), np.inf, np.float32)
        self.high = -self.low
        self.non_finite = 0
        self.first_non_finite = ""

    def add(self, batch: NDArray[Any], ids: NDArray[np.int32]) -> None:
        values = widen(batch).reshape(len(ids), len(self.low))
        finite = np.isfinite(values)
        if not finite.all():
            self.non_finite += int((~finite).sum())
            row, place = np.argwhere(~finite)[0]
            where = f" at index {place}" if batch.ndim > 1 else ""
            self.first_non_finite = (
                self.first_non_finite or f"{values[row, place]}{where} from agent {ids[row]}"
            )
        self.low = np.minimum(self.low, values.min(axis=0, where=finite, initial=np.inf))
        self.high = np.maximum(self.high, values.max(axis=0, where=finite, initial=-np.inf))

    @property
    def span(self) -> tuple[float, float] | None:
        """The minimum and maximum over all indices. None if no finite value came."""
        low, high = self.low.min(initial=np.inf), self.high.max(initial=-np.inf)
        return (float(low), float(high)) if low <= high else None

    @property
    def magnitude(self) -> float:
        return max(map(abs, self.span or (0.0,)))

    @property
    def constant(self) -> list[int]:
        """The indices whose value never changed."""
        return [int(place) for place in np.flatnonzero(self.low == self.high)]


class BehaviorStats:
    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.sensors = [Ranges(sensor.shape) for sensor in spec.observation_specs]
        self.sizes = [ObservationSizes(*each) for each in enumerate(spec.observation_specs)]
        self.reward, self.group_reward = Ranges(), Ranges()
        self.agents: set[int] = set()
        self.episodes = Episodes(Episode)
        self.ended: list[Episode] = []
        self.decisions = self.interrupted = self.stray_endings = 0
        self.unearned_rewards = self.ungrouped_rewards = 0
        branches = spec.action_spec.discrete_branches
        self.closed = [0] * len(branches)  # decisions in which the branch allowed no choice
        self.ever_allowed = [np.zeros(size, bool) for size in branches]

    def add(self, exchange: int, steps: BehaviorSteps) -> None:
        steps = endings_first(steps)
        decisions, terminals, _ = steps
        for batch in (decisions, terminals):
            if len(batch):
                self._measure(batch)
        changes = self.episodes.follow(0, 0, exchange, steps)
        self.decisions += len(decisions)
        self.ended += filter(None, changes.ended)
        self.interrupted += int(terminals.interrupted.sum())
        self.stray_endings += changes.ended.count(None)
        self.unearned_rewards += sum(0 < abs(e.unearned_reward) < math.inf for e in changes.begun)
        for branch, forbidden in enumerate(decisions.action_mask or ()):
            self.closed[branch] += int(forbidden.all(axis=1).sum())
            self.ever_allowed[branch] |= ~forbidden.all(axis=0)

    def _measure(self, batch: DecisionSteps | TerminalSteps) -> None:
        columns = [*batch.compact_obs, batch.reward, batch.group_reward]
        for ranges, column in zip(
            [*self.sensors, self.reward, self.group_reward], columns, strict=True
        ):
            ranges.add(column, batch.agent_id)
        for sizes, column in zip(self.sizes, batch.compact_obs, strict=True):
            sizes.add(column)
        self.agents.update(batch)
        self.ungrouped_rewards += int(((batch.group_id == 0) & (batch.group_reward != 0)).sum())
