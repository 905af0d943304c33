"""One behavior's teams in self-play: one is recorded, and the others play with frozen weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.agent_tracker import AgentTracker, Decided, Part
from envbridge_trainer.acting.decisions import LoadablePolicy
from envbridge_trainer.data.weights import Lineup, Weights

PolicyMaker = Callable[[Weights], LoadablePolicy]


class Teams:
    """Follows the run's lineups, and counts each team's steps. It decides nothing."""

    def __init__(
        self, lineup: Lineup, spec: BehaviorSpec, learners: AgentTracker, make_policy: PolicyMaker
    ) -> None:
        self.learning = lineup.learning_team
        self.opponents: dict[int, AgentTracker] = {}
        self._behavior, self._spec = lineup.behavior, spec
        self._learners = learners
        self._make_policy = make_policy
        self._frozen: dict[int, LoadablePolicy] = {}
        self._steps: Counter[int] = Counter()
        self.follow(lineup)

    def follow(self, lineup: Lineup) -> None:
        """New weights take over in mid-episode. A new learning team starts with new episodes."""
        if lineup.learning_team != self.learning:
            self.learning = lineup.learning_team
            self._learners.forget()
            self.opponents.pop(self.learning, None)
        for team, weights in lineup.opponents.items():
            if team in self._frozen:
                self._frozen[team].load(weights)
            else:
                self._frozen[team] = self._make_policy(weights)
            self._cast_of(team).policy = self._frozen[team]

    def decide(self, parts: Sequence[Part]) -> Decided:
        """One forward pass for each team."""
        places: defaultdict[int, list[int]] = defaultdict(list)
        for place, part in enumerate(parts):
            places[part.team].append(place)
        replies: dict[int, ActionBuffers | None] = {}
        decisions: dict[int, Decided] = {}
        for team, own in sorted(places.items()):
            decisions[team] = self._cast_of(team).decide([parts[place] for place in own])
            replies.update(zip(own, decisions[team].replies, strict=True))
        in_order = [replies[place] for place in range(len(parts))]
        return Decided(in_order, partial(self._record, decisions))

    def take_steps(self) -> dict[int, int]:
        """By team, since the last call. A team that has only just asked is there with 0."""
        steps, self._steps = self._steps, Counter()
        return dict(steps)

    def _record(self, decisions: dict[int, Decided]) -> None:
        for team, decided in decisions.items():
            cast = self._cast_of(team)
            before = cast.transitions
            decided.record()
            self._steps[team] += cast.transitions - before
            if cast is not self._learners:
                cast.outcomes.clear()

    def _cast_of(self, team: int) -> AgentTracker:
        if team == self.learning:
            return self._learners
        if team not in self.opponents:
            policy, limits = self._learners.policy, self._learners.limits
            self.opponents[team] = AgentTracker(
                self._behavior, self._spec, policy, None, limits=limits
            )
        return self.opponents[team]
