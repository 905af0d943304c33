"""The doctor's handler: answers with random actions, and collects statistics."""

import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from envbridge_protos.codec import encode_quit
from envbridge_protos.errors import EnvbridgeError, ProtocolError
from envbridge_protos.recording import Exchange, RecordingWriter
from envbridge_protos.side_channels import IncomingMessage, StatsSideChannel, split_records
from envbridge_server.doctor.stats import BehaviorStats
from envbridge_server.games import Game
from envbridge_server.handler import Turn, Welcome
from envbridge_server.random_actions import random_actions


class Examination:
    """Lasts for `steps` decisions or `seconds` from the handshake, or until the game leaves."""

    def __init__(
        self,
        welcome: Welcome,
        steps: int,
        seconds: float,
        recording: RecordingWriter | None = None,
    ) -> None:
        self.game: Game | None = None
        self.behavior_stats: dict[str, BehaviorStats] = {}  # by full name
        self.stats: Counter[str] = Counter()
        self.other_channels: Counter[str] = Counter()
        self.refusal: str | None = None
        self.recording_error: str | None = None
        self._parted = False  # one side said goodbye to the other
        self.exchanges = self.decisions = self.largest_request = 0
        self.game_seconds: list[float] = []  # from each reply to the next request
        self.played_seconds = 0.0  # from the first step to the last
        self._welcome, self._steps, self._seconds = welcome, steps, seconds
        self._recording = recording
        self._rng = np.random.default_rng(welcome.seed % 2**32)
        self._stats = StatsSideChannel()
        self._joined = self._first_step = self._answered = 0.0
        self._ended = self._closing = self._cut_short = False

    def over(self) -> bool:
        late = self.game is not None and time.perf_counter() - self._joined > self._seconds
        return self._ended or late

    def close(self) -> None:
        """After this call, a game that leaves is not reported as having vanished."""
        self._closing = True

    def tap(self, exchange: Exchange) -> None:
        self.largest_request = max(self.largest_request, len(exchange.request))
        if self._recording and not self.recording_error:
            try:
                self._recording.add(exchange)
            except EnvbridgeError as error:
                self.recording_error = str(error)
        self._parted |= exchange.reply == encode_quit()
        if exchange.error:
            self.refusal = self.refusal or exchange.error
            self._ended = True

    def joined(self, game: Game) -> Welcome:
        if self.game is not None:
            raise ProtocolError(
                "The game began a second handshake. Send communication_version only in the first "
                "message, and later only brain_parameters."
            )
        self._joined, self.game = time.perf_counter(), game
        return self._welcome

    def decide(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            try:
                self._note(turn)
            except EnvbridgeError as error:
                turn.refuse(str(error))
                continue
            if self.decisions >= self._steps:
                turn.quit()
                continue
            actions = {
                name: random_actions(
                    self.behavior_stats[name].spec.action_spec, steps.decisions, self._rng
                )
                for name, steps in turn.step.behaviors.items()
            }
            turn.answer(actions)
            self._answered = time.perf_counter()

    def left(self, game: Game) -> None:
        self.refusal = self.refusal or game.error or None  # the tap sees no oversized message
        self._cut_short = not (self._closing or self.over())
        self._ended = True

    @property
    def vanished(self) -> bool:
        """Whether the game disconnected early, without saying goodbye."""
        return self._cut_short and not (self._parted or self.refusal)

    def _note(self, turn: Turn) -> None:
        now, step = time.perf_counter(), turn.step
        if self.exchanges:
            self.game_seconds.append(now - self._answered)
        self._first_step = self._first_step or now
        self.played_seconds = now - self._first_step
        self.exchanges += 1
        self.behavior_stats |= {name: BehaviorStats(spec) for name, spec in step.announced.items()}
        for name, steps in step.behaviors.items():
            self.behavior_stats[name].add(self.exchanges, steps)
            self.decisions += len(steps.decisions)
        for channel, payload in split_records(step.side_channel):
            if channel == self._stats.channel_id:
                self._stats.on_message_received(IncomingMessage(payload))
                self.stats.update(list(self._stats.get_and_reset_stats()))
            else:
                self.other_channels[str(channel)] += 1
