"""One behavior's sides in self-play: which policy each episode is played with."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_trainer.acting.episodes import Opponent
from envbridge_trainer.acting.policy import ActingPolicy, PolicyOutput
from envbridge_trainer.data import LATEST, Array, TeamPolicies, Weights

PolicyMaker = Callable[[Weights | None], ActingPolicy]  # with no weights, it plays at random


class Teams:
    """Follows the run's `TeamPolicies`, and counts each side's steps."""

    def __init__(self, policies: TeamPolicies, make_policy: PolicyMaker) -> None:
        self.policies = policies
        self._make_policy = make_policy
        self._opponent: Opponent | None = None
        # Running episodes keep theirs alive, and a snapshot that is drawn again joins them.
        self._in_play: WeakValueDictionary[tuple[int, int], Opponent] = WeakValueDictionary()
        self._steps: Counter[int] = Counter()

    def follow(self, policies: TeamPolicies) -> None:
        self.policies, self._opponent = policies, None

    def side(self, team: int, agent: int) -> int:
        return self.policies.seating.side(self.policies.behavior, team, agent)

    def opponent_for(self, team: int, agent: int) -> Opponent | None:
        """For an episode that begins now. None is the current policy."""
        policies = self.policies
        if policies.learning_side is None or self.side(team, agent) == policies.learning_side:
            return None
        if self._opponent is None:
            key = policies.opponent, policies.learning_side
            known = None if policies.opponent == LATEST else self._in_play.get(key)
            self._opponent = known or Opponent(self._make_policy(policies.weights), *key)
            self._in_play[key] = self._opponent
        return self._opponent

    def count(self, team: int, agents: Array) -> None:
        """These agents have each decided."""
        if self.policies.seating.block:
            self._steps.update(self.side(team, agent) for agent in agents.tolist())
        else:
            self._steps[self.side(team, 0)] += len(agents)

    def take_steps(self) -> dict[int, int]:
        """By side, since the last call."""
        steps, self._steps = self._steps, Counter()
        return dict(steps)


class MixedPolicy:
    """An `ActingPolicy` for one batch whose agents have different policies."""

    def __init__(self, current: ActingPolicy, opponents: Sequence[Opponent | None]) -> None:
        self.memory_size, self.version = current.memory_size, current.version
        self._rows: defaultdict[ActingPolicy, list[int]] = defaultdict(list)
        for row, opponent in enumerate(opponents):
            self._rows[opponent.policy if opponent else current].append(row)

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        outputs = [
            policy.choose(
                [sensor[rows] for sensor in obs],
                None if forbidden is None else forbidden[rows],
                None if memory is None else memory[rows],
            )
            for policy, rows in self._rows.items()
        ]
        order = np.argsort(np.concatenate(list(self._rows.values())))

        def joined(parts: Sequence[Array]) -> Array:
            return np.concatenate(parts)[order]

        actions, continuous, memories, log_probs = zip(*outputs, strict=True)
        return PolicyOutput(
            ActionBuffers(
                joined([each.continuous for each in actions]),
                joined([each.discrete for each in actions]),
            ),
            joined(continuous),
            None if memory is None else joined(memories),
            joined(log_probs),
        )
