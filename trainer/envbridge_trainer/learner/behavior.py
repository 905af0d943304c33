"""One behavior in the learner: its algorithm, its counts, and a copy of its state."""

import logging
import time
from collections.abc import Generator, Mapping

import numpy as np

from envbridge_trainer.algorithms.algorithm import (
    Algorithm,
    Budget,
    KeepsExperience,
    Report,
    Stateful,
    Update,
)
from envbridge_trainer.data import Array, Credits, Segments, Weights
from envbridge_trainer.learner.messages import Counts, Updated
from envbridge_trainer.learner.new_choices import NewChoices
from envbridge_trainer.networks.loading import as_tensors
from envbridge_trainer.storage.checkpoint import part_of
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

# An algorithm that replays finishes many updates a second, so its whole state is copied less often.
_REPLAY_UPDATES_PER_COPY = 16


class BehaviorLearner:
    """Works on its update a slice at a time, so that the learner can answer messages meanwhile."""

    def __init__(
        self,
        behavior: str,
        algorithm: Algorithm,
        step: int,
        counts: Counts | None = None,
        new_choices: NewChoices | None = None,
    ) -> None:
        counts = counts or Counts()
        self.behavior = behavior
        self.algorithm, self._new_choices = algorithm, new_choices
        self.replays = isinstance(algorithm, KeepsExperience)
        self.step = self._learned_step = self._last_good_step = self._update_step = step
        self.version = counts.version
        self.stopped = False
        # The whole state after a recent good update, which is restored after a bad one.
        self.last_good = self._copy_state()
        self._updates_per_copy = _REPLAY_UPDATES_PER_COPY if self.replays else 1
        self._updates_since_copy = 0
        self._policy, self._blueprint = (
            part_of(self.last_good, "policy"),
            algorithm.policy.blueprint(),
        )
        self._first_step = step - counts.received
        self._earned = counts.earned
        self._update: Generator[float, None, Report] | None = None
        self._seconds = self._lag = 0.0
        self._fresh_steps = self._fresh_versions = 0
        self._warnings = Throttle()

    @property
    def busy(self) -> bool:
        return not self.stopped and (self._update is not None or self.algorithm.room < 0)

    def add(self, segments: Segments) -> bool:
        """True if the actors need new weights, although no update has finished."""
        self.step += len(segments)
        self._fresh_steps += len(segments)
        self._fresh_versions += int(segments.version.sum())
        self.algorithm.add(segments)
        if self._new_choices:
            self._new_choices.add(segments)
        if self.busy or not self._raise_new_choices():
            return False
        self._policy = part_of(_copy({"policy": self.algorithm.policy}), "policy")
        self.version += 1
        return True

    def credits(self) -> Credits:
        room = -1 if self.busy else self.algorithm.room
        received = self.step - self._first_step
        return Credits(self.behavior, received + room, self._earned, self.algorithm.grain)

    def weights(self) -> Weights:
        return Weights(self.behavior, self.version, self._blueprint, self._policy)

    def state(self) -> tuple[dict[str, Array], int]:
        """The newest whole state that is finite, and the step up to which it has learned."""
        if self._updates_since_copy and _is_finite(state := self._copy_state()):
            return state, self._learned_step
        return self.last_good, self._last_good_step

    def work(self, seconds: float) -> Updated | None:
        """Goes on with the update for about this long, and reports it if that finishes it."""
        started = time.perf_counter()
        if self._update is None:
            self._update = earned_steps(self.algorithm.update(self.step))
            self._update_step = self.step
            if self._fresh_steps:
                self._lag = self.version - self._fresh_versions / self._fresh_steps
            self._seconds, self._fresh_steps, self._fresh_versions = 0.0, 0, 0
        try:
            while time.perf_counter() - started < seconds:
                self._earned += next(self._update)
        except StopIteration as done:
            self._update = None
            return self._finish_update(done.value, self._seconds + time.perf_counter() - started)
        self._seconds += time.perf_counter() - started
        return None

    def _finish_update(self, report: Report, seconds: float) -> Updated:
        metrics = report.metrics
        self._raise_new_choices()
        if not self._keep_update():
            metrics = {}
            self._undo()
        steps, samples = report.gradient_steps, report.samples
        return Updated(self.behavior, metrics, seconds, steps, samples, self._lag)

    def _raise_new_choices(self) -> bool:
        if self._new_choices and self._new_choices.is_over:
            self._new_choices = None
        return self._new_choices is not None and self._new_choices.raise_logits()

    def _keep_update(self) -> bool:
        """Copies the policy or, when that is due, the whole state. False if it is not finite."""
        whole = self._updates_since_copy + 1 >= self._updates_per_copy
        state = self._copy_state() if whole else _copy({"policy": self.algorithm.policy})
        if not _is_finite(state):
            return False
        self._policy, self._learned_step = part_of(state, "policy"), self._update_step
        self.version += 1
        self._updates_since_copy += 1
        if whole:
            self.last_good, self._last_good_step = state, self._update_step
            self._updates_since_copy = 0
        return True

    def _undo(self) -> None:
        for name, part in parts(self.algorithm).items():
            part.load_state_dict(as_tensors(part_of(self.last_good, name)))
        if self._updates_since_copy:  # the actors have newer weights than these
            self._policy = part_of(self.last_good, "policy")
            self.version += 1
        # If this recurs, it should not take good updates with it.
        self._updates_per_copy, self._updates_since_copy = 1, 0
        if self._warnings.due():
            log.warning(
                "An update of %s gave weights that are not finite, and was undone. If this "
                "recurs, lower learning_rate, set normalize: true, or scale the rewards down.",
                self.behavior,
            )

    def _copy_state(self) -> dict[str, Array]:
        return _copy(parts(self.algorithm))


def _copy(named: Mapping[str, Stateful]) -> dict[str, Array]:
    return {
        f"{name}.{key}": np.array(tensor.detach().cpu().numpy(), order="C")
        for name, part in named.items()
        for key, tensor in part.state_dict().items()
    }


def _is_finite(state: Mapping[str, Array]) -> bool:
    return all(np.isfinite(tensor).all() for tensor in state.values())


def parts(algorithm: Algorithm) -> dict[str, Stateful]:
    return {**algorithm.networks, **algorithm.progress}


def earned_steps(update: Update) -> Generator[float, None, Report]:
    """Runs the update, and yields for each piece of its work the steps that this earns the games.

    The games are thus slowed evenly while the learner is behind, and never frozen for an update.
    """
    steps_per_work = 1.0
    while True:
        try:
            done = next(update)
        except StopIteration as end:
            report: Report = end.value
            return report
        if isinstance(done, Budget):
            steps_per_work = done.steps / done.work if done.work else 0.0
        else:
            yield done * steps_per_work
