"""Actors on the nodes of a Ray cluster."""

import importlib
import logging
import os
import socket
import threading
from contextlib import suppress
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.fleet.outpost import Outpost
from envbridge_trainer.fleet.wire import LineLostError

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_ADVICE = "Give the HOST:PORT that `ray start --head` printed, or auto on one of its nodes."
# Ray would kill the builds' watchdogs along with their actor, and what a build started would stay.
_SPARE_CHILDREN = {"RAY_kill_child_processes_on_worker_exit": "false"}


class Cluster:
    """Ray ends a driver's actors with it, however it ends. Replacing lost ones is the fleet's."""

    def __init__(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            self._ray: Any = importlib.import_module("ray")
        except ImportError:
            raise EnvbridgeError(
                "--ray needs Ray, here and on every node: pip install ray"
            ) from None
        self._address = address
        self._connected = False

    def enter(self) -> int:
        ray = self._ray
        if not ray.is_initialized():  # a user's script may have connected already
            try:
                _knock(self._address)
                ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, RuntimeError, ValueError, OverflowError) as error:
                raise EnvbridgeError(
                    f"--ray {self._address}: cannot join that cluster: {_gist(error)}. {_ADVICE}"
                ) from None
            self._connected = True
        nodes = sum(bool(node["Alive"] and node["Resources"].get("CPU")) for node in ray.nodes())
        log.info("Joined the Ray cluster at %s. Nodes with a CPU: %d.", self._address, nodes)
        return max(1, nodes)

    def start_actor(self) -> "_Calls":
        # One call at a time brings orders, and one waits for reports.
        placed = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD", max_concurrency=2)
        actor = placed(EnvbridgeActor).options(runtime_env={"env_vars": _SPARE_CHILDREN})
        return _Calls(self._ray, actor.remote())

    def leave(self) -> None:
        if self._connected:
            self._ray.shutdown()


class EnvbridgeActor(Outpost):
    def __init__(self) -> None:
        super().__init__()
        threading.Thread(target=self.work, name="outpost", daemon=True).start()


class _Calls:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor
        self._calling = threading.Condition()
        self._calls = 0
        self._is_cut = False

    def write(self, orders: bytes) -> None:
        self._call("deliver", orders)

    def read(self) -> bytes:
        return bytes(self._call("collect"))

    def cut(self) -> None:
        """Waits for calls to return: after a shutdown, one would start a new local Ray."""
        with self._calling:
            if not self._is_cut:
                self._is_cut = True
                with suppress(self._ray.exceptions.RayError):
                    self._ray.kill(self._actor)
            self._calling.wait_for(lambda: not self._calls, _CONNECT_SECONDS)

    def _call(self, method: str, *arguments: bytes) -> Any:
        with self._calling:
            if self._is_cut:
                raise LineLostError
            self._calls += 1
        try:
            return self._ray.get(getattr(self._actor, method).remote(*arguments))
        except self._ray.exceptions.RayError as error:
            raise LineLostError(f"Ray says {_gist(error)!r}") from None
        finally:
            with self._calling:
                self._calls -= 1
                self._calling.notify_all()


def _knock(address: str) -> None:
    """Ray itself tries a wrong address for minutes, and starts a cluster if given none."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal()):
        raise ValueError("it is not an address")
    socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


def _gist(error: Exception) -> str:
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].strip()[:300].rstrip(".")
