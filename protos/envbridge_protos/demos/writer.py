"""Writes .demo files as Unity's Demonstration Recorder does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec import framing
from envbridge_protos.demos.layout import API_VERSION, HEADER_BYTES, DemoError, delimited
from envbridge_protos.game_codec import Entries, EntryEncoder
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import DecisionSteps, TerminalSteps

_AGENT_INFO, _ACTION_INFO = 1, 2
_LONGEST_NAME = 16
# An agent that is silent for this many exchanges has vanished, and its episode leaves memory.
_MOST_SILENCE = 1000


@dataclass
class _Episode:
    last_action: bytes
    records: list[bytes] = field(default_factory=list)
    reward: float = 0.0
    last_exchange: int = 0


class DemoWriter:
    """Records any number of agents of one behavior, one whole episode after another.

    An episode is held in memory until it ends. An existing file is never overwritten.
    """

    def __init__(
        self,
        path: Path | str,
        behavior: str,
        spec: BehaviorSpec,
        action_descriptions: Sequence[str] = (),
    ) -> None:
        """`behavior` is the full name, such as `Walker?team=0`.

        An adapter's `action_descriptions` let a clone of the recording be exported for its engine.
        """
        self.path = Path(path)
        self._spec = spec
        self._encoders: dict[tuple[int, ...], EntryEncoder] = {}
        self._open: dict[int, _Episode] = {}
        self._no_action = _encode_actions(spec.action_spec.empty_action(1))[0]
        self._meta = pb.DemonstrationMetaProto(
            api_version=API_VERSION,
            demonstration_name=re.sub(r"[^A-Za-z0-9 -]", "", self.path.stem)[:_LONGEST_NAME],
        )
        self._records = self._episodes_ended = self._exchanges = 0
        self._reward = 0.0
        brain = pb.BrainParametersProto(
            brain_name=behavior,
            vector_action_descriptions_deprecated=action_descriptions,
            action_spec=pb.ActionSpecProto(
                num_continuous_actions=spec.action_spec.continuous_size,
                num_discrete_actions=spec.action_spec.discrete_size,
                discrete_branch_sizes=spec.action_spec.discrete_branches,
            ),
        )
        with self._writing():
            if self.path.exists():
                raise DemoError(f"{self.path} exists already. Choose another name, or delete it.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("xb")
            header = delimited(self._meta.SerializeToString()).ljust(HEADER_BYTES, b"\0")
            self._file.write(header + delimited(brain.SerializeToString()))

    def add(
        self, decisions: DecisionSteps, terminals: TerminalSteps, actions: ActionBuffers
    ) -> None:
        """One exchange, with the actions that answered it. Its endings come first."""
        self._spec.action_spec.validate(actions, len(decisions))
        self.add_entries(_entries(terminals, done=True, interrupted=terminals.interrupted))
        self.add_entries(_entries(decisions, forbidden=decisions.forbidden), actions)
        self._exchanges += 1
        if self._exchanges % _MOST_SILENCE == 0:
            since = self._exchanges - _MOST_SILENCE
            self._interrupt([a for a, each in self._open.items() if each.last_exchange < since])

    def add_entries(self, entries: Entries, actions: ActionBuffers | None = None) -> None:
        """Decisions with their `actions`, or endings. Images of 8 bits are stored as PNG."""
        if self._file.closed:
            raise DemoError(f"{self.path} is closed. Start a new recording.")
        if not len(entries.ids):
            return
        ids, infos = entries.ids.tolist(), self._encode(entries)
        rewards = np.broadcast_to(entries.reward, len(ids)).tolist()
        taken = [self._no_action] * len(ids) if actions is None else _encode_actions(actions)
        for agent, info, reward, action in zip(ids, infos, rewards, taken, strict=True):
            episode = self._open.setdefault(agent, _Episode(self._no_action))
            episode.records.append(framing.field(_AGENT_INFO, info) + episode.last_action)
            episode.reward += reward
            episode.last_action, episode.last_exchange = action, self._exchanges
            if entries.done:
                self._write(self._open.pop(agent), ended=True)

    def interrupt(self) -> None:
        """Ends every open episode at its last observation, as when the game is reset."""
        self._interrupt(list(self._open))

    def _interrupt(self, agents: list[int]) -> None:
        for agent in agents:
            episode = self._open.pop(agent)
            last = pb.AgentInfoActionPairProto.FromString(episode.records.pop())
            last.agent_info.done = last.agent_info.max_step_reached = True
            episode.records.append(last.SerializeToString())
            self._write(episode, ended=True)

    def close(self) -> None:
        """Only a file's last episode can stay open, so any others are marked as interrupted."""
        if self._file.closed:
            return
        with self._writing(), self._file:
            last = self._open.popitem()[1] if self._open else None
            self.interrupt()
            if last is not None:
                self._write(last, ended=False)
            meta = self._final_meta()
            self._file.write(meta)
            self._file.seek(0)
            self._file.write(delimited(meta).ljust(HEADER_BYTES, b"\0"))

    def __enter__(self) -> "DemoWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _encode(self, entries: Entries) -> list[bytes]:
        png = tuple(
            i for i, obs in enumerate(entries.obs) if obs.ndim == 4 and obs.dtype == np.uint8
        )
        if png not in self._encoders:
            self._encoders[png] = EntryEncoder(self._spec, png)
        body = self._encoders[png].encode(entries)
        infos = pb.UnityRLOutputProto.ListAgentInfoProto.FromString(body).value
        return [info.SerializeToString() for info in infos]

    def _write(self, episode: _Episode, ended: bool) -> None:
        if len(episode.records) < 2:  # No action was seen through.
            return
        with self._writing():
            self._file.writelines(map(delimited, episode.records))
            self._file.flush()  # What has ended survives a crash.
        self._records += len(episode.records)
        self._episodes_ended += ended
        self._reward += episode.reward

    def _final_meta(self) -> bytes:
        meta = self._meta
        meta.number_steps = self._records
        meta.number_episodes = self._episodes_ended + 1  # Unity counts closing as an ending.
        meta.mean_reward = self._reward / meta.number_episodes
        while meta.ByteSize() >= HEADER_BYTES:
            meta.demonstration_name = meta.demonstration_name[:-1]
        return meta.SerializeToString()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DemoError(f"Cannot write {self.path}: {error.strerror}.") from None


def _entries(steps: DecisionSteps | TerminalSteps, **rest: Any) -> Entries:
    return Entries(
        ids=steps.agent_id,
        obs=steps.compact_obs,
        reward=steps.reward,
        group_ids=steps.group_id,
        group_reward=steps.group_reward,
        **rest,
    )


def _encode_actions(actions: ActionBuffers) -> list[bytes]:
    rows = zip(actions.continuous.tolist(), actions.discrete.tolist(), strict=True)
    protos = (pb.AgentActionProto(continuous_actions=c, discrete_actions=d) for c, d in rows)
    return [framing.field(_ACTION_INFO, proto.SerializeToString()) for proto in protos]
