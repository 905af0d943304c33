"""Plays players against each other in one game, round after round, with no reset in between."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from envbridge_client.layout import Layout
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps
from envbridge_server import Game, Turn, Welcome
from envbridge_server.episodes import MOST_PATIENCE, Episode
from envbridge_trainer.acting.agent_tracker import EpisodeListener, Followed
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.acting.events import Rivalry
from envbridge_trainer.acting.policy import ActingPolicy, PolicyOutput
from envbridge_trainer.acting.referee import Ending, Referee
from envbridge_trainer.acting.winners import GameRules, prize, who_won
from envbridge_trainer.data import Array, Seating
from envbridge_trainer.evaluation.evaluator import DemoRecorder, PlayingHandler
from envbridge_trainer.evaluation.policies import EvalPolicy, random_policy
from envbridge_trainer.evaluation.scores import Tally

log = logging.getLogger(__name__)

# A game has no sides if none have shown in so many stretches of messages that hold an ending.
_MOST_STRETCHES, _STRETCH = 150, 6


@dataclass(eq=False)
class Player:
    name: str
    source: EvalPolicy
    made: dict[str, ActingPolicy | str] = field(default_factory=dict)  # as `policy_for` gave them


class _Endings(NamedTuple):
    """Those of one message."""

    own: list[Outcome]  # of the first side
    counted: list[bool]  # for each of those
    others: list[Outcome]


@dataclass(eq=False)
class Round:
    """`first` plays the game's first side, and `second` all others, for `size` games.

    As in `eval`, those that count are the first to begin. A group of agents plays one game.
    """

    first: Player
    second: Player
    size: int
    outcomes: list[Outcome] = field(default_factory=list)  # one for each game, of the first side
    endings: list[_Endings] = field(default_factory=list)
    open: set[Hashable] = field(default_factory=set)

    def tally(self, on_points: bool) -> Tally:
        """The first player's."""
        batches = self.endings
        if len({len(each.own) / max(0.5, len(each.others)) for each in batches}) > 1:
            # A game's endings come in different messages, so those of a message are not rivals.
            whole = _Endings([], [], [])
            for each in batches:
                whole.own.extend(each.own)
                whole.counted.extend(each.counted)
                whole.others.extend(each.others)
            prizes = [prize(each) for each in (*whole.own, *whole.others)]
            batches = [whole._replace(others=[]) if min(prizes) < 0 < max(prizes) else whole]
        rows = [who_won(b.own, b.others, on_points)[b.counted] for b in batches if b.own]
        return Tally(*np.concatenate(rows).sum(0).round(6).tolist())


class Pairing(NamedTuple):
    first: Player
    second: Player
    by_side: dict[str, Tally]  # the first player's, by the name of the side that it played
    repeats: bool  # whether each side's games all had the same length and score

    @property
    def tally(self) -> Tally:
        return Tally(*np.sum(list(self.by_side.values()), 0).tolist())


class _Lineup:
    """One team of one behavior, as an `ActingPolicy` whose rows may have different players.

    Its memory is as wide as the widest player's, and each uses the first columns.
    """

    version = 0

    def __init__(
        self, name: str, spec: BehaviorSpec, layout: Layout | None, players: Sequence[Player]
    ) -> None:
        self.name, self._spec, self._layout = name, spec, layout
        self.able = [each for each in players if not self.obstacle(each)]
        self.memory_size = max((self._policy(each).memory_size for each in self.able), default=0)
        self.rows: list[Player] = []  # for the next decision

    def obstacle(self, player: Player) -> str:
        """Why the player cannot play this behavior, if it cannot."""
        if self.name not in player.made:
            player.made[self.name] = player.source.policy_for(self.name, self._spec, self._layout)
        return made if isinstance(made := player.made[self.name], str) else ""

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        actions = self._spec.action_spec.empty_action(len(self.rows))
        following = None if memory is None else np.zeros_like(memory)
        for player in dict.fromkeys(self.rows):
            policy = self._policy(player)
            rows, size = np.flatnonzero([each is player for each in self.rows]), policy.memory_size
            output = policy.choose(
                [batch[rows] for batch in obs],
                None if forbidden is None else forbidden[rows],
                memory[rows, :size] if size and memory is not None else None,
            )
            actions.continuous[rows] = output.for_game.continuous
            actions.discrete[rows] = output.for_game.discrete
            if following is not None and output.memory is not None:
                following[rows, :size] = output.memory
        return PolicyOutput(actions, actions.continuous, following)

    def _policy(self, player: Player) -> ActingPolicy:
        if cause := self.obstacle(player):
            raise EnvbridgeError(f"{player.name} cannot play {self.name!r}. {cause}")
        policy = player.made[self.name]
        assert not isinstance(policy, str)
        return policy


