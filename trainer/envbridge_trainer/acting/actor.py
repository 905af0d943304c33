"""Answers the games' turns, with one forward pass per behavior for all turns that are waiting."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.errors import LimitError, ProtocolError
from envbridge_protos.limits import Limits
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps
from envbridge_server import Game, GameState, Turn
from envbridge_server.episodes import SWEEP_EVERY
from envbridge_trainer.acting.agent_tracker import AgentTracker, TeamSteps
from envbridge_trainer.acting.behavior_actor import BehaviorActor
from envbridge_trainer.acting.events import ActorEvent, FirstGameJoined, SideChannelData, StepsTaken
from envbridge_trainer.acting.policy import idle_actions
from envbridge_trainer.acting.referee import Referee
from envbridge_trainer.data import BehaviorFound, board_sensors, describe, same_shapes

_MOST_QUEUED_BROADCASTS = 1024
_FEWEST_COLUMNS = 6


def check_behavior(
    name: str,
    spec: BehaviorSpec,
    known: Mapping[str, BehaviorSpec],
    limits: Limits,
    carry_over: str,
) -> None:
    """Raises unless a game may bring this behavior to a run that has the `known` ones."""
    if name in known and not same_shapes(known[name], spec):
        raise ProtocolError(
            f"The behavior {name!r} is known with {describe(known[name])}, but this game has "
            f"{describe(spec)}. If it is another kind of agent, give it another name. If you have "
            f"changed the game, stop this run, and keep the agent with: {carry_over}"
        )
    if name not in known and len(known) >= limits.behaviors:
        raise LimitError(
            f"The run has {len(known)} behaviors already. "
            "Raise `behaviors` under `limits` in the config."
        )


@dataclass
class _GameRecord:
    behaviors: dict[str, tuple[str, int]] = field(default_factory=dict)  # full name: name, team
    outbox: deque[bytes] = field(default_factory=lambda: deque(maxlen=_MOST_QUEUED_BROADCASTS))
    must_reset: bool = False
    refusal: str = ""  # if set, the game's next turn is refused with this message


class Actor:
    """Pass turns to `receive`, then call `serve_received`. Use it from one thread at a time.

    It never blocks. A turn that cannot be answered yet is held, so call `serve_held` after anything
    has changed.
    """

    def __init__(self, limits: Limits, realtime: bool = False, carry_over: str = "") -> None:
        self.behaviors: dict[str, BehaviorActor] = {}  # those that have a policy
        self.referee = Referee()
        self.acting_seconds = 0.0
        self._limits, self._realtime, self._carry_over = limits, realtime, carry_over
        self._paused = False
        self._specs: dict[str, BehaviorSpec] = {}  # also of those that wait for a policy
        self._games: dict[Game, _GameRecord] = {}
        self._received: list[Turn] = []
        self._held: list[Turn] = []
        self._held_since = self._held_seconds = 0.0

    @property
    def held_seconds(self) -> float:
        """For how long games have been kept waiting, by the learner or a pause."""
        since = self._held_since
        return self._held_seconds + (time.perf_counter() - since if since else 0.0)

    def add_game(self, game: Game) -> list[ActorEvent]:
        self._games[game] = _GameRecord()
        return [FirstGameJoined()] if len(self._games) == 1 else []

    def remove_game(self, game: Game) -> None:
        self._games.pop(game, None)
        self.referee.forget(game.id)
        for tracker in self._trackers():
            tracker.forget(game.id)

    def receive(self, turn: Turn) -> list[ActorEvent]:
        """Reads a turn's new behaviors and side-channel data, which may affect its reply."""
        step, record = turn.step, self._games[turn.game]
        self._received.append(turn)
        events: list[ActorEvent] = []
        if record.refusal:
            return events
        for full_name in sorted(step.announced):  # the wire's map has no order
            (name, team), spec = split_behavior_name(full_name), step.announced[full_name]
            try:
                check_behavior(name, spec, self._specs, self._limits, self._carry_over)
            except ProtocolError as error:
                turn.refuse(str(error), over_limit=isinstance(error, LimitError))
                return events
            if name not in self._specs:
                self._specs[name] = spec
                events.append(behavior_found(full_name, turn))
            record.behaviors[full_name] = name, team
            self.referee.announce(turn.game.id, name, team)
        if step.side_channel:
            events.append(SideChannelData(turn.game.id, bytes(step.side_channel)))
        return events

    def serve_received(self) -> None:
        self._held += self._received
        self._received = []
        self.serve_held()

    def serve_held(self) -> None:
        """Answers the held turns whose behaviors may act."""
        if not self._held:
            return
        ready = self._take_ready()
        started = time.perf_counter()
        if self._held_since:
            self._held_seconds += started - self._held_since
        self._held_since = started if self._held else 0.0
        if ready:
            self._answer(ready)
            self.acting_seconds += time.perf_counter() - started

    def take_steps(self, only: str | None = None, flush: bool = False) -> list[StepsTaken]:
        """Calls `BehaviorActor.take_steps` for every behavior, or `only` for one."""
        return [
            taken
            for name, behavior in self.behaviors.items()
            if only in (None, name) and (taken := behavior.take_steps(flush))
        ]

    def add_behavior(self, name: str, behavior: BehaviorActor) -> None:
        behavior.paused, behavior.tracker.referee = self._paused, self.referee
        self.behaviors[name] = behavior

    def reject_behavior(self, name: str, message: str) -> None:
        """Refuses the games that have it. If a later game announces it, it is found again."""
        self._specs.pop(name, None)
        for game, record in self._games.items():
            if any(name == own for own, _ in record.behaviors.values()):
                self.refuse_game(game.id, message)

    def refuse_game(self, game_id: int, message: str) -> None:
        """Refuses the game's waiting turn or, if it has none, its next one."""
        for turn in (*self._received, *self._held):
            if turn.game.id == game_id:
                turn.refuse(message)
        for game, record in self._games.items():
            if game.id == game_id:
                record.refusal = record.refusal or message

    def set_paused(self, paused: bool) -> None:
        """Holds the games. In real time they play on, and their steps are dropped."""
        self._paused = paused
        for behavior in self.behaviors.values():
            behavior.paused = paused

    def broadcast(self, side_channel: bytes, reset: bool = False) -> None:
        """Sends data, and perhaps a reset, with every game's next reply."""
        for record in self._games.values():
            record.outbox.append(side_channel)
            record.must_reset |= reset

    def cut_silent_games(self) -> None:
        """Closes the open segments of games that have stopped sending, for the learner to use."""
        for game in self._games:
            if game.state is GameState.PAUSED:
                for tracker in self._trackers():
                    tracker.cut(game.id)

    def _trackers(self) -> list[AgentTracker]:
        return [behavior.tracker for behavior in self.behaviors.values()]

    def _take_ready(self) -> list[Turn]:
        ready: list[Turn] = []
        waiting: list[Turn] = []
        for turn in self._held:
            if turn.answered or (record := self._games.get(turn.game)) is None:
                continue
            if record.refusal:
                turn.refuse(record.refusal)
            elif self._realtime or self._may_answer(turn, record):
                ready.append(turn)
            else:
                waiting.append(turn)
        self._held = waiting
        return ready

    def _may_answer(self, turn: Turn, record: _GameRecord) -> bool:
        for full_name in turn.step.behaviors:
            behavior = self.behaviors.get(record.behaviors[full_name][0])
            if behavior is None or not behavior.may_act:
                return False
        return not self._paused

    def _answer(self, turns: list[Turn]) -> None:
        actions: dict[Turn, dict[str, ActionBuffers]] = {turn: {} for turn in turns}
        asked: defaultdict[str, list[tuple[Turn, str, TeamSteps]]] = defaultdict(list)
        for turn in turns:
            game = turn.game
            for full_name, steps in turn.step.behaviors.items():
                name, team = self._games[game].behaviors[full_name]
                if name in self.behaviors:
                    part = TeamSteps(game.id, team, game.exchanges, steps)
                    asked[name].append((turn, full_name, part))
                else:  # a real-time game does not wait even for the first weights
                    actions[turn][full_name] = idle_actions(self._specs[name], steps.decisions)
        record_calls = []
        for name, requests in asked.items():
            replies, record_steps = self.behaviors[name].decide([part for _, _, part in requests])
            record_calls.append(record_steps)
            for (turn, full_name, _), reply in zip(requests, replies, strict=True):
                if reply is not None:
                    actions[turn][full_name] = reply
        try:
            # Replies go first, so that the games simulate while their steps are recorded.
            sent = [(t.game, t.game.exchanges, self._reply(t, actions[t])) for t in turns]
            for record_steps in record_calls:
                record_steps()
            for game, exchange, was_reset in sent:
                self.referee.advance(game.id, exchange)
                self._close_stale_episodes(game, exchange, was_reset)
        except Exception as error:  # playing on would leave a gap in the middle of a segment
            for turn in turns:
                self._games[turn.game].refusal = f"The trainer failed: {error}"
            raise

    def _reply(self, turn: Turn, actions: dict[str, ActionBuffers]) -> bool:
        """Returns whether the game was reset instead."""
        record = self._games[turn.game]
        side_channel = b"".join(record.outbox)
        record.outbox.clear()
        reset, record.must_reset = record.must_reset, False
        if reset:
            turn.reset(side_channel)
        else:
            turn.answer(actions, side_channel)
        return reset

    def _close_stale_episodes(self, game: Game, exchange: int, was_reset: bool) -> None:
        if was_reset:
            for tracker in self._trackers():
                tracker.forget(game.id)
        elif exchange % SWEEP_EVERY == 0:
            for tracker in self._trackers():
                tracker.sweep(game.id, exchange)


