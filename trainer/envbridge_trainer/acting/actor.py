"""The bridge's handler: runs the policies on all that is waiting."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.errors import EnvbridgeError, LimitError, ProtocolError
from envbridge_protos.limits import Limits
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import BehaviorSpec
from envbridge_server import Game, GameState, Turn, Welcome
from envbridge_server.episodes import SWEEP_EVERY
from envbridge_trainer.acting.agent_tracker import AgentTracker, Part
from envbridge_trainer.acting.behavior_actor import BehaviorActor, Progress
from envbridge_trainer.acting.idle import idle_actions
from envbridge_trainer.data.shapes import describe, same_shapes
from envbridge_trainer.data.weights import Lineup

_MOST_QUEUED_BROADCASTS = 1024


class Director(Protocol):
    """Whoever the actor reports to. Its methods are called with the actor's lock held."""

    def welcome(self, game: Game) -> Welcome:
        """What a new game is told."""

    def behavior_found(self, name: str, spec: BehaviorSpec, game: Game) -> None:
        """Answer, now or later, with `Actor.cast` or `Actor.reject`. Raising rejects it too."""

    def side_channel(self, game: Game, data: bytes) -> None:
        """A game sent side-channel data. Raising `ProtocolError` refuses that game."""

    @property
    def progressed(self) -> Callable[[str, Progress], None]:
        """Told when a behavior has made steps, ended episodes or closed segments."""


def objection_to(
    name: str, spec: BehaviorSpec, known: Mapping[str, BehaviorSpec], limits: Limits
) -> ProtocolError | None:
    """Why a game may not bring this behavior to a run that has the `known` ones."""
    if name in known and not same_shapes(known[name], spec):
        return ProtocolError(
            f"The behavior {name!r} is known with {describe(known[name])}, but this game has "
            f"{describe(spec)}. Make them agree, or give this one another name."
        )
    if name not in known and len(known) >= limits.behaviors:
        return LimitError(
            f"The run has {len(known)} behaviors already. "
            "Raise `behaviors` under `limits` in the config."
        )
    return None


@dataclass
class _Seat:
    """What the actor keeps for one game."""

    behaviors: dict[str, tuple[str, int]] = field(default_factory=dict)  # full name: name, team
    outbox: deque[bytes] = field(default_factory=lambda: deque(maxlen=_MOST_QUEUED_BROADCASTS))
    must_reset: bool = False
    fault: str = ""  # why its next turn is refused


