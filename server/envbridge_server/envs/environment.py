"""`UnityEnvironment`: a connected game, one message at a time."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from envbridge_protos.errors import EnvbridgeError, ProtocolError
from envbridge_protos.limits import Limits
from envbridge_protos.side_channels import (
    SideChannel,
    SideChannelError,
    SideChannelManager,
    WrongDirectionError,
)
from envbridge_protos.steps import BehaviorSteps
from envbridge_server.builds import BuildOptions
from envbridge_server.envs.base_env import (
    ActionTuple,
    BaseEnv,
    BehaviorMapping,
    BehaviorSpec,
    DecisionSteps,
    TerminalSteps,
)
from envbridge_server.envs.connection import GameConnection
from envbridge_server.envs.exception import (
    NonFiniteError,
    UnityActionException,
    UnityEnvironmentException,
)
from envbridge_server.handler import Turn, Welcome


class UnityEnvironment(BaseEnv):
    """Launches the build at `file_name`, or waits for the editor or any other game to connect."""

    API_VERSION = "1.5.0"
    DEFAULT_EDITOR_PORT = 5004
    BASE_ENVIRONMENT_PORT = 5005

    def __init__(
        self,
        file_name: str | Path | None = None,
        worker_id: int = 0,
        base_port: int | None = None,
        seed: int = 0,
        no_graphics: bool = False,
        no_graphics_monitor: bool = False,
        timeout_wait: float = 60,
        additional_args: Sequence[str] | None = None,
        side_channels: Sequence[SideChannel] | None = None,
        log_folder: str | Path | None = None,
        num_areas: int = 1,
        *,
        limits: Limits | None = None,
    ) -> None:
        if file_name is None and worker_id != 0:
            raise UnityEnvironmentException(
                "Without file_name, worker_id must be 0. To listen elsewhere, set base_port."
            )
        if not -(2**31) <= seed < 2**31:
            raise UnityEnvironmentException(f"The seed {seed} is too large. Keep it below 2**31.")
        self.side_channels = tuple(side_channels or ())
        try:
            self._channels = SideChannelManager(self.side_channels)
        except SideChannelError as error:
            raise UnityEnvironmentException(str(error)) from None
        build = None
        if file_name is not None:
            build = BuildOptions(
                file_name,
                tuple(additional_args or ()),
                no_graphics,
                no_graphics_monitor,
                log_folder,
                # As in ML-Agents: shown until `set_log_level` asks for less than everything.
                show_output=logging.getLogger("envbridge_server").level <= logging.DEBUG,
            )
        if base_port is None:
            base_port = self.BASE_ENVIRONMENT_PORT if build else self.DEFAULT_EDITOR_PORT
        self._seed, self._num_areas = int(seed), num_areas
        self._specs: dict[str, BehaviorSpec] = {}
        self._steps: dict[str, BehaviorSteps] = {}
        self._actions: dict[str, ActionTuple] = {}
        self._turn: Turn | None = None  # None while we wait for the game's next message.
        self._connection = GameConnection(
            build, worker_id, base_port + worker_id, timeout_wait, limits
        )
        self.academy_capabilities = self._connection.game.hello.capabilities

    def __enter__(self) -> "UnityEnvironment":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @property
    def behavior_specs(self) -> Mapping[str, BehaviorSpec]:
        return BehaviorMapping(self._specs)

    def reset(self) -> None:
        self._check_open()
        if not self._connection.welcomed:
            self._connection.welcome(Welcome(self._seed, self._num_areas, self._outgoing()))
        else:
            # After a timeout or Ctrl-C, the message that we waited for comes first.
            (self._turn or self._receive()).reset(self._outgoing())
        self._receive()

    def step(self) -> None:
        self._check_open()
        if not self._connection.welcomed:
            self.reset()
            return
        if self._turn:
            actions = {name: self._actions_of(name) for name in self._turn.step.behaviors}
            self._turn.answer(actions, self._outgoing())
        self._receive()

    def close(self) -> None:
        self._check_open()
        self._connection.close()

    def get_steps(self, behavior_name: str) -> tuple[DecisionSteps, TerminalSteps]:
        steps = self.get_behavior_steps(behavior_name)
        return steps.decisions, steps.terminals

    def get_behavior_steps(self, behavior_name: str) -> BehaviorSteps:
        if behavior_name not in self._specs:
            known = f"Use one of {list(self._specs)}." if self._specs else "Call reset() first."
            raise UnityActionException(f"The game has no behavior {behavior_name!r}. {known}")
        if behavior_name not in self._steps:
            spec = self._specs[behavior_name]
            self._steps[behavior_name] = BehaviorSteps(
                DecisionSteps.empty(spec), TerminalSteps.empty(spec), None
            )
        return self._steps[behavior_name]

    def set_actions(self, behavior_name: str, action: ActionTuple) -> None:
        decisions, _ = self.get_steps(behavior_name)
        self._set_rows(behavior_name, slice(None), len(decisions), action)

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: ActionTuple) -> None:
        decisions, _ = self.get_steps(behavior_name)
        if (row := decisions.agent_id_to_index.get(agent_id)) is None:
            raise IndexError(f"Agent {agent_id} of {behavior_name!r} has not asked for a decision.")
        self._set_rows(behavior_name, slice(row, row + 1), 1, action)

    def _set_rows(self, name: str, rows: slice, count: int, action: ActionTuple) -> None:
        if not isinstance(action, ActionTuple):
            raise UnityActionException(
                f"The actions for {name!r} are a {type(action).__name__}. "
                "Wrap them: ActionTuple(continuous=..., discrete=...)."
            )
        try:
            self._specs[name].action_spec.validate(action, count)
        except EnvbridgeError as error:
            raise UnityActionException(f"{name!r}: {error}") from None
        actions = self._actions_of(name)
        actions.continuous[rows] = action.continuous
        actions.discrete[rows] = action.discrete

    def _actions_of(self, name: str) -> ActionTuple:
        if name not in self._actions:
            decisions, _ = self.get_steps(name)
            self._actions[name] = self._specs[name].action_spec.empty_action(len(decisions))
        return self._actions[name]

    def _outgoing(self) -> bytes:
        return bytes(self._channels.generate_side_channel_messages())

    def _receive(self) -> Turn:
        self._turn = None
        self._turn = turn = self._connection.next_turn()
        self._specs.update(turn.step.announced)
        self._steps, self._actions = dict(turn.step.behaviors), {}
        try:
            self._channels.process_side_channel_message(turn.step.side_channel)
        except WrongDirectionError:
            raise
        except ProtocolError as error:
            raise UnityEnvironmentException(str(error)) from error
        for name, steps in turn.step.behaviors.items():
            _check_finite(name, steps.decisions)
            _check_finite(name, steps.terminals)
        return turn

    def _check_open(self) -> None:
        if self._connection.closed:
            raise UnityEnvironmentException("The environment is closed. Make a new one.")


def _check_finite(name: str, batch: DecisionSteps | TerminalSteps) -> None:
    if not len(batch):
        return
    columns = {"reward": batch.reward, "group reward": batch.group_reward}
    columns |= {f"observation {i}": obs for i, obs in enumerate(batch.compact_obs) if obs.ndim < 4}
    for what, values in columns.items():
        if not np.isfinite(values).all():
            agent = batch.agent_id[np.argwhere(~np.isfinite(values))[0, 0]]
            raise NonFiniteError(
                f"Agent {agent} of {name!r} sent NaN or infinity in its {what}. "
                "Look in the game for a division by zero, or physics that blew up."
            )
