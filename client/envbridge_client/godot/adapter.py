"""The port that Godot games call, and a thread for each of them."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from envbridge_client.behavior import Behavior
from envbridge_client.game import Game
from envbridge_client.godot.godot_socket import GodotSocket
from envbridge_client.godot.policies import GodotPolicy, read_policies
from envbridge_client.godot.steps import PolicySteps, read_reset, read_step
from envbridge_client.godot.time_limits import TimeLimit
from envbridge_client.godot.twins import TwinCheck
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.limits import Limits
from envbridge_protos.sockets import bound_socket

logger = logging.getLogger(__name__)

EDITOR_PORT = 11008

_LOOPBACK = "127.0.0.1"  # the only address that the plugin calls
_POLL_SECONDS = 0.1
_GOODBYE_SECONDS = 2.0
_numbers = itertools.count(1)


class Adapter:
    """Listens on a loopback `port` (0 picks one) until it is closed.

    `connect` is called for each Godot game, and gives that game's own connection to a trainer.
    """

    def __init__(
        self, connect: Callable[[], Game], port: int = EDITOR_PORT, limits: Limits | None = None
    ) -> None:
        self._connect = connect
        self._limits = limits or Limits()
        self._listener = _listen(port)
        self.port: int = self._listener.getsockname()[1]
        self._games: dict[GodotSocket, threading.Thread] = {}
        self._twin_checks: set[TwinCheck] = set()
        self._closing = threading.Event()
        self._door = threading.Thread(target=self._admit, name="godot adapter", daemon=True)
        self._door.start()

    def close(self) -> None:
        """Tells the games to quit."""
        self._closing.set()
        self._door.join()
        games = self._games.copy()
        for godot in games:
            godot.interrupt()
        deadline = time.monotonic() + _GOODBYE_SECONDS
        for godot, thread in games.items():
            thread.join(max(0.0, deadline - time.monotonic()))
            godot.close()  # in case its thread is still waiting for the trainer

    def __enter__(self) -> "Adapter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _admit(self) -> None:
        with self._listener:
            while not self._closing.is_set():
                try:
                    connection, _ = self._listener.accept()
                except TimeoutError:
                    continue
                except OSError:  # the game gave up, or we are out of descriptors for now
                    self._closing.wait(_POLL_SECONDS)
                    continue
                godot = GodotSocket(connection, f"Godot game {next(_numbers)}", self._limits)
                thread = threading.Thread(target=self._serve, args=[godot], daemon=True)
                self._games[godot] = thread
                thread.start()

    def _serve(self, godot: GodotSocket) -> None:
        try:
            self._limits.check("games", len(self._games), "The number of games")
            _play(godot, self._connect, self._twin_checks)
        except EnvbridgeError as error:
            logger.error("%s is disconnected. %s", godot.name, str(error))
        except OSError:
            logger.debug("%s has left.", godot.name)
        finally:
            del self._games[godot]
            godot.close()


def _play(godot: GodotSocket, connect: Callable[[], Game], twin_checks: set[TwinCheck]) -> None:
    """Returns when the trainer finishes. Only a game that makes sense is shown to it.

    The game's own checks are among `twin_checks` while it plays.
    """
    godot.tell("handshake", major_version="0", minor_version="7")
    policies = read_policies(godot.ask("env_info", "env_info"), godot.limits)
    time_limits = [TimeLimit(policy.name, len(policy.agents)) for policy in policies]
    checks = [TwinCheck(godot.name, policy, twin_checks) for policy in policies]
    with connect() as game, ExitStack() as cleanup:
        behaviors = [policy.layout.declare(game, policy.name) for policy in policies]
        twin_checks.update(checks)
        cleanup.callback(twin_checks.difference_update, checks)

        def from_a_reset() -> None:
            message = godot.ask("reset", "reset")
            reports = read_reset(message, policies)
            while True:
                actions = _decide(game, policies, behaviors, reports)
                previous, message = message, godot.ask("action", "step", action=actions)
                reports = read_step(message, previous, policies, time_limits)
                for check, report in zip(checks, reports, strict=True):
                    check.add(report.obs)

        game.run(from_a_reset)


def _decide(
    game: Game, policies: list[GodotPolicy], behaviors: list[Behavior], reports: list[PolicySteps]
) -> list[dict[str, Any]]:
    for policy, behavior, report in zip(policies, behaviors, reports, strict=True):
        if ended := report.endings:
            behavior.end(
                ended.obs, ids=ended.agents, reward=ended.reward, interrupted=ended.interrupted
            )
            for key, value in ended.statistics:
                game.stats.add(key, value)
        behavior.request(report.obs, ids=policy.agents, reward=report.reward)
    game.step()
    actions: dict[int, dict[str, Any]] = {}
    for policy, behavior in zip(policies, behaviors, strict=True):
        actions.update(zip(policy.agents, policy.write(behavior.actions), strict=True))
    return [actions[agent] for agent in range(len(actions))]


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise EnvbridgeError(f"{port} is not a port. Choose one from 1 to 65535.")
    try:
        listener = bound_socket(_LOOPBACK, port)
        listener.listen()
    except OSError:
        raise EnvbridgeError(
            f"Port {port} is in use or reserved. Stop the program that holds it, or choose "
            "another with --port and start the game with --port=N."
        ) from None
    listener.settimeout(_POLL_SECONDS)  # closing it would not end a wait on every system
    return listener
