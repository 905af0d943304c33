"""Records episodes step by step, and keeps the worst, a typical one and the best for the page."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic_core import to_json

from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps, widen
from envbridge_trainer.acting.agent_tracker import Followed
from envbridge_trainer.data import Array
from envbridge_trainer.metrics.observed import as_png

EPISODE_BYTES = 8_000_000  # of one recording
RUNNING_BYTES = 256_000_000  # of all of a behavior's unfinished ones
CANDIDATE_BYTES = 64_000_000  # of the finished ones, any of which may turn out typical

_STEP_OVERHEAD = 1000  # about the bytes of Python's objects for one step
_FEWEST_STEPS = 4
_MOST_VALUES_SHOWN = 256

# From observations, masks and memories, and whether they are consecutive steps, to the values.
Critic = Callable[[Sequence[Array], Array, Array | None, bool], Array | None]


@dataclass(slots=True)
class _Step:
    """A decision or, with no action, the end. Its rewards are those until the next kept step."""

    number: int
    obs: list[Array]
    memory: Array | None
    forbidden: Array | None = None
    action: list[float] | None = None  # the continuous values, then the choices
    reward: float = 0.0
    discounted: float = 0.0


class Recording:
    """One episode. A long one keeps its last steps, and every `stride`-th of the earlier ones."""

    def __init__(self, gamma: float) -> None:
        self.steps: list[_Step] = []
        self.stride = 1
        self.interrupted = False
        self._gamma, self._step_bytes = gamma, 0

    @property
    def bytes(self) -> int:
        return len(self.steps) * self._step_bytes

    def add_decision(self, followed: Followed, row: int, most_bytes: int) -> None:
        decisions, actions = followed.steps.decisions, followed.actions
        assert actions is not None
        memory = None if followed.memory is None else followed.memory[row].copy()
        step = self._add(decisions, row, memory)
        step.forbidden = None if decisions.forbidden is None else decisions.forbidden[row].copy()
        step.action = actions.continuous[row].tolist() + actions.discrete[row].tolist()
        if self.bytes > most_bytes:
            self.thin(most_bytes // self._step_bytes * 3 // 4)

    def add_ending(self, followed: Followed, row: int, memory: Array | None) -> None:
        self.interrupted = bool(followed.steps.terminals.interrupted[row])
        self._add(followed.steps.terminals, row, None if memory is None else memory.copy())

    def thin(self, most: int) -> None:
        most = max(most, _FEWEST_STEPS)
        while len(self.steps) > most:
            recent = self.steps[-max(2, most // 3)].number
            if all(s.number % self.stride == 0 for s in self.steps if s.number < recent):
                self.stride *= 2
            kept = self.steps[:1]
            for step in self.steps[1:]:
                if step.number >= recent or step.number % self.stride == 0:
                    kept.append(step)
                else:
                    last = kept[-1]
                    last.reward += step.reward
                    last.discounted += self._gamma ** (step.number - last.number) * step.discounted
            self.steps = kept

    def as_json(self, spec: BehaviorSpec, critic: Critic | None, most_bytes: int) -> dict[str, Any]:
        """Columns, with an entry for each kept step."""
        while True:
            data = self._columns(spec) | self._expectations(spec, critic)
            size = len(to_json(data, inf_nan_mode="null"))
            if size <= most_bytes or len(self.steps) <= _FEWEST_STEPS:
                return data
            self.thin(int(0.9 * len(self.steps) * most_bytes / size))

    def _add(self, steps: DecisionSteps | TerminalSteps, row: int, memory: Array | None) -> _Step:
        # Copies, since a view would keep the whole message alive.
        obs = [batch[row].copy() for batch in steps.compact_obs]
        number = 0
        if self.steps:
            last = self.steps[-1]
            last.reward = last.discounted = float(steps.reward[row] + steps.group_reward[row])
            number = last.number + 1
        arrays = obs if memory is None else [*obs, memory]
        self._step_bytes = max(self._step_bytes, _STEP_OVERHEAD + sum(a.nbytes for a in arrays))
        self.steps.append(_Step(number, obs, memory))
        return self.steps[-1]

    def _columns(self, spec: BehaviorSpec) -> dict[str, Any]:
        steps, sensors = self.steps, []
        for index, sensor in enumerate(spec.observation_specs):
            shown: dict[str, Any] = {"name": sensor.name or f"sensor {index}"}
            if sensor.kind == "image":
                shown["frames"] = [as_png(step.obs[index]) for step in steps]
            elif sensor.kind != "empty":
                rows = [step.obs[index].ravel()[:_MOST_VALUES_SHOWN] for step in steps]
                shown["values"] = [_short(column) for column in np.transpose(rows)]
            sensors.append(shown | {"shape": list(sensor.shape)})
        actions = np.transpose([step.action for step in steps[:-1]])
        continuous, branches = spec.action_spec
        return {
            "steps": [step.number for step in steps],
            "rewards": _short([step.reward for step in steps[:-1]]),
            "sensors": [each for each in sensors if math.prod(each["shape"])],
            "continuous": [_short(each) for each in actions[:continuous][:_MOST_VALUES_SHOWN]],
            "discrete": actions[continuous:][:_MOST_VALUES_SHOWN].astype(int).tolist(),
            "branches": list(branches),
        }

    def _expectations(self, spec: BehaviorSpec, critic: Critic | None) -> dict[str, Any]:
        """What it expected from each step on, what followed, and each step's surprise.

        The surprise is the TD error: the reward plus the next expectation, less this one.
        """
        steps = self.steps
        if critic is None:
            return {}
        allowed = np.zeros(sum(spec.action_spec.discrete_branches), bool)
        forbidden = np.array([allowed if s.forbidden is None else s.forbidden for s in steps])
        memory = None if steps[0].memory is None else np.array([s.memory for s in steps])
        obs = [_stacked(column) for column in zip(*(step.obs for step in steps), strict=True)]
        if (expected := critic(obs, forbidden, memory, self.stride == 1)) is None:
            return {}
        expected[-1] *= self.interrupted  # after a true ending, nothing follows
        discounts = self._gamma ** np.diff([step.number for step in steps])
        rewards = np.array([step.discounted for step in steps[:-1]])
        followed = [float(expected[-1])]
        for reward, discount in zip(rewards[::-1], discounts[::-1], strict=True):
            followed.append(reward + discount * followed[-1])
        return {
            "gamma": self._gamma,
            "expected": _short(expected),
            "followed": _short(followed[::-1]),
            "surprises": _short(rewards + discounts * expected[1:] - expected[:-1]),
        }


class Recordings:
    """One behavior's finished recordings, by episode number, up to `CANDIDATE_BYTES`."""

    def __init__(self) -> None:
        self._kept: dict[int, Recording] = {}
        self._scores: list[float] = []  # of all episodes, the dropped ones too
        self._bytes = 0

    def __getitem__(self, number: int) -> Recording:
        return self._kept[number]

    def add(self, recording: Recording, score: float) -> None:
        """Episodes are numbered from 0, in the order in which they are added."""
        self._kept[len(self._scores)] = recording
        self._scores.append(score)
        self._bytes += recording.bytes
        if self._bytes > CANDIDATE_BYTES:
            others = self._ranked()[2]
            while self._bytes > CANDIDATE_BYTES * 3 // 4 and len(others) > 1:
                self._bytes -= self._kept.pop(others.pop()).bytes

    def chosen(self) -> dict[str, int]:
        """The numbers of the worst, the typical and the best episode. Each has only one title."""
        if not self._kept:
            return {}
        worst, best, others = self._ranked()
        if worst == best:
            return {"typical": worst}
        return {"worst": worst, **({"typical": others[0]} if others else {}), "best": best}

    def _ranked(self) -> tuple[int, int, list[int]]:
        """The worst, the best, and the others from the nearest to the median."""
        scores, median = self._scores, float(np.median(self._scores))
        order = sorted(self._kept, key=scores.__getitem__)
        others = sorted(order[1:-1], key=lambda number: abs(scores[number] - median))
        return order[0], order[-1], others


def _stacked(column: Sequence[Array]) -> Array:
    """An image may come as bytes at one step, and as floats at another."""
    return np.array([widen(each) for each in column])


def _short(values: Any) -> list[float]:
    return [float(f"{value:.5g}") for value in np.asarray(values).tolist()]
