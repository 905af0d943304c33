"""The run's side of the learner, which restarts it when it fails. Importing it needs no torch."""

import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_server.restarts import RestartPolicy
from envbridge_trainer.data import Credits, Weights
from envbridge_trainer.learner.links import InlineLink, LearnerLink, ProcessLink
from envbridge_trainer.learner.messages import (
    Began,
    Begin,
    Compete,
    Counts,
    Crashed,
    Experience,
    Failed,
    FromLearner,
    LearnerConfig,
    Snapshot,
    TakeSnapshot,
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
    """Use it from one thread at a time.

    After a failure that repeats, `gave_up` is set and `Failed` is reported. A `TakeSnapshot` is
    then answered from the last snapshot, with no model, so that the run can still save.
    """

    def __init__(self, config: LearnerConfig, inline: bool, notify: Callable[[], None]) -> None:
        self.gave_up = False
        self._config, self._inline, self._notify = config, inline, notify
        self._link: LearnerLink | None = None
        self._behaviors: dict[str, _Behavior] = {}
        self._replies: deque[FromLearner | Crashed] = deque()
        self._numbers = itertools.count()
        self._unanswered: dict[int, tuple[TakeSnapshot, Callable[[Snapshot], None]]] = {}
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
        for request, _ in self._unanswered.values():
            link.send(request)
        self._link = link

    def send(self, message: Begin | Compete | Experience) -> None:
        if isinstance(message, Begin):
            self._behaviors[message.behavior] = _Behavior(message)
        elif isinstance(message, Compete):
            behavior = self._behaviors[message.behavior]
            behavior.begin = replace(behavior.begin, competes=True)
        else:
            self._behaviors[message.behavior].received += len(message.segments)
        if self._link:
            self._link.send(message)

    def take_snapshot(self, request: TakeSnapshot, then: Callable[[Snapshot], None]) -> None:
        """`poll` calls `then` with the answer, after it has given out every earlier event."""
        request = replace(request, number=next(self._numbers))
        self._unanswered[request.number] = request, then
        if request.replay:
            behavior = self._behaviors[request.behavior]
            behavior.begin = replace(behavior.begin, replay=request.replay)
        if self._link:
            self._link.send(request)

    def poll(self) -> list[FromLearner]:
        """The events of the learner's next message that has any."""
        while self._link:
            if not self._replies:
                self._replies.extend(self._link.poll())
                if not self._replies:
                    return []
            message = self._replies.popleft()
            events = self._restart(message) if isinstance(message, Crashed) else self._note(message)
            if events:
                return events
        while self.gave_up and self._unanswered:
            request, then = self._unanswered.pop(min(self._unanswered))
            snapshot = self._behaviors[request.behavior].snapshot
            assert snapshot is not None
            then(snapshot)
        return []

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
                self._note_snapshot(behavior, message)
                return []
            case Failed() if behavior.snapshot:
                return self._give_up(f"The learner could not be restarted. {message.message}")
            case Failed():
                del self._behaviors[message.behavior]
        return [message]

    def _note_snapshot(self, behavior: _Behavior, snapshot: Snapshot) -> None:
        behavior.snapshot = snapshot
        if snapshot.number is not None:
            _, then = self._unanswered.pop(snapshot.number)
            then(snapshot)
        # It has learned since its restart, so a kill or a hang does not count as repeating. An
        # exception that comes back is a fault in the code, however much is learned between.
        elif not self._last_crash_raised:
            self._restarts.reset()

    def _restart(self, crash: Crashed) -> list[FromLearner]:
        if isinstance(self._link, ProcessLink) and self._link.hung:
            self._patience *= _PATIENCE_GROWTH
        self._link = None  # its process has exited or been killed
        self._replies.clear()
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
