"""The run's side of the learner, which restarts it when it fails. Importing it needs no torch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.restarts import RestartPolicy
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Weights
from envbridge_trainer.learner.links import InlineLink, LearnerLink, ProcessLink
from envbridge_trainer.learner.messages import (
    Began,
    Begin,
    Counts,
    Crashed,
    Experience,
    Failed,
    FromLearner,
    LearnerConfig,
    ReplaySaved,
    SaveReplay,
    Snapshot,
    TakeSnapshot,
    ToLearner,
)
from envbridge_trainer.storage.sources import Source

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
# After a hang, in case the learner was only working on one very slow minibatch.
_PATIENCE_GROWTH = 4


@dataclass
class _Behavior:
    """What a new learner needs in order to take over one behavior."""

    begin: Begin
    snapshot: Snapshot | None = None  # None until the behavior has begun
    first_step: int = 0
    received: int = 0
    earned: float = 0.0
    version: int = 0

    def begin_again(self) -> Begin:
        """The weights go back to the last snapshot. The step and the credits go on."""
        if self.snapshot is None:
            return self.begin
        checkpoint = self.snapshot.checkpoint.with_info(step=self.first_step + self.received)
        counts = Counts(self.received, self.earned, self.version + 1)
        return replace(self.begin, source=Source(checkpoint, Path(), True), restart=counts)


class LearnerHandle:
    """Call `start`, `send` and `poll` from one thread at a time.

    After a failure that repeats, `gave_up` is set and `Failed` is reported. A `TakeSnapshot` is
    then answered from the last snapshot, with no model, so that the run can still save.
    """

    def __init__(self, config: LearnerConfig, inline: bool, notify: Callable[[], None]) -> None:
        self.gave_up = False
        self._config, self._inline, self._notify = config, inline, notify
        self._link: LearnerLink | None = None
        self._behaviors: dict[str, _Behavior] = {}
        self._unanswered: list[TakeSnapshot | SaveReplay] = []
        self._restarts = RestartPolicy()
        self._patience = PATIENCE_SECONDS
        self._last_crash_raised = False

    def start(self) -> None:
        if self._inline:
            link: LearnerLink = InlineLink(self._config)
        else:
            try:
                link = ProcessLink(self._config, self._notify, self._patience)
            except OSError as error:
                raise EnvbridgeError(f"Cannot start the learner: {error.strerror}.") from None
        for behavior in self._behaviors.values():
            link.send(behavior.begin_again())
        for request in self._unanswered:
            link.send(request)
        self._link = link

    def send(self, message: ToLearner) -> None:
        match message:
            case Experience():
                self._behaviors[message.behavior].received += len(message.segments)
            case Begin():
                self._behaviors[message.behavior] = _Behavior(message)
            case TakeSnapshot() | SaveReplay():
                self._unanswered.append(message)
        if self._link:
            self._link.send(message)

    def poll(self) -> list[FromLearner]:
        replies: list[FromLearner] = []
        while self._link and (messages := self._link.poll()):
            for message in messages:
                if isinstance(message, Crashed):
                    replies += self._restart(message)
                    break
                replies += self._note(message)
                if self.gave_up:
                    break
        if self.gave_up:
            replies += map(self._answer_alone, self._unanswered)
            self._unanswered = []
        return replies

    def close(self) -> None:
        """Does not wait for work, so wait for the answers first."""
        link, self._link = self._link, None
        if link:
            link.close()

    def _note(self, message: FromLearner) -> list[FromLearner]:
        if message.behavior is None:
            return self._give_up(message.message)
        behavior = self._behaviors[message.behavior]
        match message:
            case Credits():
                behavior.earned = message.earned
            case Weights():
                behavior.version = message.version
            case Began() if behavior.snapshot:  # after a restart
                behavior.version = message.weights.version
                return [message.weights, message.credits]
            case Began():
                behavior.snapshot = message.snapshot
                behavior.first_step = message.snapshot.checkpoint.info.step
            case Snapshot():
                return self._note_snapshot(behavior, message)
            case ReplaySaved():
                request = next(r for r in self._unanswered if isinstance(r, SaveReplay))
                self._unanswered.remove(request)
                if not message.error:
                    behavior.begin = replace(behavior.begin, replay=request.path)
            case Failed() if behavior.snapshot:
                return self._give_up(f"The learner could not be restarted. {message.message}")
            case Failed():
                del self._behaviors[message.behavior]
        return [message]

    def _note_snapshot(self, behavior: _Behavior, snapshot: Snapshot) -> list[FromLearner]:
        behavior.snapshot = snapshot
        if snapshot.number is None:
            # It has learned since its restart, so a kill or a hang does not count as repeating.
            # An exception that comes back is a fault in the code, however much is learned between.
            if not self._last_crash_raised:
                self._restarts.reset()
            return []
        self._unanswered = [
            request
            for request in self._unanswered
            if not (isinstance(request, TakeSnapshot) and request.number == snapshot.number)
        ]
        return [snapshot]

    def _restart(self, crash: Crashed) -> list[FromLearner]:
        if isinstance(self._link, ProcessLink) and self._link.hung:
            self._patience *= _PATIENCE_GROWTH
        self._link = None  # its process has exited or been killed
        self._last_crash_raised = crash.raised
        cause = crash.cause.rstrip(".")
        if not self._restarts.allows_restart():
            advice = (
                "Add --debug to see the traceback."
                if crash.raised
                else "Check free memory and the GPU's driver, or lower buffer_size and batch_size."
            )
            times = self._restarts.failures
            return self._give_up(f"The learner failed {times} times in a row: {cause}. {advice}")
        lost = sum(
            each.first_step + each.received - each.snapshot.learned_step
            for each in self._behaviors.values()
            if each.snapshot
        )
        log.warning(
            "The learner failed: %s. Restarting it; the games stay connected. It loses what it "
            "would have learned from the last %d steps.",
            *(cause, lost),
        )
        try:
            self.start()
        except EnvbridgeError as error:
            return self._give_up(str(error))
        return []

    def _give_up(self, message: str) -> list[FromLearner]:
        self.gave_up = True
        self.close()
        return [Failed(None, message)]

    def _answer_alone(self, request: TakeSnapshot | SaveReplay) -> FromLearner:
        if isinstance(request, SaveReplay):
            return ReplaySaved(request.behavior)
        snapshot = self._behaviors[request.behavior].snapshot
        assert snapshot is not None
        return replace(snapshot, number=request.number)