def behavior_found(full_name: str, turn: Turn) -> BehaviorFound:
    (name, team), step = split_behavior_name(full_name), turn.step
    own = [s.decisions for key, s in step.behaviors.items() if split_behavior_name(key)[0] == name]
    agents, in_groups = sum(map(len, own)), any(each.group_id.any() for each in own)
    version = turn.game.hello.package_version
    descriptions = tuple(turn.game.decoder.action_descriptions[full_name])
    spec = step.announced[full_name]
    has_teams = len({split_behavior_name(key)[1] for key in step.announced}) > 1
    board = _shows_board(spec, step.behaviors[full_name].decisions, has_teams)
    return BehaviorFound(name, spec, team, agents, in_groups, version, descriptions, board)


def _shows_board(spec: BehaviorSpec, first: DecisionSteps, has_teams: bool) -> bool:
    """Whether the agents only choose, and see a board's worth of whole numbers.

    Rays that hit nothing are whole numbers too, and so are the grids of action games. So it also
    takes a second team, or a choice for each of the board's cells or columns.
    """
    sensors, (continuous, branches) = spec.observation_specs, spec.action_spec
    boards = [sensors[i] for i in board_sensors(sensors)]
    if continuous or not (boards and len(first)) or any("Ray" in each.name for each in boards):
        return False
    cells = math.prod(boards[0].shape[-2:])
    places = len(branches) == 1 and branches[0] >= _FEWEST_COLUMNS and cells % branches[0] == 0
    return (has_teams or places) and all((x == x.round()).all() for x in first.obs)
