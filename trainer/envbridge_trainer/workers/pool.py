"""Several workers in other processes. One that is lost is replaced."""

import itertools
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.restarts import RestartPolicy
from envbridge_trainer.acting.events import ActorEvent, StepsTaken
from envbridge_trainer.data import BehaviorFound
from envbridge_trainer.util.child import log_here
from envbridge_trainer.util.mailbox import Mailbox
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.handle import Launcher, WorkerHandle
from envbridge_trainer.workers.messages import (
    Broadcast,
    Close,
    Closed,
    Command,
    FromWorker,
    GaveUp,
    LaunchBuilds,
    Open,
    Opened,
    Pause,
    RefuseGame,
    SetWelcome,
    ToWorker,
    WorkerStats,
)
from envbridge_trainer.workers.registry import BehaviorRegistry

log = logging.getLogger(__name__)

# Silence is counted in ticks, since the clock also runs while the machine sleeps.
_TICKS_TO_WARN = 300
_TICKS_TO_GIVE_UP = 3000
_OPENING_SECONDS = 300.0
_CLOSING_SECONDS = 20.0


class WorkerPool:
    """For --actors and --ray. Its methods are those of one `RolloutWorker`, described there."""

    def __init__(
        self,
        config: WorkerConfig,
        notify: Callable[[], None],
        launcher: Launcher,
        count: int | None,
    ) -> None:
        """With no `count`, each of the launcher's machines gets one worker."""
        self._config, self._notify, self._launcher = config, notify, launcher
        self._count = count or 0
        self._lock = threading.Lock()  # for the registry, and for changing the workers
        self._registry = BehaviorRegistry(config.settings.limits, config.carry_over)
        self._events = Mailbox()
        self._workers: tuple[WorkerHandle, ...] = ()
        self._all_workers: tuple[WorkerHandle, ...] = ()  # including those that were lost
        self._first_commands: dict[type, Command] = {}  # for each new worker
        self._serials = itertools.count()
        most = config.settings.env_settings.max_lifetime_restarts
        self._restarts: defaultdict[int, RestartPolicy] = defaultdict(
            lambda: RestartPolicy(in_a_row=-1, lifetime=most)
        )  # by index
        self._retried: set[int] = set()  # the indices whose last worker ended with `GaveUp`
        self._on_ray = config.ray is not None
        self._builds_launched = self._closing = False

    def send(self, command: Command) -> None:
        with self._lock:
            if isinstance(command, SetWelcome | Pause):
                self._first_commands[type(command)] = command
            if isinstance(command, SetWelcome | Pause | Broadcast | RefuseGame):
                self._send_to_all(command)
            else:
                self._registry.send(command)

    def poll(self) -> list[ActorEvent]:
        return self._events.take()

    def flush(self, behavior: str) -> list[StepsTaken]:
        """Nothing: remote workers flush by themselves, ten times a second."""
        return []

    def open(self) -> list[int]:
        config, machines = self._config, self._launcher.open()
        self._count = self._count or min(machines, config.total_builds)
        with self._lock:
            for index in range(self._count):
                self._start(index, config.port and config.port + index)
        if self._on_ray:  # a cluster may have to grow before all workers can start
            return []
        deadline = time.monotonic() + _OPENING_SECONDS
        for worker in self._workers:
            while worker.ports is None:
                if worker.ended.wait(0.02) and worker.ports is None:
                    raise EnvbridgeError(worker.gave_up or f"{worker} ended: {worker.cause}.")
                if time.monotonic() > deadline:
                    raise EnvbridgeError(f"{worker} did not start in {_OPENING_SECONDS:g} s.")
        return [port for worker in self._workers for port in worker.ports or ()]

    def launch_builds(self) -> None:
        with self._lock:
            self._builds_launched = True
            self._send_to_all(LaunchBuilds())

    def tick(self) -> None:
        for worker in self._workers:
            worker.silent_ticks += 1
            if self._on_ray and worker.ports is None:
                if worker.silent_ticks == _TICKS_TO_WARN:
                    log.warning("%s has not started yet. It waits for a free CPU on Ray.", worker)
            elif worker.silent_ticks > _TICKS_TO_GIVE_UP:
                worker.end("it hung")
            if worker.ended.is_set():
                with self._lock:
                    self._replace(worker)

    def stats(self) -> WorkerStats:
        stats = [worker.stats for worker in self._all_workers]
        seconds = _sum(each.seconds for each in stats)
        return WorkerStats(
            tuple(game for worker in self._workers for game in worker.stats.games),
            {name: total / self._count for name, total in seconds.items()},
            _sum(each.transitions for each in stats),
            _sum(each.dropped_steps for each in stats),
        )

    def close(self, finished: bool) -> None:
        with self._lock:
            if self._closing:
                return
            self._closing = True
            self._send_to_all(Close(finished))
        deadline = time.monotonic() + _CLOSING_SECONDS
        try:
            for worker in self._workers:
                if worker.ports is not None:
                    worker.ended.wait(max(0.0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                worker.end()
            self._launcher.close()

    def _send_to_all(self, message: ToWorker) -> None:
        for worker in self._workers:
            worker.send(message)

    def _start(self, index: int, port: int | None) -> None:
        serial, commands = next(self._serials), tuple(self._first_commands.values())
        config = replace(self._config, port=port, index=index, count=self._count, serial=serial)
        worker = WorkerHandle(config, self._launcher, self._receive)
        worker.send(Open(config, log.getEffectiveLevel(), Path.cwd(), commands))
        if self._builds_launched:
            worker.send(LaunchBuilds())
        self._workers += (worker,)
        self._all_workers += (worker,)

    def _replace(self, worker: WorkerHandle) -> None:
        self._workers = tuple(other for other in self._workers if other is not worker)
        self._registry.remove(worker)
        index = worker.config.index
        policy = self._restarts[index]
        lost = f"{worker} was lost: {worker.gave_up.rstrip('.') or worker.cause}."
        # If a replacement on Ray gives up, only its node may be at fault, so it gets one more try.
        retry = self._on_ray and policy.restarts and index not in self._retried
        self._retried = self._retried | {index} if worker.gave_up else self._retried - {index}
        if worker.gave_up and not retry:
            fault = f"{worker}: {worker.gave_up}"
        elif not policy.allows_restart():
            fault = f"{lost} It has reached {policy.limit_reached}."
        else:
            log.warning("%s Replacing it.", lost)
            self._start(index, worker.ports[0] if worker.ports else worker.config.port)
            return
        if not self._workers:
            raise EnvbridgeError(fault)
        log.warning("%s Going on with %d of %d actors.", fault, len(self._workers), self._count)

    def _receive(self, worker: WorkerHandle, message: FromWorker) -> None:
        """Called on the thread that reads from this worker."""
        match message:
            case logging.LogRecord():
                log_here(message)
            case WorkerStats():
                worker.stats = message
            case Opened():
                worker.ports = message.ports
            case GaveUp():
                worker.gave_up = message.message
            case Closed():
                worker.end()
            case _:
                with self._lock:
                    if not (self._closing or worker.ended.is_set()):
                        self._add_event(worker, message)
                self._notify()

    def _add_event(self, worker: WorkerHandle, event: ActorEvent) -> None:
        if isinstance(event, BehaviorFound) and not self._registry.add(worker, event):
            return
        if isinstance(event, StepsTaken):
            self._registry.count(worker, event)
            if event.running is not None:  # the score needs those of all workers
                name = event.behavior
                worker.running[name] = event.running
                running = [e for each in self._workers for e in each.running.get(name, ())]
                event = event._replace(running=running)
        self._events.put(event)


def _sum(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for table in tables:
        total.update(table)
    return dict(total)
