"""Sends a recorded game's requests to a trainer, and checks each reply as Unity would take it."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from google.protobuf.message import DecodeError

from envbridge_client.errors import ConnectionLostError, RefusedError
from envbridge_client.transport import Transport
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec.behavior import read_action_spec
from envbridge_protos.errors import ProtocolError
from envbridge_protos.game_codec import ReplyCommand, decode_reply, decode_welcome, encode_goodbye
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.recording import read_recording
from envbridge_protos.rpc import STATUS_OK
from envbridge_protos.side_channels import split_records
from envbridge_protos.specs import ActionSpec

logger = logging.getLogger(__name__)

_UNITY_REPLY_BYTES = 4 * 2**20
_RETRY_SECONDS = 0.2
_GOODBYE_SECONDS = 2.0


@dataclass(frozen=True)
class ReplayReport:
    recorded: int  # exchanges in the file
    exchanges: int  # those that were answered
    steps: int  # decisions that got an action
    ended: Literal["recording", "trainer", "disconnected"]


def replay(
    path: str | Path,
    port: int,
    *,
    stream: bool = False,
    wait: float | None = None,
    on_exchange: Callable[[int], object] | None = None,
) -> ReplayReport:
    """Plays the file against the trainer on `port`, waiting `wait` seconds for it, or for ever.

    The requests go byte for byte, whatever the actions are. Raises RefusedError if the trainer
    refuses one, and ProtocolError for a reply that would break Unity or a forbidden action.
    """
    requests = [exchange.request for exchange in read_recording(path)]
    game = _RecordedGame()
    number = 0
    try:
        transport, reply = _connect(f"localhost:{port}", stream, wait, requests[0])
        with closing(transport):
            while game.accept(requests[number], reply):
                if on_exchange is not None:
                    on_exchange(number)
                number += 1
                if number == len(requests):
                    with suppress(ConnectionLostError, RefusedError):
                        transport.exchange(encode_goodbye(), _GOODBYE_SECONDS)
                    return ReplayReport(number, number, game.steps, "recording")
                reply = transport.exchange(requests[number])
    except ConnectionLostError:
        if not number:
            raise
        return ReplayReport(len(requests), number, game.steps, "disconnected")
    except (RefusedError, ProtocolError) as error:
        raise type(error)(f"Exchange {number} of {path}: {error}") from None
    whole = number + 1 == len(requests)
    return ReplayReport(len(requests), number + 1, game.steps, "recording" if whole else "trainer")


def _connect(
    address: str, stream: bool, wait: float | None, hello: bytes
) -> tuple[Transport, bytes]:
    started, told = time.monotonic(), False
    while True:
        transport = Transport(address, stream=stream)
        try:
            return transport, transport.exchange(hello)
        except BaseException as error:
            transport.close()
            late = wait is not None and time.monotonic() - started >= wait
            if late or not isinstance(error, ConnectionLostError):
                raise
        if not told:
            told = True
            logger.warning("Waiting for a trainer at %s.", address)
        time.sleep(_RETRY_SECONDS)


class _RecordedGame:
    """Knows what the game knew when it sent each request."""

    def __init__(self) -> None:
        self.steps = 0
        self._specs: dict[str, ActionSpec] = {}
        self._asked: set[str] = set()

    def accept(self, request: bytes, reply: bytes) -> bool:
        """Whether the game goes on after this reply."""
        if len(reply) > _UNITY_REPLY_BYTES:
            raise ProtocolError(f"The reply has {len(reply):,} bytes, and Unity takes 4 MiB.")
        try:
            sent = pb.UnityMessageProto.FromString(request)
        except DecodeError:
            raise ProtocolError("The trainer answered a request that is no message.") from None
        if sent.header.status != STATUS_OK:
            return False
        opening = sent.unity_output.rl_initialization_output
        if opening.communication_version:
            self._specs.clear()
            self._asked.clear()
        self._specs |= {b.brain_name: read_action_spec(b) for b in opening.brain_parameters}
        if opening.communication_version:
            return decode_welcome(reply) is not None
        return self._take_actions(sent.unity_output.rl_output.agentInfos, reply)

    def _take_actions(self, entries: Any, reply: bytes) -> bool:
        self._asked.update(n for n in entries if entries[n].value and n in self._specs)
        waiting = {name: [e for e in entries[name].value if not e.done] for name in self._asked}
        answer = decode_reply(reply, {n: (self._specs[n], len(w)) for n, w in waiting.items()})
        split_records(answer.side_channel)
        for name, actions in answer.actions.items():
            _check_actions(name, self._specs[name], waiting[name], actions)
            self.steps += len(waiting[name])
        return answer.command is not ReplyCommand.QUIT


def _check_actions(
    name: str, spec: ActionSpec, agents: list[pb.AgentInfoProto], actions: ActionBuffers
) -> None:
    for agent, continuous, choices in zip(
        agents, actions.continuous, actions.discrete, strict=True
    ):
        who, start = f"Agent {agent.id} of {name!r}", 0
        if not np.isfinite(continuous).all():
            raise ProtocolError(f"{who} got {continuous.tolist()}, which is not finite.")
        masked = len(agent.action_mask) == sum(spec.discrete_branches)
        for branch, (size, choice) in enumerate(zip(spec.discrete_branches, choices, strict=True)):
            mask = agent.action_mask[start : start + size] if masked else [False] * size
            start += size
            if not 0 <= choice < size:
                raise ProtocolError(f"{who} got {choice} in branch {branch}, of size {size}.")
            if mask[choice] and not all(mask):
                raise ProtocolError(f"{who} got {choice} in branch {branch}, which is masked.")
