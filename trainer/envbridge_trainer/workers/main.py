"""An actor in a process of its own: the far end of a `Line`."""

import logging
import os
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.side_channels import split_records
from envbridge_trainer.acting.behavior_actor import Progress
from envbridge_trainer.acting.episodes import Outcome
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.util.child import forward_logs
from envbridge_trainer.util.mailbox import Mailbox
from envbridge_trainer.util.throttle import Throttle
from envbridge_trainer.workers.commands import Found, Greeting
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.local import LocalActor
from envbridge_trainer.workers.messages import (
    Close,
    Closed,
    FirstGameJoined,
    GaveUp,
    Launch,
    Open,
    Opened,
    Order,
    Progressed,
    Report,
    SideChannelData,
    subject,
)

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_POLL_SECONDS = 1.0
_MOST_WAITING_REPORTS = 10_000
_EPISODES_PER_ACTOR = 2**40


class Outpost:
    """One thread calls `work`, while others bring its orders and fetch its reports."""

    def __init__(self) -> None:
        self._orders, self._reports = Mailbox(subject), Mailbox(subject)

    def deliver(self, orders: Sequence[Order]) -> None:
        self._orders.put(*orders)

    def collect(self) -> list[Report]:
        return self._reports.take(_POLL_SECONDS)

    def work(self) -> None:
        """Until it is told to close, or cannot go on. The run then ends the process."""
        try:
            opening, *orders = self._orders.take(None)
            while not any(isinstance(order, Greeting) for order in orders):
                orders += self._orders.take(None)
            assert isinstance(opening, Open)
            self._act(self._settle_in(opening), orders)
        except EnvbridgeError as error:
            self._reports.put(GaveUp(str(error)))
        except Exception:
            log.exception("The actor failed.")
        finally:
            self._reports.put(Closed())

    def _settle_in(self, opening: Open) -> WorkerConfig:
        posting = opening.posting
        forward_logs(self._reports.put, opening.log_level, f"Actor {posting.index}: ")
        # Another machine may have neither of these folders.
        if opening.directory.is_dir():
            os.chdir(opening.directory)
        if posting.logs and not posting.logs.parent.is_dir():
            posting = replace(posting, logs=Path(tempfile.mkdtemp(prefix="envbridge-")))
            log.info("Its builds' logs are in %s on its own node.", posting.logs)
        return posting

    def _act(self, posting: WorkerConfig, orders: list[Order]) -> None:
        reporter = _Reporter(self._reports, posting.serial)
        local, finished, due = LocalActor(posting, reporter), False, 0.0
        try:
            with local.lock:  # no game is welcomed before the greeting, which is among these
                self._reports.put(Opened(local.open()))
                first = [order for order in orders if not isinstance(order, Launch)]
                ending = _obey(local, reporter, first)
            orders = [order for order in orders if isinstance(order, Launch)]
            while not (ending := ending or _obey(local, reporter, orders)):
                if time.monotonic() >= due:
                    due = time.monotonic() + _TICK_SECONDS
                    local.tick()
                    reporter.flush(local)
                orders = self._orders.take(max(0.0, due - time.monotonic()))
            finished = ending.finished
        finally:
            local.close(finished)
            self._reports.put(local.tally())


def _obey(local: LocalActor, reporter: "_Reporter", orders: Sequence[Order]) -> Close | None:
    for order in orders:
        if isinstance(order, Close):
            return order
        if isinstance(order, Launch):
            local.launch_builds()
        elif not isinstance(order, Open):
            with local.lock:
                if isinstance(order, Greeting):
                    reporter.flush(local)
                    reporter.greeting = order.number
                local.send(order)
                local.actor.serve()
    return None


@dataclass
class _Unsent:
    steps: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    team_steps: Counter[int] = field(default_factory=Counter)


class _Reporter:
    """A `Listener` that sends counts only with their segments, or once a tick when all are flushed.

    The run thus counts no step that a lost actor takes with it, and has no need to ask for a flush.
    """

    def __init__(self, reports: Mailbox, serial: int) -> None:
        self.greeting = 0
        self._reports: Mailbox = reports
        self._warnings = Throttle()
        self._first_episode = serial * _EPISODES_PER_ACTOR
        self._unsent: defaultdict[str, _Unsent] = defaultdict(_Unsent)

    def first_game_joined(self) -> None:
        self._reports.put(FirstGameJoined())

    def found(self, found: Found) -> None:
        self._reports.put(found)

    def side_channel(self, data: bytes) -> None:
        split_records(data)  # only here can the game that sent garbage be refused
        if self._reports.backlog < _MOST_WAITING_REPORTS:  # in real time nothing slows the games
            self._reports.put(SideChannelData(bytes(data)))
        elif self._warnings.due():
            log.warning("The run cannot keep up with side-channel data, so some is dropped.")

    def progressed(self, name: str, progress: Progress) -> None:
        unsent = self._unsent[name]
        unsent.steps += progress.steps
        unsent.outcomes += progress.outcomes
        unsent.team_steps.update(progress.team_steps)
        if segments := progress.segments:
            episode = segments.episode.astype(np.int64) + self._first_episode
            self._send(name, replace(segments, episode=episode))

    def flush(self, local: LocalActor) -> None:
        with local.lock:
            for name in local.actor.roles:
                if progress := local.flush(name):
                    self.progressed(name, progress)
            for name in list(self._unsent):
                self._send(name, None)
        self._reports.put(local.tally())

    def _send(self, name: str, segments: Segments | None) -> None:
        unsent = self._unsent.pop(name)
        team_steps = dict(unsent.team_steps)
        progress = Progress(unsent.steps, unsent.outcomes, segments, team_steps, self.greeting)
        self._reports.put(Progressed(name, progress))
