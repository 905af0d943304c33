"""The real league, with games decided by a formula in place of played."""

import numpy as np

from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.events import OpponentResult, StepsTaken
from envbridge_trainer.data import TeamPolicies, Weights
from envbridge_trainer.metrics.progress import BehaviorProgress
from envbridge_trainer.metrics.ratings import expected_share
from envbridge_trainer.metrics.scores import Returns
from envbridge_trainer.run.league import League
from envbridge_trainer.settings import BehaviorSettings

STEPS_IN_A_GAME = 10  # of each side


def weights(name, value):
    return Weights(name, 0, {}, {"w": np.full(2, value, "f")})


def value_of(lineup):
    """What `weights` was given for the opponent. None for random play."""
    return lineup.weights and float(lineup.weights.tensors["w"][0])


def behavior(name, auto=False, **self_play):
    settings = BehaviorSettings.model_validate({"self_play": self_play})
    progress = BehaviorProgress(
        name, BehaviorSpec((), ActionSpec(1, ())), settings, {} if auto else None
    )
    progress.begin(0, training=True)
    return progress


def by_strength(own, other):
    """A policy's value is its true rating above random play."""
    return own - (other or 0.0)


def in_a_circle(own, other):
    """Rock, paper and scissors, by the value's remainder. Random play ties with each."""
    return 0.0 if other is None else [0, 600, -600][round(own - other) % 3]


class Simulation:
    """One behavior on two sides. `policy` gives its value at each step."""

    def __init__(self, files, policy, lead=by_strength, auto=True, advantage=0, seed=0):
        self.league, self.progress = League(files, None, seed), behavior("A", auto)
        self.progress.diagnosis.improved = bool(policy(0))  # as for weights from elsewhere
        self.league.note_weights(weights("A", policy(0)))
        self.lineup = self.league.enter(self.progress, 0)
        self.ratings, self.bests, self.warned = [], [], []
        self._policy, self._lead, self._advantage = policy, lead, advantage
        self._auto = auto  # ML-Agents' schedule swaps opponents after 200 games
        self._rng = np.random.default_rng(seed)

    @property
    def rating(self):
        return self.progress.standing.rating

    def run(self, steps):
        """Until that step, or until training would stop."""
        progress = self.progress
        while progress.step < steps and not progress.is_over:
            self._play(games=max(25, progress.step // 8000) if self._auto else 201)
            if progress.summary_is_due():
                progress.summarize(0, 0)
                self.ratings.append(self.rating.mean)
                self.warned.append("loses-to-past" in [each.kind for each in progress.findings()])
                if progress.take_new_best()[0]:
                    self.league.keep_as_best("A")
                    self.bests.append(self._policy(progress.step))
                progress.judge_trend()
        return self

    def train_on(self, **settings):
        changes = {"max_steps": 10**9, "summary_freq": 10_000} | settings
        self.progress.settings = self.progress.settings.model_copy(update=changes)
        return self

    def _play(self, games):
        lineup, progress, own = self.lineup, self.progress, self._policy(self.progress.step)
        self.league.note_weights(weights("A", own))
        if (side := lineup.learning_side) is not None:
            lead = self._lead(own, value_of(lineup)) + self._advantage * (1 - 2 * side)
            wins = float(self._rng.binomial(games, expected_share(lead)))
            self.league.rate(
                [OpponentResult("A", side, "A", 1 - side, lineup.opponent, wins, games)]
            )
        each_side, episodes = games * STEPS_IN_A_GAME, games * (2 if side is None else 1)
        steps, outcomes = episodes * STEPS_IN_A_GAME, [Outcome(0, 0, STEPS_IN_A_GAME)] * episodes
        taken = StepsTaken(
            "A", steps, outcomes, None, dict.fromkeys((0, 1), each_side), played=steps
        )
        progress.step += steps
        progress.scores.trend.returns.add(Returns(steps))
        progress.scores.trend.gradient_steps += steps
        for command in self.league.follow(taken, realtime=False):
            if isinstance(command, TeamPolicies):
                self.lineup = command
