"""One game's connection to the trainer, which is reopened whenever it breaks."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from envbridge_client.errors import ConnectionLostError, RefusedError
from envbridge_client.transport import Transport
from envbridge_protos.errors import ProtocolError
from envbridge_protos.game_codec import encode_goodbye
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.rpc import STATUS_OK

logger = logging.getLogger(__name__)

_RETRY_SECONDS = (0.05, 2.0)  # the first pause between attempts, and the longest
_GOODBYE_SECONDS = 2.0


class TrainerConnection:
    """Remembers what a game says only once, so that it can be said again to a new trainer."""

    def __init__(self, name: str, dial: Callable[[], Transport]) -> None:
        self.name = name
        self._dial = dial
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._transport: Transport | None = None
        self._handshake: list[bytes] = []
        self._behaviors: dict[str, bytes] = {}  # each one's announcement
        self._forgotten: set[str] = set()  # those that this connection has not been told of
        self._side_channel = b""  # from a repeated handshake, owed to the game

    def carry(self, request: bytes, message: Any) -> bytes:
        """The trainer's reply, however long it takes. `message` is the request, parsed.

        Raises ConnectionLostError only once the link is closed.
        """
        pause, longest = _RETRY_SECONDS
        while True:
            try:
                reply = self._attempt(request, message.unity_output.rl_output.agentInfos)
                break
            except ConnectionLostError as error:
                self._disconnect()
                if pause == _RETRY_SECONDS[0] and not self._closed.is_set():
                    logger.warning("%s waits: %s", self.name, str(error))
                if self._closed.wait(pause):
                    raise
                pause = min(1.5 * pause, longest)
        if pause != _RETRY_SECONDS[0]:
            logger.info("%s goes on: the trainer has answered.", self.name)
        self._remember(request, message.unity_output)
        return reply

    def say_goodbye(self) -> None:
        """A game that is quitting is never kept waiting for a trainer that is away."""
        if transport := self._transport:
            with suppress(ConnectionLostError, RefusedError):
                self._exchange(transport, encode_goodbye(), _GOODBYE_SECONDS)

    def close(self) -> None:
        """From any thread. Ends a `carry` that is waiting."""
        self._closed.set()
        self._disconnect()

    def _attempt(self, request: bytes, entries: Any) -> bytes:
        transport = self._transport
        if transport is None:
            transport = self._connect()
            for greeting in self._handshake:
                reply = self._exchange(transport, greeting)
                answer = _parse(reply)
                if ends_game(answer):
                    return reply
                self._side_channel = answer.unity_input.rl_input.side_channel
        # As Unity does, announce a behavior with its first entry: mlagents-learn takes no other.
        due = [name for name in self._forgotten if name in entries and entries[name].value]
        self._forgotten.difference_update(due)
        # Protobuf merges messages that are joined end to end.
        reply = self._exchange(
            transport, b"".join([request, *map(self._behaviors.__getitem__, due)])
        )
        return self._with_owed_side_channel(reply) if self._side_channel else reply

    def _with_owed_side_channel(self, reply: bytes) -> bytes:
        answer = _parse(reply)
        if not ends_game(answer):
            body = answer.unity_input.rl_input
            body.side_channel = self._side_channel + body.side_channel
        self._side_channel = b""
        return answer.SerializeToString()

    def _remember(self, request: bytes, output: Any) -> None:
        if len(self._handshake) < 2 and not output.HasField("rl_output"):
            self._handshake.append(request)
        elif output.HasField("rl_initialization_output"):
            for brain in output.rl_initialization_output.brain_parameters:
                alone = pb.UnityMessageProto()
                brains = alone.unity_output.rl_initialization_output.brain_parameters
                brains.add().ParseFromString(brain.SerializeToString())
                self._behaviors[brain.brain_name] = alone.SerializeToString()

    def _exchange(self, transport: Transport, request: bytes, limit: float | None = None) -> bytes:
        try:
            return transport.exchange(request, limit)
        except ValueError:  # gRPC's word for a channel that another thread has just closed
            if self._closed.is_set():
                raise ConnectionLostError("The game has left.") from None
            raise

    def _connect(self) -> Transport:
        with self._lock:
            if self._closed.is_set():
                raise ConnectionLostError("The game has left.")
            self._forgotten, self._side_channel = set(self._behaviors), b""
            self._transport = self._dial()
            return self._transport

    def _disconnect(self) -> None:
        with self._lock:
            transport, self._transport = self._transport, None
        if transport is not None:
            transport.close()


def ends_game(message: Any) -> bool:
    return bool(message.header.status != STATUS_OK)


def _parse(reply: bytes) -> pb.UnityMessageProto:
    try:
        return pb.UnityMessageProto.FromString(reply)
    except DecodeError:
        raise ProtocolError("The trainer's reply is not a UnityMessageProto.") from None