class Actor:
    """Never blocks: a turn that cannot be answered yet is held until something changes.

    Callers other than the bridge hold `lock`, and call `serve` after changing a role.
    """

    def __init__(self, director: Director, limits: Limits, realtime: bool = False) -> None:
        self.lock = threading.RLock()
        self.roles: dict[str, BehaviorActor] = {}
        self.first_teams: dict[str, int] = {}  # the team with which each behavior was found
        self.paused = False
        self.acting_seconds = 0.0
        self._director = director
        self._limits = limits
        self._realtime = realtime
        self._specs: dict[str, BehaviorSpec] = {}
        self._seats: dict[Game, _Seat] = {}
        self._held: list[Turn] = []
        self._held_since = self._held_seconds = 0.0
        self._serving = False
        self._last_rejection = ""

    @property
    def held_seconds(self) -> float:
        """For how long games have been kept waiting, by the learner or a pause."""
        since = self._held_since
        return self._held_seconds + (time.perf_counter() - since if since else 0.0)

    @property
    def has_games(self) -> bool:
        return bool(self._seats)

    def joined(self, game: Game) -> Welcome:
        with self.lock:
            welcome = self._director.welcome(game)
            self._seats[game] = _Seat()
            return welcome

    def decide(self, turns: Sequence[Turn]) -> None:
        with self.lock:
            for turn in turns:
                try:
                    self._receive(turn)
                except EnvbridgeError as error:
                    turn.refuse(str(error), over_limit=isinstance(error, LimitError))
            self._held += turns
            self.serve()

    def left(self, game: Game) -> None:
        with self.lock:
            self._seats.pop(game, None)
            for cast in self._casts():
                cast.forget(game.id)
            self.serve()

    def cast(self, name: str, role: BehaviorActor) -> None:
        """Gives a behavior its policy."""
        self.roles[name] = role
        self.serve()

    def line_up(self, lineup: Lineup) -> None:
        """Changes who plays for the teams of a behavior in self-play."""
        teams = self.roles[lineup.behavior].teams
        assert teams is not None
        teams.follow(lineup)

    def reject(self, name: str, message: str) -> None:
        """Refuses the games that brought a behavior. The next to bring it is a new attempt."""
        self._forget(name)
        self._last_rejection = message
        for turn in self._held:
            if name in self._behaviors(turn):
                turn.refuse(message)

    def broadcast(self, side_channel: bytes, reset: bool = False) -> None:
        """Sends data, and perhaps a reset, with every game's next reply."""
        for seat in self._seats.values():
            seat.outbox.append(side_channel)
            seat.must_reset |= reset

    def cut_paused_games(self) -> None:
        """Lets the learner have what a silent game's agents did before it fell silent."""
        paused = [game for game in self._seats if game.state is GameState.PAUSED]
        for game in paused:
            for cast in self._casts():
                cast.cut(game.id)
        if paused:
            self.serve()

    def serve(self) -> None:
        """Answers every held turn that can be answered, and reports the progress."""
        if self._serving:  # a report has led back here; the loop below will see what changed
            return
        self._serving = True
        try:
            self._report()
            while ready := self._take_ready():
                started = time.perf_counter()
                self._answer(ready)
                self.acting_seconds += time.perf_counter() - started
                self._report()
        finally:
            self._serving = False
            self._held_seconds = self.held_seconds
            self._held_since = time.perf_counter() if self._held else 0.0

    def _casts(self) -> list[AgentTracker]:
        return [cast for role in self.roles.values() for cast in role.casts]

    def _receive(self, turn: Turn) -> None:
        game, step = turn.game, turn.step
        if fault := self._seats[game].fault:
            raise EnvbridgeError(fault)
        for full_name in sorted(step.announced):  # the wire's map has no order
            name, team = split_behavior_name(full_name)
            self._meet(name, team, step.announced[full_name], game)
            self._seats[game].behaviors[full_name] = name, team
        if step.side_channel:
            self._director.side_channel(game, step.side_channel)

    def _meet(self, name: str, team: int, spec: BehaviorSpec, game: Game) -> None:
        if objection := objection_to(name, spec, self._specs, self._limits):
            raise objection
        if name in self._specs:
            return
        self._specs[name], self.first_teams[name] = spec, team
        try:
            self._director.behavior_found(name, spec, game)
        except EnvbridgeError:
            self._forget(name)
            raise
        if name not in self._specs:  # rejected already, by a learner in this process
            raise ProtocolError(self._last_rejection)

    def _forget(self, name: str) -> None:
        self._specs.pop(name, None)
        self.first_teams.pop(name, None)

    def _behaviors(self, turn: Turn) -> list[str]:
        if turn.answered or (seat := self._seats.get(turn.game)) is None:
            return []
        return [seat.behaviors[full_name][0] for full_name in turn.step.behaviors]

    def _take_ready(self) -> list[Turn]:
        ready: list[Turn] = []
        waiting: list[Turn] = []
        for turn in self._held:
            if turn.answered or turn.game not in self._seats:
                continue
            names = self._behaviors(turn)
            if unknown := [name for name in names if name not in self._specs]:
                turn.refuse(f"The behavior {unknown[0]!r} could not start. See the trainer's log.")
            elif self._realtime or (not self.paused and all(map(self._may_act, names))):
                ready.append(turn)
            else:
                waiting.append(turn)
        self._held = waiting
        return ready

    def _may_act(self, name: str) -> bool:
        return name in self.roles and self.roles[name].may_act

    def _answer(self, turns: list[Turn]) -> None:
        actions: dict[Turn, dict[str, ActionBuffers]] = {turn: {} for turn in turns}
        asked: defaultdict[str, list[tuple[Turn, str, Part]]] = defaultdict(list)
        for turn in turns:
            game = turn.game
            for full_name, steps in turn.step.behaviors.items():
                name, team = self._seats[game].behaviors[full_name]
                if name in self.roles:
                    asked[name].append(
                        (turn, full_name, Part(game.id, team, game.exchanges, steps))
                    )
                else:  # in real time, not even the first weights are waited for
                    actions[turn][full_name] = idle_actions(self._specs[name], steps.decisions)
        records = []
        for name, shares in asked.items():
            replies, record = self.roles[name].decide([part for _, _, part in shares])
            records.append(record)
            for (turn, full_name, _), reply in zip(shares, replies, strict=True):
                if reply is not None:
                    actions[turn][full_name] = reply
        try:
            # Replies go first, so that the games simulate while their steps are recorded.
            sent = [(t.game, t.game.exchanges, self._reply(t, actions[t])) for t in turns]
            for record in records:
                record()
            for game, exchange, was_reset in sent:
                self._tidy(game, exchange, was_reset)
        except Exception as error:  # to play on would join steps that do not follow each other
            for turn in turns:
                self._seats[turn.game].fault = f"The trainer failed: {error}"
            raise

    def _reply(self, turn: Turn, actions: dict[str, ActionBuffers]) -> bool:
        """Returns whether the game was reset instead."""
        seat = self._seats[turn.game]
        side_channel = b"".join(seat.outbox)
        seat.outbox.clear()
        reset, seat.must_reset = seat.must_reset, False
        if reset:
            turn.reset(side_channel)
        else:
            turn.answer(actions, side_channel)
        return reset

    def _tidy(self, game: Game, exchange: int, was_reset: bool) -> None:
        if was_reset:
            for cast in self._casts():
                cast.forget(game.id)
        elif exchange % SWEEP_EVERY == 0:
            for cast in self._casts():
                cast.sweep(game.id, exchange)

    def _report(self) -> None:
        for name, role in list(self.roles.items()):
            if progress := role.progress():
                self._director.progressed(name, progress)
