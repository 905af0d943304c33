"""Saves a student's last whole state as a checkpoint and a model."""

import logging
import time

from envbridge_trainer.export import ExportError
from envbridge_trainer.export.formats import export_model
from envbridge_trainer.interface.messages import Begin, Occasion, Save, Saved
from envbridge_trainer.learning.algorithm import KeepsExperience
from envbridge_trainer.learning.student import Student
from envbridge_trainer.restoring import policy_from
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.storage.shelf import Shelf

log = logging.getLogger(__name__)


class Archive:
    def __init__(self, shelf: Shelf, begin: Begin, student: Student) -> None:
        self._shelf = shelf
        self._begin = begin
        self._student = student
        self._serial = shelf.next_serial()
        self._best_version = -1
        # A failure shows in the first seconds this way, and not after a day.
        self._model = student.version, self._export()

    def save(self, request: Save) -> Saved:
        """A full disk is reported, and is no reason to stop learning."""
        student, error = self._student, ""
        try:
            if request.occasion is not Occasion.BEST:
                keep = self._begin.settings.keep_checkpoints
                checkpoint = self._checkpoint(request)
                self._serial += 1  # first, since a save that fails may yet leave its checkpoint
                self._shelf.save(checkpoint, self._current_model(), keep)
                if isinstance(student.algorithm, KeepsExperience):
                    student.algorithm.save_experience(self._shelf.replay_buffer)
            elif self._best_version != student.version:
                self._shelf.save_best(self._checkpoint(request), self._current_model())
                self._best_version = student.version
        except OSError as cause:
            error = f"Could not save to {self._shelf.folder}: {cause.strerror or cause}."
        return Saved(request.behavior, request.occasion, student.step, error)

    def _checkpoint(self, request: Save) -> Checkpoint:
        settings = self._begin.settings
        info = CheckpointInfo(
            behavior=request.behavior,
            step=self._student.step,
            serial=self._serial,
            reward=request.reward,
            created=time.time(),
            trainer_type=settings.trainer_type,
            reward_signals=sorted(settings.reward_signals),
            model_format=self._begin.model_format,
            blueprint=self._student.algorithm.policy.blueprint(),
            run_state=request.run_state,
        )
        return Checkpoint(info, self._student.settled)

    def _current_model(self) -> bytes | None:
        if self._model[0] != self._student.version:
            try:
                self._model = self._student.version, self._export()
            except ExportError as error:
                log.error("The checkpoint is saved without its model. %s", str(error))
                return None
        return self._model[1]

    def _export(self) -> bytes:
        weights = self._student.weights()
        policy = policy_from(weights.blueprint, weights.tensors)
        return export_model(policy, self._begin.model_format)
