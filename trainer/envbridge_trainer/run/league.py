"""Self-play's schedules: which sides learn, whom they play against, and when they are rated.

By default, rounds alternate. In a long one the current policy plays every side, and all of them
learn. In a short one it plays one side, and a snapshot the others. On ML-Agents' schedule, the
teams take turns to learn instead.
"""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from envbridge_trainer.acting.events import OpponentResult, StepsTaken
from envbridge_trainer.data import LATEST, Seating, TeamPolicies, Weights
from envbridge_trainer.metrics.ladder import Ladder
from envbridge_trainer.metrics.progress import BehaviorProgress
from envbridge_trainer.run.opponent_pool import OpponentPool
from envbridge_trainer.settings import SelfPlaySettings
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.opponents import OpponentFiles, PoolState
from envbridge_trainer.workers.messages import Broadcast, Command

log = logging.getLogger(__name__)

# A round against a snapshot lasts for these steps of the current policy, or this share of all so
# far, and for an episode of each agent.
_ROUND_STEPS, _ROUND_SHARE, _ROUND_EPISODES = 250, 1 / 400, 8
_OWN_ROUND_LENGTH = 5  # in those rounds. Both sides count in it, so it has 5 games in 7.
_GROWTH_BETWEEN_FITS = 1.05  # of the games since the last snapshot

# A learning team that is not in the game would keep its turn for ever. It loses it once the
# others have taken this many steps, or `team_change` if that is more, without one of its own.
_ABSENT_AFTER_STEPS = 10_000


class _LeagueState(BaseModel):
    format: Literal[1] = 1
    learning_team: int | None = None  # the side whose turn it is, or was last
    behaviors: dict[str, PoolState] = {}
    seating: Seating = Seating()
    ladder: Ladder = Ladder()


