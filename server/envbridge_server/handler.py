"""The interface between the bridge and the code that chooses the games' actions."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import grpc

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec import Step, encode_actions, encode_quit, encode_reset
from envbridge_protos.limits import Limits
from envbridge_server.games import Game


@dataclass(frozen=True)
class Welcome:
    """What a game is told in the handshake, before its first reset."""

    seed: int = 0
    num_areas: int = 1
    side_channel: bytes = b""


class Refusal(Exception):
    """Ends one game's call with a gRPC error. The default code is one whose text Unity shows."""

    def __init__(
        self, message: str, code: grpc.StatusCode = grpc.StatusCode.FAILED_PRECONDITION
    ) -> None:
        super().__init__(message)
        self.code = code

    @property
    def details(self) -> str:
        """Clients drop a status of more than 8 kB, and it may quote a game's own long names."""
        return str(self)[:600]


def oversized(limits: Limits) -> Refusal:
    """For a message so large that gRPC refused it before the decoder could."""
    return Refusal(
        f"The request's size in bytes is far past the limit of {limits.message_bytes:,}; "
        "send less, or raise the limit `message_bytes` under `limits` in the config.",
        grpc.StatusCode.RESOURCE_EXHAUSTED,
    )


class Turn:
    """One message from a game. The game is blocked until the turn is answered.

    Answer now or later, from any thread. The game may continue before `decide` has returned. Only
    the first answer counts, so it is harmless to answer a game that has left.
    """

    __slots__ = ("_claim", "_ready", "_reply", "ends_game", "game", "on_reply", "step", "taken")

    def __init__(self, game: Game, step: Step) -> None:
        self.game = game
        self.step = step
        self.taken = False
        self.ends_game = False
        # Set by the event loop. It is called with any reply other than a quit or a refusal.
        self.on_reply: Callable[[Turn, bytes], None] | None = None
        self._reply: bytes | Refusal = b""
        self._claim = threading.Lock()
        self._ready = threading.Lock()
        self._ready.acquire()

    @property
    def answered(self) -> bool:
        return self._claim.locked()

    def answer(self, actions: Mapping[str, ActionBuffers], side_channel: bytes = b"") -> None:
        """Gives each behavior one action per decision, in order. One left out gets zeros."""
        due = {}
        for name, buffers in actions.items():
            steps = self.step.behaviors.get(name)
            if steps is not None and len(steps.decisions):
                # A wrong count or width would break a Unity game for good.
                self.game.decoder.specs[name].action_spec.validate(buffers, len(steps.decisions))
                due[name] = buffers
        self.settle(encode_actions(due, side_channel, self.game.hello.legacy_actions))

    def reset(self, side_channel: bytes = b"") -> None:
        """Restarts every episode. The game reports no endings for them."""
        self.settle(encode_reset(side_channel))

    def quit(self) -> None:
        """Makes a player exit and an editor leave play mode."""
        self.settle(encode_quit(), ends_game=True)

    def refuse(self, message: str, over_limit: bool = False) -> None:
        """Disconnects this game alone, with a message that says what to fix."""
        code = grpc.StatusCode
        self.settle(Refusal(message, code.RESOURCE_EXHAUSTED) if over_limit else Refusal(message))

    def abandon(self) -> None:
        """Called by the bridge when the game's connection has closed."""
        self.settle(Refusal("its connection closed", grpc.StatusCode.UNAVAILABLE))

    def settle(self, reply: bytes | Refusal, ends_game: bool = False) -> None:
        if self._claim.acquire(blocking=False):
            self._reply, self.ends_game = reply, ends_game
            self._ready.release()
            if self.on_reply and not ends_game and not isinstance(reply, Refusal):
                self.on_reply(self, reply)

    def wait(self) -> bytes | Refusal:
        """The encoded reply, once there is one."""
        self._ready.acquire()
        return self._reply


class Handler(Protocol):
    """The bridge calls one method at a time, from any of its threads."""

    def joined(self, game: Game) -> Welcome:
        """A game has begun its handshake. Raise `ProtocolError` to refuse it."""

    def decide(self, turns: Sequence[Turn]) -> None:
        """Receives all waiting turns, at most one per game."""

    def left(self, game: Game) -> None:
        """The game is gone, with or without a goodbye. No more of its turns will come."""
