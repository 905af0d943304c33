"""A trainer that does as a test says, and keeps all that games send. It needs no torch."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

import numpy as np

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.codec import Step
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.names import split_behavior_name
from envbridge_protos.side_channels import (
    EnvironmentParametersChannel,
    SideChannel,
    SideChannelManager,
    StatsSideChannel,
    join_records,
    split_records,
)
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps, DecisionStep, DecisionSteps, TerminalStep
from envbridge_server.bridge import Bridge
from envbridge_server.games import Game
from envbridge_server.handler import Turn, Welcome
from envbridge_server.random_actions import random_actions

# Buffers with one row apply to every agent. A function gets the behavior's name and its agents.
Script = Literal["random", "zeros"] | ActionBuffers | Callable[[str, DecisionSteps], ActionBuffers]


@dataclass
class _GameProgress:
    delivered: int  # how much of the outgoing side-channel data the game has had
    must_reset: bool = False


class ScriptedTrainer:
    """Listens on a free loopback `port`. `actions` is one script, or one per behavior's name.

    If the script raises, or its actions do not fit, the game is refused and `stop` raises.
    """

    def __init__(
        self,
        actions: Script | Mapping[str, Script] = "random",
        *,
        seed: int = 0,
        num_areas: int = 1,
        side_channels: Iterable[SideChannel] = (),
        port: int = 0,
    ) -> None:
        for script in actions.values() if isinstance(actions, Mapping) else [actions]:
            if not (callable(script) or isinstance(script, ActionBuffers)):
                _check_word(script)
        self.actions = actions
        self.steps: list[Step] = []  # every message after the handshake, from all games
        self.specs: dict[str, BehaviorSpec] = {}  # by name, without the team
        self.stats: dict[str, list[float]] = {}
        self.refusals: list[str] = []
        self._seed, self._num_areas = seed, num_areas
        self._rng = np.random.default_rng(seed % 2**32)
        self._parameters, self._stats = EnvironmentParametersChannel(), StatsSideChannel()
        own = [self._parameters, self._stats, *side_channels]
        self._channels = SideChannelManager(own)
        self._channel_ids = {channel.channel_id for channel in own}
        self._outgoing = bytearray()
        self._progress: dict[Game, _GameProgress] = {}
        self._quitting = False
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._bridge = Bridge(self)
        try:
            self.port = self._bridge.listen(port)
        except EnvbridgeError:
            self._bridge.close()
            raise

    def decisions(self, behavior: str) -> list[DecisionStep]:
        """Every request for a decision so far, one per agent. The name may carry its team."""
        return [s.decisions[agent] for s in self._batches(behavior) for agent in s.decisions]

    def terminals(self, behavior: str) -> list[TerminalStep]:
        """Every ending so far."""
        return [s.terminals[agent] for s in self._batches(behavior) for agent in s.terminals]

    def received(self, channel: UUID) -> list[bytes]:
        """The messages that games have sent on a side channel."""
        records = [record for step in self.steps for record in split_records(step.side_channel)]
        return [payload for channel_id, payload in records if channel_id == channel]

    def set_parameter(self, name: str, value: float) -> None:
        with self._changed:
            self._parameters.set_float_parameter(name, value)

    def send(self, channel: UUID, payload: bytes) -> None:
        """Sends a side-channel message to every game.

        Games that join later get it in the handshake.
        """
        with self._changed:
            self._outgoing += join_records([(channel, payload)])

    def reset(self) -> None:
        """Answers each connected game's next step with a reset."""
        with self._changed:
            for progress in self._progress.values():
                progress.must_reset = True

    def quit(self) -> None:
        """Answers every step from now on by telling the game to quit."""
        self._quitting = True

    def wait_until(self, condition: Callable[[], object], timeout: float = 60) -> None:
        """For a game in another thread or process. The condition is tried after each message."""
        with self._changed:
            met = self._changed.wait_for(lambda: self._error or condition(), timeout)
        self._raise_script_error()
        if not met:
            raise TimeoutError(
                f"Not so after {timeout:g} s, with {len(self._progress)} games connected, "
                f"{len(self.steps)} messages and the refusals {self.refusals}."
            )

    def stop(self) -> None:
        """Drops the games, as a trainer that has gone away does."""
        self._bridge.close(finished=False)
        self._raise_script_error()

    def __enter__(self) -> "ScriptedTrainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def joined(self, game: Game) -> Welcome:
        with self._changed:
            self._progress[game] = progress = _GameProgress(delivered=0)
            return Welcome(self._seed, self._num_areas, self._undelivered(progress))

    def decide(self, turns: Sequence[Turn]) -> None:
        with self._changed:
            for turn in turns:
                try:
                    self._note(turn.step)
                except EnvbridgeError as error:
                    turn.refuse(str(error))
                    continue
                try:
                    self._answer(turn)
                except BaseException as error:  # pytest's own failures are no Exception
                    self._error = self._error or error
                    turn.refuse(f"The test's script failed: {error!r}")
            self._changed.notify_all()

    def left(self, game: Game) -> None:
        with self._changed:
            self._progress.pop(game, None)
            if game.error:
                self.refusals.append(game.error)
            self._changed.notify_all()

    def _note(self, step: Step) -> None:
        records = [
            each for each in split_records(step.side_channel) if each[0] in self._channel_ids
        ]
        self._channels.process_side_channel_message(join_records(records))
        for key, entries in self._stats.get_and_reset_stats().items():
            self.stats.setdefault(key, []).extend(value for value, _ in entries)
        self.specs |= {split_behavior_name(name)[0]: spec for name, spec in step.announced.items()}
        self.steps.append(step)

    def _answer(self, turn: Turn) -> None:
        progress = self._progress[turn.game]
        if self._quitting:
            turn.quit()
        elif progress.must_reset:
            progress.must_reset = False
            turn.reset(self._undelivered(progress))
        else:
            actions = {
                name: self._act(name, turn.game.decoder.specs[name], steps.decisions)
                for name, steps in turn.step.behaviors.items()
                if len(steps.decisions)
            }
            turn.answer(actions, self._undelivered(progress))

    def _act(self, full_name: str, spec: BehaviorSpec, agents: DecisionSteps) -> ActionBuffers:
        name, _ = split_behavior_name(full_name)
        script = self.actions
        if isinstance(script, Mapping):
            script = script[full_name if full_name in script else name]
        if isinstance(script, str):
            if _check_word(script) == "random":
                return random_actions(spec.action_spec, agents, self._rng)
            return spec.action_spec.empty_action(len(agents))
        actions = script if isinstance(script, ActionBuffers) else script(name, agents)
        copies = len(agents) if len(actions.continuous) == 1 else 1
        return ActionBuffers(
            actions.continuous.repeat(copies, 0), actions.discrete.repeat(copies, 0)
        )

    def _undelivered(self, progress: _GameProgress) -> bytes:
        self._outgoing += self._channels.generate_side_channel_messages()
        start, progress.delivered = progress.delivered, len(self._outgoing)
        return bytes(self._outgoing[start:])

    def _batches(self, behavior: str) -> list[BehaviorSteps]:
        return [
            steps
            for step in self.steps
            for name, steps in step.behaviors.items()
            if behavior in (name, split_behavior_name(name)[0])
        ]

    def _raise_script_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


def _check_word(script: object) -> str:
    if not isinstance(script, str) or script not in ("random", "zeros"):
        raise EnvbridgeError(
            f'Give actions as "random", "zeros", an ActionBuffers or a function, not {script!r}.'
        )
    return script