class Tournament(PlayingHandler):
    """Finds the game's sides, and then plays the rounds that `plan` gives, each when it is due.

    With `contest` True, two teams are taken to be sides at once, and with False none are sought.
    Players that the plan adds must need no more memory than `players` do.
    """

    def __init__(
        self,
        players: Sequence[Player],
        plan: Callable[["Tournament"], Iterator[Round]],
        welcome: Welcome,
        contest: bool | None,
        behavior: str | None = None,
        recorder: DemoRecorder | None = None,
    ) -> None:
        super().__init__(welcome, leading(players).settings.limits, behavior, recorder)
        self.seating: Seating | None = None  # once the plan has begun, None means no sides
        self.random = Player("random", random_policy(welcome.seed))
        self._players, self._plan, self._contest = players, plan(self), contest
        self._lineups: dict[str, _Lineup] = {}  # by full name
        self._referee, self._scouted, self._rules = Referee(), set[int](), GameRules()
        self._rng = np.random.default_rng(welcome.seed)
        self._round: Round | None = None  # None while the sides are sought
        self._done, self._unplayed = False, ""
        block, behaviors = leading(players).run_state.get("self_play", {}).get("seating", Seating())
        self._trained_seating, self._first_side = Seating(block, tuple(behaviors)), 0
        self._acting, self._exchange = ("", 0), 0  # the behavior and team that are being answered
        self._message = _Endings([], [], [])
        self._seats: dict[Episode, Hashable] = {}  # each running episode's group, or itself
        self._members: Counter[Hashable] = Counter()
        # In turns, one player's episode may begin in a game that the last round's players began.
        # So none counts until each that was running at the change has had another turn.
        self._unsettled: set[Episode] = set()
        self._counts = False

    @property
    def complete(self) -> bool:
        return self._done

    def progress(self) -> list[str]:
        if (now := self._round) is None:
            return ["Finding out which agents play against each other."]
        names = f"{now.first.name} against {now.second.name}" if self.seating else now.first.name
        return [f"{names}: {len(now.outcomes)} of {now.size} games."]

    def pairing(self, first: Player, second: Player, games: int) -> Generator[Round, None, Pairing]:
        """For a plan: half of the games on each side, unless a player can play only one."""
        if self.seating is None:
            raise EnvbridgeError(
                self._unplayed
                or "The game has no two sides that play against each other. Give each side its own "
                "team id. In Godot, put rivals next to each other in the scene tree, or give each "
                "side a policy_name. End their episodes together, with the higher reward for the "
                "winner. Against an opponent that is part of the game, use `envbridge eval`."
            )
        orders = (first, second), (second, first)
        obstacles = [self._obstacle(*order) for order in orders]
        if all(obstacles):
            raise EnvbridgeError(obstacles[0])
        by_side, repeats = {}, True
        for swapped in (n for n in range(2) if not obstacles[n]):
            size = games if any(obstacles) else math.ceil(games / 2)
            yield (played := Round(*orders[swapped], size))
            tally = played.tally(self._rules.on_points)
            by_side[self._side_name(not swapped)] = tally.reversed() if swapped else tally
            repeats &= len({(each.transitions, each.total) for each in played.outcomes}) == 1
        return Pairing(first, second, by_side, repeats)

    def update(self, followed: Followed) -> None:
        """As the listener of every tracker."""
        news, (decisions, terminals, _) = followed.episodes, followed.steps
        outcomes, now = iter(followed.outcomes), self._round
        for episode, agent in zip(news.ended, terminals.agent_id.tolist(), strict=True):
            if episode is not None:
                self._end(episode, agent, next(outcomes))
        self._unsettled.difference_update(news.deciding)
        for row, episode in enumerate(news.deciding if news.begun else ()):
            if episode in self._seats:
                continue
            agent, group = int(decisions.agent_id[row]), int(decisions.group_id[row])
            seat = self._seats[episode] = (episode.game, episode.team, group) if group else episode
            self._members[seat] += 1
            block = self.seating.block if self.seating and not group else 0
            is_new = self._members[seat] == 1 and not (block and agent % block)
            has_room = now and len(now.outcomes) + len(now.open) < now.size
            if now and has_room and is_new and self._counts and self._is_first(agent):
                now.open.add(seat)

    def abandon(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if (seat := self._leave(episode)) not in self._members and self._round:
                self._round.open.discard(seat)

    def _policy_for(
        self, full_name: str, spec: BehaviorSpec, layout: Layout | None
    ) -> ActingPolicy | str:
        lineup = _Lineup(split_behavior_name(full_name)[0], spec, layout, self._players)
        if not lineup.able:
            cause = lineup.obstacle(self._players[0])
            self._unplayed = f"No player can play {lineup.name!r}. {cause}"
            return cause
        return self._lineups.setdefault(full_name, lineup)

    def _listener_for(self, full_name: str, spec: BehaviorSpec) -> EpisodeListener:
        return self

    def _add_behaviors(self, game: Game, announced: dict[str, BehaviorSpec]) -> None:
        super()._add_behaviors(game, announced)
        if self._round is None:
            for name in sorted(announced.keys() & self._scored().keys()):
                self._referee.announce(game.id, *split_behavior_name(name))
            self._seek_sides(game)

    def _play(self, turn: Turn) -> dict[str, ActionBuffers]:
        game = turn.game
        self._exchange = game.exchanges
        self._unsettled = {
            each
            for each in self._unsettled
            if each.game != game.id or game.exchanges - each.last_exchange < MOST_PATIENCE
        }
        self._counts = not self._unsettled
        actions = super()._play(turn)
        endings, self._message = self._message, _Endings([], [], [])
        if self._round is None:
            self._referee.advance(game.id, game.exchanges)
            if endings.own:
                self._scouted.add(game.exchanges // _STRETCH)
        elif self._counts and (endings.own or endings.others):
            self._round.endings.append(endings)
            if len(self._round.outcomes) == self._round.size:
                self._next_round()
        return actions

    def _act(self, game: Game, name: str, steps: BehaviorSteps) -> ActionBuffers:
        self._acting = split_behavior_name(name)
        if lineup := self._lineups.get(name):
            lineup.rows = [self._player(lineup, agent) for agent in steps.decisions]
        return super()._act(game, name, steps)

    def _player(self, lineup: _Lineup, agent: int) -> Player:
        if self._behavior not in (None, lineup.name):
            return lineup.able[0]
        if self._round:
            return self._round.first if self._is_first(agent) else self._round.second
        # Two perfect players would only draw, which shows no sides. So each slips now and then.
        return self.random if self._rng.random() < 0.2 else lineup.able[0]

    def _seek_sides(self, game: Game) -> None:
        if not (teams := {team for _, team in self._scored().values()}):
            return
        trained = self._trained_seating
        for event in self._referee.take_events():
            if isinstance(event, Rivalry) and event.competes:
                self.seating = event.seating
        if self._contest and len(teams) > 1:
            self.seating = Seating()
        elif self._contest and (trained.block or len(self._sides(trained)) > 1):
            self.seating = trained
        hopeless = len(self._scouted) > (_MOST_STRETCHES if self._referee.watches(game.id) else 0)
        if self.seating:
            self._first_side = min(self._sides(self.seating))
        if self.seating or self._contest is False or hopeless:
            self._next_round()

    def _next_round(self) -> None:
        self._unsettled = set(self._seats)
        self._counts = not self._unsettled
        if following := next(self._plan, None):
            self._round = following
        else:
            self._done = True

    def _end(self, episode: Episode, agent: int, outcome: Outcome) -> None:
        seat, now = self._leave(episode), self._round
        if outcome.outlived:
            return
        self._rules.add(outcome)
        if now is None:
            ending = Ending(*self._acting, agent, 0, self._exchange, outcome, None)
            self._referee.add(episode.game, ending)
        if not self._is_first(agent):
            self._message.others.append(outcome)
            return
        self._message.own.append(outcome)
        self._message.counted.append(now is not None and seat in now.open)
        if now and seat in now.open:
            now.open.remove(seat)
            now.outcomes.append(outcome)

    def _leave(self, episode: Episode) -> Hashable:
        self._unsettled.discard(episode)
        seat = self._seats.pop(episode)
        self._members[seat] -= 1
        if not self._members[seat]:
            del self._members[seat]
        return seat

    def _scored(self) -> dict[str, tuple[str, int]]:
        """The behavior and the team, by full name."""
        return {n: split_behavior_name(n) for n, each in self._trackers.items() if each.listener}

    def _sides(self, seating: Seating) -> set[int]:
        return {seating.side(*own, 0) for own in self._scored().values()}

    def _is_first(self, agent: int) -> bool:
        """For an agent of the behavior and team that are acting."""
        return not self.seating or self.seating.side(*self._acting, agent) == self._first_side

    def _names_on(self, first: bool) -> list[str]:
        assert self.seating is not None
        return [
            name
            for name, own in sorted(self._scored().items())
            if self.seating.block or (self.seating.side(*own, 0) == self._first_side) == first
        ]

    def _obstacle(self, first: Player, second: Player) -> str:
        for player, names in ((first, self._names_on(True)), (second, self._names_on(False))):
            for lineup in map(self._lineups.__getitem__, names):
                if cause := lineup.obstacle(player):
                    return f"{player.name} cannot play {lineup.name!r}. {cause}"
        return ""

    def _side_name(self, first: bool) -> str:
        assert self.seating is not None
        if self.seating.block:
            return "the first side" if first else "the second side"
        own = map(split_behavior_name, self._names_on(first))
        names = (name if self.seating.behaviors else f"team {team}" for name, team in own)
        return " and ".join(dict.fromkeys(names))


def leading(players: Sequence[Player]) -> EvalPolicy:
    """The first that has a run or a checkpoint. The game gets its settings."""
    sources = [each.source for each in players]
    return next((each for each in sources if each.checkpoints or each.folder), sources[0])


def round_robin(
    players: Sequence[Player], games: int, results: list[Pairing], tournament: Tournament
) -> Iterator[Round]:
    """A plan in which each plays each. It adds to `results` as it goes."""
    for first, second in combinations(players, 2):
        results.append((yield from tournament.pairing(first, second, games)))