class League:
    """All behaviors that compete."""

    def __init__(self, files: OpponentFiles, state: object, seed: int) -> None:
        """`state` is what `state()` gave an earlier run, or None."""
        try:
            self._state = _LeagueState.model_validate(state or {})
        except ValidationError:
            log.warning("Self-play's saved state is damaged or of a newer format. It starts anew.")
            self._state = _LeagueState()
        self.pools: dict[str, OpponentPool] = {}
        self._weights: dict[str, Weights] = {}  # of all behaviors, since any may come to compete
        self._files, self._ladder = files, self._state.ladder
        self._rng = np.random.default_rng(seed % 2**32)
        self._takes_turns = self._against_snapshot = self._warned_of_one_team = False
        self._round_steps = self._round_episodes = self._steps_without_learner = 0
        self._steps_of_one_team, self._games_at_fit = 0, 0.0

    def had(self, name: str) -> bool:
        """Whether the behavior competed before a resume."""
        return name in self._state.behaviors

    def enter(self, progress: BehaviorProgress, team: int) -> TeamPolicies:
        """Adds a behavior that was first seen in `team`. Its weights must have been noted."""
        state, name = self._state, progress.name
        if state.learning_team is None:
            state.learning_team = state.seating.side(name, team, 0)
        earlier = state.behaviors.get(name)
        if earlier and earlier.error is None:
            log.info("The ELO of %s is measured afresh, against random play and snapshots.", name)
        pool = OpponentPool(progress, self._weights[name], earlier, self._files, self._ladder)
        self.pools[name], state.behaviors[name] = pool, pool.state
        if progress.best_snapshot != pool.state.best:  # the best on disk is from later on
            pool.state.best = None
        if progress.settings.target_reward is not None:
            log.warning("%s is rated and not scored, so its target_reward has no effect.", name)
        takes_turns = _takes_turns(progress)
        self._takes_turns |= takes_turns
        if not pool.snapshots:
            pool.add_snapshot(self._steps(), for_window=takes_turns)
        if earlier is None:
            pool.rate(self._ladder.fit(self._steps()))
        return self._draw(pool) if self._takes_turns else TeamPolicies(name, state.seating)

    def seat(self, seating: Seating) -> list[Command]:
        """Play has shown what the sides are."""
        if seating == self._state.seating:
            return []
        self._state.seating, self._state.learning_team = seating, 0
        self._against_snapshot = False
        for pool in self.pools.values():
            pool.sides.clear()
        if self._takes_turns:
            return [self._draw(each) for each in self.pools.values()]
        return [TeamPolicies(name, seating) for name in self.pools]

    def note_weights(self, weights: Weights) -> None:
        self._weights[weights.behavior] = weights
        if pool := self.pools.get(weights.behavior):
            pool.latest = weights

    def follow(self, taken: StepsTaken, realtime: bool) -> list[Command]:
        """Takes a behavior's latest steps, and gives the commands for the workers that result."""
        pool = self.pools[taken.behavior]
        pool.sides |= taken.team_steps.keys()
        self._warn_of_one_team(sum(taken.team_steps.values()), pool.settings.team_change)
        if self._takes_turns:
            return self._follow_turns(pool, taken.team_steps, realtime)
        if pool.snapshot_is_due and pool.progress.training:
            pool.add_snapshot(self._steps())
            self._games_at_fit = 0.0
        self._round_steps += taken.played
        self._round_episodes += sum(not each.outlived for each in taken.outcomes)
        return self._next_round() if self._round_is_over() else []

    def rate(self, results: Sequence[OpponentResult]) -> None:
        known = [r for r in results if {r.behavior, r.opponent_behavior} <= self.pools.keys()]
        self._ladder.add(known)
        for each in known:
            if each.opponent != LATEST:
                self.pools[each.behavior].state.games_since_best += each.games
        if self._ladder.games > _GROWTH_BETWEEN_FITS * self._games_at_fit:
            self._refit()

    def keep_as_best(self, name: str) -> int:
        """Keeps the latest policy as a snapshot, which later ones must beat. Gives its serial."""
        pool = self.pools[name]
        serial = pool.state.best = pool.add_snapshot(self._steps())
        pool.state.games_since_best = 0.0
        self._refit()
        return serial

    def state(self) -> dict[str, Any] | None:
        """Plain JSON. A behavior may come late, or not at all this time, so all stay in it."""
        return self._state.model_dump(mode="json") if self._state.behaviors else None

    def snapshots(self) -> list[Checkpoint]:
        """The opponents' checkpoints, for the behaviors that have appeared in this run."""
        return [each for pool in self.pools.values() for each in pool.snapshots.values()]

    def _steps(self) -> dict[str, int]:
        return {name: pool.progress.step for name, pool in self.pools.items()}

    def _refit(self) -> None:
        fitted, self._games_at_fit = self._ladder.fit(self._steps()), self._ladder.games
        for pool in self.pools.values():
            pool.rate(fitted)

    def _next_side(self) -> int | None:
        """The side after the one whose turn it is, of those that still train. It may be that."""
        current = self._state.learning_team or 0
        sides = {side for p in self.pools.values() if p.progress.training for side in p.sides}
        return min(sides, key=lambda side: (side <= current, side), default=None)

    def _has_opponents(self) -> bool:
        return len({side for pool in self.pools.values() for side in pool.sides}) > 1

    def _warn_of_one_team(self, steps: int, patience: int) -> None:
        if self._warned_of_one_team or self._has_opponents():
            return
        self._steps_of_one_team += steps
        if self._steps_of_one_team > patience:
            self._warned_of_one_team = True
            log.warning(
                "self_play is set, but only team %d has played, so there is no opponent. Give "
                "the other side another Team Id, and its behavior self_play too.",
                self._state.learning_team,
            )

    def _round_is_over(self) -> bool:
        length, pools = 1 if self._against_snapshot else _OWN_ROUND_LENGTH, self.pools.values()
        steps = max(_ROUND_STEPS, _ROUND_SHARE * sum(pool.progress.step for pool in pools))
        episodes = max(_ROUND_EPISODES, sum(pool.progress.most_agents for pool in pools) / 2)
        return self._round_steps >= length * steps and self._round_episodes >= length * episodes

    def _next_round(self) -> list[Command]:
        """Own rounds lie between the others, so that no game has snapshots on both sides."""
        self._round_steps = self._round_episodes = 0
        seating, side = self._state.seating, self._next_side()
        if self._against_snapshot:
            self._against_snapshot = False
            return [TeamPolicies(name, seating) for name in self.pools]
        if side is None or not self._has_opponents():
            return []
        self._against_snapshot, self._state.learning_team = True, side
        # One draw for all, so that the behaviors of a team are of about the same age.
        fitted, luck = self._ladder.fit(self._steps()), self._rng.random()
        return [self._lineup(pool, pool.draw_hard(fitted, luck)) for pool in self.pools.values()]

    def _follow_turns(
        self, pool: OpponentPool, team_steps: Mapping[int, int], realtime: bool
    ) -> list[Command]:
        learned = sum(n for team, n in team_steps.items() if team == self._state.learning_team)
        opposed = sum(team_steps.values()) - learned
        pool.state.since_snapshot += learned
        pool.state.since_team_change += learned
        pool.since_swap += opposed
        self._steps_without_learner = 0 if learned else self._steps_without_learner + opposed

        if pool.state.since_snapshot > pool.settings.save_steps:
            pool.add_snapshot(self._steps(), for_window=True)
            self._games_at_fit = 0.0
        if self._turn_is_over(pool) and self._change_team():
            lineups: list[Command] = [self._draw(each) for each in self.pools.values()]
            # A match with people in it is not cut short.
            return lineups if realtime else [*lineups, Broadcast(b"", reset=True)]
        return [self._draw(pool)] if pool.since_swap > pool.settings.swap_steps else []

    def _turn_is_over(self, pool: OpponentPool) -> bool:
        turn = pool.settings.team_change
        learners = [each for each in self.pools.values() if self._state.learning_team in each.sides]
        if learners and not any(each.progress.training for each in learners):
            return True
        absent = self._steps_without_learner > max(turn, _ABSENT_AFTER_STEPS)
        return absent or pool.state.since_team_change > turn

    def _change_team(self) -> bool:
        """Lets the next team that is still training learn. False if there is no other."""
        self._steps_without_learner = 0
        for pool in self.pools.values():
            pool.state.since_team_change = 0
        if (side := self._next_side()) in (None, self._state.learning_team):
            return False
        self._state.learning_team = side
        log.info("Team %d is learning now.", side)
        return True

    def _draw(self, pool: OpponentPool) -> TeamPolicies:
        pool.since_swap = 0
        return self._lineup(pool, pool.draw_from_window(self._rng))

    def _lineup(self, pool: OpponentPool, serial: int) -> TeamPolicies:
        state = self._state
        return TeamPolicies(
            pool.name, state.seating, state.learning_team, serial, pool.weights_of(serial)
        )


def explain_self_play(name: str, seating: Seating) -> str:
    sides = "Its teams play against each other"
    if seating.behaviors:
        sides = f"The behaviors {' and '.join(seating.behaviors)} play against each other"
    elif seating.block:
        sides = f"Its agents play against each other, {seating.block} against {seating.block}"
    return (
        f"{name} trains by self-play from now on. {sides}, so its mean reward says nothing. "
        "Watch its ELO, on which random play has 1200."
    )


def _takes_turns(progress: BehaviorProgress) -> bool:
    """ML-Agents' schedule is for its algorithms, and for a config that changes that schedule."""
    settings = progress.settings
    assert settings.self_play is not None
    usual = SelfPlaySettings(initial_elo=settings.self_play.initial_elo)
    changed = settings.self_play.model_dump() != usual.model_dump()
    return changed or not (progress.is_auto or settings.trainer_type == "dsac")
