"""Routes a behavior's commands to the workers of a pool that have that behavior."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from envbridge_protos.errors import ProtocolError
from envbridge_protos.limits import Limits
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.acting.actor import check_behavior
from envbridge_trainer.acting.events import StepsTaken
from envbridge_trainer.data import BehaviorFound, Credits, TeamPolicies, Weights
from envbridge_trainer.workers.handle import WorkerHandle
from envbridge_trainer.workers.messages import Assign, BehaviorCommand, Reject, StopRecording


@dataclass
class _WorkerTotals:
    sent: int = 0
    earned: float = 0.0


class CreditSplitter:
    """Splits the learner's credits for one behavior among workers, by their number of games.

    The steps that the learner still wants are split anew each time, so none stay with a worker
    that is idle or gone. While it wants any, no worker whose segments have all arrived is
    throttled, and it answers every segment with new credits. So the two cannot deadlock.
    """

    def __init__(self, credits: Credits) -> None:
        self._credits = credits
        self._sent = 0
        self._workers: dict[int, _WorkerTotals] = {}  # by serial

    def join(self, worker: int) -> Credits:
        """The worker's first credits. It gets a share at the next split."""
        self._workers[worker] = _WorkerTotals()
        return self._credits_for(self._workers[worker], 0.0)

    def leave(self, worker: int) -> None:
        self._workers.pop(worker, None)

    def sent(self, worker: int, steps: int) -> None:
        self._sent += steps
        self._workers[worker].sent += steps

    def split(self, credits: Credits, games: Mapping[int, int]) -> dict[int, Credits]:
        """By worker, each in its own count of steps. `games` is how many each has, if known."""
        growth, self._credits = credits.earned - self._credits.earned, credits
        total = sum(games.get(worker, 0) for worker in self._workers)
        split = {}
        for worker, totals in self._workers.items():
            share = games.get(worker, 0) / total if total else 1 / len(self._workers)
            totals.earned += growth * share
            split[worker] = self._credits_for(totals, share)
        return split

    def _credits_for(self, totals: _WorkerTotals, share: float) -> Credits:
        credits, still_wanted = self._credits, self._credits.wanted - self._sent
        wanted = totals.sent + (int(still_wanted * share) if still_wanted >= 0 else -1)
        grain = max(1, credits.grain // len(self._workers))
        return Credits(credits.behavior, wanted, totals.earned, grain)


@dataclass
class _RegisteredBehavior:
    spec: BehaviorSpec
    workers: dict[int, WorkerHandle] = field(default_factory=dict)  # by serial
    assign: Assign | None = None  # kept up to date, for workers that find the behavior later
    splitter: CreditSplitter | None = None  # while it is recorded

    def send_assign(self, worker: WorkerHandle) -> None:
        if (assign := self.assign) is None:
            return
        if assign.recording and self.splitter:
            credits = self.splitter.join(worker.config.serial)
            assign = replace(assign, recording=assign.recording._replace(credits=credits))
        worker.send(assign)


class BehaviorRegistry:
    """Makes many workers look like one, which finds each behavior once."""

    def __init__(self, limits: Limits, carry_over: str = "") -> None:
        self._limits, self._carry_over = limits, carry_over
        self._behaviors: dict[str, _RegisteredBehavior] = {}

    def add(self, worker: WorkerHandle, found: BehaviorFound) -> bool:
        """Whether the behavior is new to the run. If it is not, the worker is answered here."""
        name = found.behavior
        specs = {known: each.spec for known, each in self._behaviors.items()}
        try:
            check_behavior(name, found.spec, specs, self._limits, self._carry_over)
        except ProtocolError as error:
            worker.send(Reject(name, str(error)))
            return False
        behavior = self._behaviors.setdefault(name, _RegisteredBehavior(found.spec))
        behavior.workers[worker.config.serial] = worker
        behavior.send_assign(worker)
        return name not in specs

    def count(self, worker: WorkerHandle, taken: StepsTaken) -> None:
        if taken.segments and (splitter := self._behaviors[taken.behavior].splitter):
            splitter.sent(worker.config.serial, len(taken.segments))

    def remove(self, worker: WorkerHandle) -> None:
        for behavior in self._behaviors.values():
            behavior.workers.pop(worker.config.serial, None)
            if behavior.splitter:
                behavior.splitter.leave(worker.config.serial)

    def send(self, command: BehaviorCommand) -> None:
        behavior = self._behaviors[command.behavior]
        workers = behavior.workers
        match command:
            case Assign(recording=recording):
                behavior.assign = command
                behavior.splitter = CreditSplitter(recording.credits) if recording else None
                for worker in workers.values():
                    behavior.send_assign(worker)
                if recording:
                    self.send(recording.credits)
                return
            case Credits():
                if behavior.splitter:
                    games = {k: each.games_with(command.behavior) for k, each in workers.items()}
                    for serial, credits in behavior.splitter.split(command, games).items():
                        workers[serial].send(credits)
                return
            case Reject():
                del self._behaviors[command.behavior]
            case Weights() if behavior.assign:
                behavior.assign = replace(behavior.assign, weights=command)
            case TeamPolicies() if behavior.assign:
                behavior.assign = replace(behavior.assign, teams=command)
            case StopRecording() if behavior.assign:
                behavior.assign, behavior.splitter = replace(behavior.assign, recording=None), None
        for worker in workers.values():
            worker.send(command)
