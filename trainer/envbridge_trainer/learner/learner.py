"""Trains all of a run's behaviors, and answers the run's messages between slices of work."""

import logging
import time
import traceback
from dataclasses import replace
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.algorithms.algorithm import Competes, KeepsExperience
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.export import ExportError
from envbridge_trainer.export.formats import export_checkpoint
from envbridge_trainer.graphs.acting_graph import acting_graph
from envbridge_trainer.learner.behavior import BehaviorLearner
from envbridge_trainer.learner.messages import (
    Began,
    Begin,
    Compete,
    Crashed,
    Experience,
    Failed,
    FromLearner,
    LearnerConfig,
    Snapshot,
    TakeSnapshot,
    ToLearner,
)
from envbridge_trainer.learner.restore import restore
from envbridge_trainer.networks.devices import acts_on_gpu, learning_device
from envbridge_trainer.settings.trainer_types import plugin_packages
from envbridge_trainer.storage.atomic import describe_failure
from envbridge_trainer.storage.checkpoint import Checkpoint, CheckpointInfo
from envbridge_trainer.util.memory import explaining_memory_errors

log = logging.getLogger(__name__)

# An update is interrupted this often, to answer messages and to send the actors credits.
_SLICE_SECONDS = 0.01
# The run gets the whole state this often, so a crash of the learner loses no more than this.
_SNAPSHOT_SECONDS = 5.0


class Learner:
    """Plain synchronous code. Call `work` while it is `busy`, and now and then when it is not."""

    def __init__(self, config: LearnerConfig) -> None:
        self._device = learning_device(config.device, config.device_origin)
        self._behaviors: dict[str, BehaviorLearner] = {}
        self._begins: dict[str, Begin] = {}
        self._after_updates: dict[str, TakeSnapshot] = {}
        self._last_snapshots: dict[str, tuple[int, float]] = {}  # the version, and the time

    @property
    def busy(self) -> bool:
        return any(behavior.busy for behavior in self._behaviors.values())

    def receive(self, message: ToLearner) -> list[FromLearner]:
        name = message.behavior
        match message:
            case Begin():
                try:
                    return [self._begin(message)]
                except EnvbridgeError as error:
                    return [Failed(name, str(error))]
            case Compete():
                self._compete(name)
                return [self._behaviors[name].credits()]
            case Experience():
                with explaining_memory_errors(f"storing the steps of {name}"):
                    changed = (behavior := self._behaviors[name]).add(message.segments)
                return [behavior.weights(), behavior.credits()] if changed else [behavior.credits()]
            case TakeSnapshot() if message.after_updates and self._behaviors[name].busy:
                self._after_updates[name] = message
                return []
            case TakeSnapshot():
                return [self._answer(message)]

    def work(self) -> list[FromLearner]:
        replies: list[FromLearner] = []
        for name, behavior in self._behaviors.items():
            if behavior.busy:
                with explaining_memory_errors(f"updating {name}"):
                    updated = behavior.work(_SLICE_SECONDS)
                if updated:
                    replies += [behavior.weights(), updated]
                replies.append(behavior.credits())
            version, taken = self._last_snapshots[name]
            if name in self._after_updates and not behavior.busy:
                replies.append(self._answer(self._after_updates.pop(name)))
            elif version != behavior.version and time.monotonic() - taken > _SNAPSHOT_SECONDS:
                replies.append(self._snapshot(name))
        return replies

    def _begin(self, begin: Begin) -> Began:
        name = begin.behavior
        algorithm = make_algorithm(begin.spec, begin.settings, self._device)
        step, new_choices = restore(algorithm, begin)
        behavior = BehaviorLearner(name, algorithm, step, begin.restart, new_choices)
        snapshot = _snapshot_of(begin, behavior)
        export_checkpoint(snapshot.checkpoint)  # so that a failure shows now, and not after a day
        weights = behavior.weights()
        on_gpu = acts_on_gpu(begin.spec, self._device, algorithm.policy.compact)
        graph = None if on_gpu else acting_graph(weights, changes_often=behavior.replays)
        self._behaviors[name], self._begins[name] = behavior, begin
        if begin.competes:
            self._compete(name)
        self._last_snapshots[name] = behavior.version, -_SNAPSHOT_SECONDS  # due after one update
        wanted = getattr(begin.settings.hyperparameters, "save_replay_buffer", True)
        keeps_replay = behavior.replays and wanted
        return Began(name, weights, graph, behavior.credits(), snapshot, keeps_replay)

    def _compete(self, name: str) -> None:
        if isinstance(algorithm := self._behaviors[name].algorithm, Competes):
            algorithm.compete()

    def _snapshot(self, name: str) -> Snapshot:
        behavior = self._behaviors[name]
        self._last_snapshots[name] = behavior.version, time.monotonic()
        return _snapshot_of(self._begins[name], behavior)

    def _answer(self, request: TakeSnapshot) -> Snapshot:
        name = request.behavior
        self._behaviors[name].stopped |= request.last
        snapshot, algorithm = self._snapshot(name), self._behaviors[name].algorithm
        if request.replay and isinstance(algorithm, KeepsExperience):
            try:
                algorithm.save_experience(request.replay)
            except OSError as error:
                cause = describe_failure(error, request.replay)
                log.warning("The replay buffer could not be saved. %s", cause)
        try:
            model = export_checkpoint(snapshot.checkpoint)
        except ExportError as error:
            log.error("The checkpoint of %s gets no model. %s", name, error)
            model = None
        return replace(snapshot, number=request.number, model=model)


def failure_report(error: Exception) -> Failed | Crashed:
    """What the run is told of an exception from `Learner`."""
    if isinstance(error, EnvbridgeError):
        return Failed(None, str(error))
    log.debug("The learner raised an exception.", exc_info=error)
    frames = traceback.extract_tb(error.__traceback__)
    # A plug-in's author needs their own line, even if the error came from deeper down.
    packages = plugin_packages()
    in_plugin = [each for each in frames if packages & {*Path(each.filename).with_suffix("").parts}]
    place = "".join(f" at {each.filename}:{each.lineno}" for each in (in_plugin or frames)[-1:])
    return Crashed(f"it raised {type(error).__name__}{place}: {error}", raised=True)


def _snapshot_of(begin: Begin, behavior: BehaviorLearner) -> Snapshot:
    info = CheckpointInfo(
        behavior=begin.behavior,
        step=behavior.step,
        trainer_type=begin.settings.trainer_type,
        reward_signals=sorted(begin.settings.reward_signals),
        model_format=begin.model_format,
        blueprint=behavior.algorithm.policy.blueprint(),
    )
    state, learned_step = behavior.state()
    return Snapshot(begin.behavior, Checkpoint(info, state), learned_step)
