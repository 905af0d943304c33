"""Several actors in other processes, kept at work for as long as the run lasts."""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from envbridge_protos.errors import EnvbridgeError, ProtocolError
from envbridge_trainer.util.throttle import Throttle
from envbridge_trainer.workers.commands import (
    Broadcast,
    Command,
    Found,
    Greeting,
    Listener,
    Pause,
    Tally,
)
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.handle import WorkerHandle
from envbridge_trainer.workers.messages import (
    Close,
    Connection,
    FirstGameJoined,
    GaveUp,
    Launch,
    Open,
    Opened,
    Order,
    Progressed,
    Report,
    SideChannelData,
)
from envbridge_trainer.workers.registry import BehaviorRegistry

log = logging.getLogger(__name__)

# Ticks and not the clock, which also runs while the machine sleeps.
_TICKS_TO_WARN = 300
_TICKS_TO_GIVE_UP = 3000
_OPENING_SECONDS = 300.0
_CLOSING_SECONDS = 20.0


class Ground(Protocol):
    """Where actors are started."""

    def enter(self) -> int:
        """Gives the number of machines."""

    def start_actor(
        self, on_report: Callable[[Report], None], on_exit: Callable[[str], None]
    ) -> Connection: ...

    def leave(self) -> None: ...


class WorkerPool:
    """The `Actors` of a run with --actors or --ray."""

    def __init__(self, posting: WorkerConfig, listener: Listener, ground: Ground) -> None:
        self.lock = threading.RLock()
        self._posting, self._listener, self._ground = posting, listener, ground
        self._roster = BehaviorRegistry(listener, posting.settings.limits)
        self._members: tuple[WorkerHandle, ...] = ()
        self._everyone: tuple[WorkerHandle, ...] = ()  # those that were lost too
        self._standing: dict[type, Order] = {}  # what a new actor is told
        self._serials = itertools.count()
        self._replacements: Counter[int] = Counter()
        self._retried: set[int] = set()  # the actors whose last end was to give up
        self._on_ray = posting.options.ray is not None
        self._count = 1
        self._closing = False
        self._warnings = Throttle()

    def open(self) -> list[int]:
        posting, machines = self._posting, self._ground.enter()
        self._count = posting.options.actors or min(machines, posting.all_builds)
        with self.lock:
            for index in range(self._count):
                self._start(index, posting.port and posting.port + index)
        if self._on_ray:  # a cluster may have to grow before all have a place
            return []
        deadline = time.monotonic() + _OPENING_SECONDS
        for member in self._members:
            while member.ports is None:
                if member.ended.wait(0.02) and member.ports is None:
                    raise EnvbridgeError(member.gave_up or f"{member} ended: {member.cause}.")
                if time.monotonic() > deadline:
                    raise EnvbridgeError(f"{member} did not start in {_OPENING_SECONDS:g} s.")
        return [port for member in self._members for port in member.ports or ()]

    def launch_builds(self) -> None:
        with self.lock:
            self._tell_all(Launch(), standing=True)

    def send(self, command: Command) -> None:
        if isinstance(command, Greeting | Pause | Broadcast):
            self._tell_all(command, standing=not isinstance(command, Broadcast))
        else:
            self._roster.send(command)

    def flush(self, behavior: str) -> None:
        """These actors flush by themselves, ten times a second."""

    def tick(self) -> None:
        for member in self._members:
            member.silent_ticks += 1
            if self._on_ray and member.ports is None:
                if member.silent_ticks == _TICKS_TO_WARN:
                    log.warning("%s has not started yet. It waits for a free CPU on Ray.", member)
            elif member.silent_ticks > _TICKS_TO_GIVE_UP:
                member.end("it hung")
            if member.ended.is_set():
                with self.lock:
                    self._replace(member)

    def tally(self) -> Tally:
        tallies = [member.tally for member in self._everyone]
        return Tally(
            tuple(game for member in self._members for game in member.tally.games),
            {name: total / self._count for name, total in _sum(t.seconds for t in tallies).items()},
            _sum(tally.transitions for tally in tallies),
            _sum(tally.dropped_steps for tally in tallies),
        )

    def close(self, finished: bool) -> None:
        with self.lock:
            if self._closing:
                return
            self._closing = True
            self._tell_all(Close(finished))
        deadline = time.monotonic() + _CLOSING_SECONDS
        try:
            for member in self._members:
                if member.ports is not None:
                    member.ended.wait(max(0.0, deadline - time.monotonic()))
        finally:
            for member in self._members:
                member.end()
            self._ground.leave()

    def _tell_all(self, order: Order, standing: bool = False) -> None:
        if standing:
            self._standing[type(order)] = order
        for member in self._members:
            member.send(order)

    def _start(self, index: int, port: int | None) -> None:
        posting = replace(
            self._posting,
            options=replace(self._posting.options, port=port, side_channels=()),
            index=index,
            count=self._count,
            serial=next(self._serials),
        )
        orders = [Open(posting, log.getEffectiveLevel(), Path.cwd()), *self._standing.values()]
        member = WorkerHandle(posting, self._ground.start_actor, self._receive)
        for order in orders:
            member.send(order)
        self._members += (member,)
        self._everyone += (member,)

    def _replace(self, member: WorkerHandle) -> None:
        self._members = tuple(other for other in self._members if other is not member)
        self._roster.remove(member)
        index, most = (
            member.posting.index,
            member.posting.settings.env_settings.max_lifetime_restarts,
        )
        lost = f"{member} was lost: {member.gave_up.rstrip('.') or member.cause}."
        # What worked on one node and then fails on another may be that node's fault alone.
        retry = self._on_ray and self._replacements[index] and index not in self._retried
        self._retried = self._retried | {index} if member.gave_up else self._retried - {index}
        if member.gave_up and not retry:
            fault = f"{member}: {member.gave_up}"
        elif 0 <= most <= self._replacements[index]:
            fault = f"{lost} It has reached --max-lifetime-restarts {most} (-1 lifts the limit)."
        else:
            log.warning("%s Replacing it.", lost)
            self._replacements[index] += 1
            self._start(index, member.ports[0] if member.ports else member.posting.port)
            return
        if not self._members:
            raise EnvbridgeError(fault)
        log.warning("%s Going on with %d of %d actors.", fault, len(self._members), self._count)

    def _receive(self, member: WorkerHandle, report: Report) -> None:
        match report:
            case logging.LogRecord():
                logging.getLogger(report.name).handle(report)
            case Tally():
                member.tally = report
            case Opened():
                member.ports = report.ports
            case GaveUp():
                member.gave_up = report.message
            case _:
                with self.lock:
                    if not (self._closing or member.ended.is_set()):
                        self._pass_on(member, report)

    def _pass_on(self, member: WorkerHandle, report: Report) -> None:
        match report:
            case Progressed():
                self._roster.progressed(member, report.behavior, report.progress)
            case FirstGameJoined():
                self._listener.first_game_joined()
            case Found():
                self._roster.found(member, report)
            case SideChannelData():
                try:
                    self._listener.side_channel(report.data)
                except ProtocolError as error:
                    if self._warnings.due():
                        log.warning("%s: a game's side-channel data is skipped: %s", member, error)


def _sum(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for table in tables:
        total.update(table)
    return dict(total)
