"""Controls a run that learns: passes segments to the learner, and weights to the workers."""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.acting.behavior_actor import RecordingConfig
from envbridge_trainer.acting.events import GamesJudged, Rivalry, StepsTaken
from envbridge_trainer.algorithms.auto import AutoChoice, explain, recipe_of
from envbridge_trainer.data import BehaviorFound, Credits, Segments, Weights
from envbridge_trainer.export.formats import model_format_for, with_action_names
from envbridge_trainer.learner.handle import LearnerHandle
from envbridge_trainer.learner.messages import (
    Began,
    Begin,
    Compete,
    Experience,
    Failed,
    LearnerConfig,
    Snapshot,
    TakeSnapshot,
    Updated,
)
from envbridge_trainer.metrics.progress import BehaviorProgress
from envbridge_trainer.metrics.saved_progress import describe_finished
from envbridge_trainer.metrics.score_history import SavedScores
from envbridge_trainer.metrics.statistics import Summary
from envbridge_trainer.metrics.stats_writers import RunInfo, StatsWriters
from envbridge_trainer.metrics.status import Finding
from envbridge_trainer.run.controller import Controller, Event
from envbridge_trainer.run.league import League, explain_self_play
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.save_schedule import SaveReason, SaveSchedule
from envbridge_trainer.run.start import RunStart, check_own_folder, same_task
from envbridge_trainer.run.writer import RunWriter
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.settings.behavior import with_recipe
from envbridge_trainer.settings.differences import flatten
from envbridge_trainer.settings.dumping import dump_run_config, game_sections
from envbridge_trainer.settings.trainer_types import AUTO
from envbridge_trainer.storage.checkpoint import CheckpointInfo
from envbridge_trainer.storage.folder import RunFolder, RunLock
from envbridge_trainer.storage.opponents import OpponentFiles
from envbridge_trainer.storage.save import Save
from envbridge_trainer.storage.sources import Source
from envbridge_trainer.storage.summaries import read_summaries
from envbridge_trainer.workers.messages import StopRecording

log = logging.getLogger(__name__)

_LAST_SAVES = SaveReason.STOP, SaveReason.FINISH

_Result = TypeVar("_Result")


class NothingToSaveError(EnvbridgeError):
    pass


class TrainingController(Controller):
    def __init__(
        self,
        settings: RunSettings,
        options: RunOptions,
        folder: RunFolder,
        start: RunStart,
        lock: RunLock,
    ) -> None:
        super().__init__(settings, options, folder, start)
        resumes = settings.checkpoint_settings.resume
        device = settings.torch_settings.device, settings.origin("torch_settings", "device")
        config = LearnerConfig(start.seed, *device)
        self._learner = LearnerHandle(config, options.sync, self.handle_events)
        text = dump_run_config(settings, start.seed)
        self.writer = RunWriter(folder, lock, text, replaces=not resumes)
        self._environment = game_sections(settings)
        self._schedule = SaveSchedule(settings, folder, options.checkpoint_seconds)
        self._saves: list[Future[str]] = []  # in progress; each gives its error, or nothing
        self._league = League(OpponentFiles(folder), start.run_state.get("self_play"), start.seed)
        self._history = list(read_summaries(folder.summaries)) if resumes else []
        self._first_teams: dict[str, int] = {}  # the team with which each behavior was found
        self._chosen = settings  # with what `trainer_type: auto` has chosen so far
        self._keeping_replay: set[str] = set()  # the behaviors that save their replay buffers
        self._advised: set[str] = set()  # the behaviors that were told to use self-play
        self._stopping = False
        info = RunInfo(settings.checkpoint_settings.run_id, folder.path, resumes)
        self.stats_writers = StatsWriters(info, options.stats_writers)

    @property
    def saved_any(self) -> bool:
        return self.writer.saved_any

    def has_nothing_left(self) -> bool:
        """Says which behaviors of a resumed run have finished, and whether that is all of them."""
        finished = {}
        for checkpoint in self._start.checkpoints:
            name = checkpoint.info.behavior
            with suppress(EnvbridgeError):  # reported later, to the game that has the behavior
                settings = self._behavior_settings(name)
                if settings.trainer_type == AUTO:
                    settings = with_recipe(settings, recipe_of(checkpoint.info))
                finished[name] = describe_finished(self._for_this_task(checkpoint.info), settings)
        if not (finished and all(finished.values())):
            return False
        for reason in finished.values():
            log.info("%s", reason)
        if others := self._settings.behaviors.keys() - finished.keys():
            log.info("Only %s can still train, if the game has it.", ", ".join(sorted(others)))
        return not others

    def start(self) -> None:
        with self._between_events():
            self._learner.start()
        self.stats_writers.start()

    def tick(self) -> None:
        super().tick()
        with self._between_events():
            if self._schedule.take_due_interim(self._pending_saves()):
                self._save_interim()

    def stop(self) -> None:
        with self._between_events():
            self._stopping = True
            for progress in list(self.behaviors.values()):
                self._stop_training(progress, SaveReason.STOP)
        _wait_for(list(self._saves))

    def close(self, seconds: Mapping[str, float]) -> None:
        try:
            self._save_last_replays()
        finally:
            self._learner.close()
        gauges = {k: v for each in self.behaviors.values() for k, v in each.gauges().items()}
        try:
            self.writer.finish(seconds, gauges)
        except EnvbridgeError as error:
            self.failure = f"{self.failure or ''} {error}".strip()
        learned = any(each.updates for each in self.behaviors.values())
        if self.failure and self._learner.gave_up and self.saved_any and learned:
            self.failure += " What it had learned is saved, and --resume goes on from there."

    def diagnose(self) -> list[Finding]:
        with self._lock:
            return [finding for each in self.behaviors.values() for finding in each.findings()]

    def checkpoint(self) -> None:
        """Saves every behavior that is training, and waits for that."""
        with self._between_events():
            training = [each for each in self.behaviors.values() if each.training]
            self._schedule.may_save |= any(each.step > each.first_step for each in training)
            saves = [save for each in training if (save := self._save(each, SaveReason.ROUTINE))]
        if error := max(_wait_for(saves), default="") or self.failure:
            raise EnvbridgeError(error)
        if not saves:
            why = "it has nothing new" if self.behaviors else "no game has played yet"
            raise NothingToSaveError(f"Nothing was saved, since {why}.")

    def _poll(self) -> Sequence[Event]:
        """With --sync, the learner does its updates inside its `poll`."""
        return self._learner.poll() or super()._poll()

    def _handle(self, event: Event) -> None:
        match event:
            case StepsTaken():
                self._on_steps(event)
            case Credits():
                self.workers.send(event)
            case Weights():
                self.workers.send(event)
                self._league.note_weights(event)
            case Rivalry() if event.behavior in self.behaviors:  # or it was refused since
                self._on_rivalry(event)
            case GamesJudged():
                self._league.rate(event.results)
            case Updated():
                self.behaviors[event.behavior].add_update(event)
            case Began():
                self._on_began(event)
            case Failed(behavior=str(name)):
                self._reject(name, event.message)
                self._end_if_none_trains()
            case Failed():
                self.fail(event.message)
            case _:
                super()._handle(event)

    def _on_steps(self, taken: StepsTaken) -> None:
        progress = self.behaviors[taken.behavior]
        if self.ended.is_set() and not progress.training:
            return  # games play on until they are disconnected, for a time that differs each run
        if taken.segments and progress.training:
            self._send_experience(progress, taken.segments)
            # The steps are counted next, but after the learner's answer. With --sync, a summary or
            # a checkpoint then includes the update that they have set off.
            self._worker_events.appendleft(taken._replace(segments=None))
            return
        if taken.segments:  # they were on their way when training stopped
            taken = taken._replace(steps=0, segments=None)
        if progress.name in self._league.pools and not self._stopping:
            for command in self._league.follow(taken, self._options.realtime):
                self.workers.send(command)
        super()._on_steps(taken)
        if progress.training:
            self._save_if_due(progress)

    def _on_rivalry(self, rivalry: Rivalry) -> None:
        progress = self.behaviors[rivalry.behavior]
        name, configured = progress.name, progress.settings.self_play is not None
        progress.undecided = progress.is_auto and not configured and rivalry.competes is None
        if not rivalry.competes or not progress.begun or self._stopping:
            return
        if not (configured or progress.is_auto):
            if name not in self._advised:
                self._advised.add(name)
                log.warning(
                    "The agents of %s play against each other, so its mean reward says little. "
                    "To train and rate it by self-play, add `self_play: {}` to its config.",
                    name,
                )
            return
        commands = self._league.seat(rivalry.seating)
        if not configured:
            log.info("%s", explain_self_play(name, rivalry.seating))
            self._compete(progress)
            self._learner.send(Compete(name))
            commands.append(self._league.enter(progress, self._first_teams[name]))
        for command in commands:
            self.workers.send(command)

    def _compete(self, progress: BehaviorProgress) -> None:
        progress.compete()
        self._chosen = self._chosen.with_behavior(progress.name, progress.settings)
        self.writer.replace_config(dump_run_config(self._chosen, self._start.seed))

    def _send_experience(self, progress: BehaviorProgress, segments: Segments) -> None:
        progress.note_segments(segments)
        self._learner.send(Experience(progress.name, segments))

    def _on_summary(self, progress: BehaviorProgress, summary: Summary) -> None:
        self.writer.add_summary(summary)
        self.stats_writers.write(summary)
        super()._on_summary(progress, summary)
        if progress.training:
            self._save_if_best(progress)
            progress.judge_trend()

    def _on_choice(self, choice: AutoChoice, found: BehaviorFound) -> None:
        self._chosen = self._chosen.with_behavior(found.behavior, choice.settings)
        self.writer.replace_config(dump_run_config(self._chosen, self._start.seed))
        for line in explain(choice, found):
            log.info("%s", line)
        log.info("Its settings go into %s, to copy and edit.", self._folder.configuration)

    def _begin(
        self, progress: BehaviorProgress, found: BehaviorFound, source: Source | None
    ) -> None:
        if progress.is_auto and self._league.had(progress.name) and not progress.settings.self_play:
            self._compete(progress)
        name, settings = progress.name, progress.settings
        others = self.behaviors.keys() - {name}
        check_own_folder(self._folder, name, others, create=self._schedule.folder_was_empty)
        self._first_teams[name] = found.team
        progress.diagnosis.improved = source is not None  # trained weights may be at their best
        replay: Path | None = None
        if source and source.resumes:
            replay = self._folder.checkpoints(name).replay_buffer
            source = source._replace(carry_over=self._options.carry_over(self._settings))
            if not isinstance(source.checkpoint, Path):
                self._restore(progress, source.checkpoint.info)
        settings = self._start.with_absolute_demos(settings)
        engine = found.action_descriptions, found.package_version
        model_format = model_format_for(name, found.spec, *engine, settings.network_settings)
        spec = with_action_names(found.spec, model_format)
        begin = Begin(name, settings, spec, model_format, source, replay)
        self._learner.send(replace(begin, competes=settings.self_play is not None))

    def _restore(self, progress: BehaviorProgress, info: CheckpointInfo) -> None:
        best = self._folder.checkpoints(progress.name).best()
        progress.best.on_disk = best is not None
        if best and not same_task(best.info, self._run_state(), self._environment):
            best = None
        curve = [each for each in self._history if each.behavior == progress.name]
        progress.restore(self._for_this_task(info), best.info if best else None, curve)

    def _for_this_task(self, info: CheckpointInfo) -> CheckpointInfo:
        """Scores under other environment parameters say nothing of these."""
        if same_task(info, self._run_state(), self._environment):
            return info
        no_scores = SavedScores().model_dump() | {"target_mean": None}
        return info.model_copy(update={"progress": info.progress | no_scores})

    def _on_began(self, began: Began) -> None:
        progress, info = self.behaviors[began.behavior], began.snapshot.checkpoint.info
        name, settings = progress.name, progress.settings
        finished = describe_finished(progress.resumed_from or info, settings)
        training = not (finished or self._stopping)
        progress.begin(info.step, training)
        if began.keeps_replay:
            self._keeping_replay.add(name)
        self.writer.begin(name, settings, info.step, self._schedule.folder_was_empty)
        self.stats_writers.add_behavior(name, flatten(settings.model_dump(mode="json")))
        if finished and not self._stopping:
            log.info("%s", finished)
        realtime, groups = self._options.realtime, progress.learns_in_groups
        recording = RecordingConfig(settings.time_horizon, began.credits, realtime, groups)
        self._league.note_weights(began.weights)
        teams = (
            self._league.enter(progress, self._first_teams[name]) if settings.self_play else None
        )
        self._assign(progress, began.weights, began.graph, recording if training else None, teams)
        self._end_if_none_trains()

    def _stop_training(self, progress: BehaviorProgress, reason: SaveReason) -> None:
        """The behavior goes on acting while others train."""
        if progress.training:
            self._flush(progress)
            self._schedule.allow_if_trained(progress)
            self._save_if_best(progress)  # first, so that the last checkpoint knows of it
            self._save(progress, reason)
            progress.training = False
            self.workers.send(StopRecording(progress.name))
        self._end_if_none_trains()

    def _end_if_none_trains(self) -> None:
        if self.behaviors and all(p.begun and not p.training for p in self.behaviors.values()):
            self.ended.set()

    def _flush(self, progress: BehaviorProgress) -> None:
        """Sends the learner every step that has been counted."""
        for taken in self.workers.flush(progress.name):
            progress.add(taken)
            if taken.segments:
                self._send_experience(progress, taken.segments)

    def _save_if_due(self, progress: BehaviorProgress) -> None:
        match reason := self._schedule.due_after_steps(progress, self._pending_saves()):
            case SaveReason.STOP | SaveReason.FINISH:
                self._stop_training(progress, reason)
            case SaveReason.INTERIM:
                self._save_interim()
            case SaveReason.ROUTINE:
                self._save(progress, reason)

    def _save_interim(self) -> None:
        for progress in self.behaviors.values():
            if progress.training and progress.changed:
                self._save(progress, SaveReason.INTERIM)

    def _save_if_best(self, progress: BehaviorProgress) -> None:
        if self._schedule.may_save and not self._learner.gave_up:
            is_best, other_task = progress.take_new_best()
            if is_best and progress.standing:
                progress.best_snapshot = self._league.keep_as_best(progress.name)
            if is_best:
                self._save(progress, SaveReason.BEST, sets_best_aside=other_task)

    def _save(
        self, progress: BehaviorProgress, reason: SaveReason, sets_best_aside: bool = False
    ) -> "Future[str] | None":
        """Asks the learner for its state, and passes that to the writer."""
        if not self._schedule.may_save:
            return None
        name, best = progress.name, reason is SaveReason.BEST
        # A save by the clock must not change when the learner gets its steps, or --sync would
        # give other weights on a slower machine.
        if not best and reason is not SaveReason.INTERIM:
            self._flush(progress)
        progress.changed &= best
        # These are taken now, since the next lesson may begin before the learner answers.
        scores, opponents = progress.scores.saved(), self._league.snapshots()
        header = {
            "reward": scores.score.mean if scores.score else None,
            "interim": reason is SaveReason.INTERIM,
            "ships_best": progress.ships_best,
            "run_state": self._run_state(),
            "environment": self._environment,
        }
        done: Future[str] = Future()

        def write(snapshot: Snapshot) -> None:
            checkpoint = snapshot.checkpoint.with_info(**header, progress=progress.state(scores))
            keep = progress.settings.keep_checkpoints
            save = Save(checkpoint, snapshot.model, keep, best, sets_best_aside, opponents)

            def finish(written: Future[str]) -> None:
                failed = written.cancelled() or written.exception()
                error = "The run failed while it saved." if failed else written.result()
                if not (error or best):
                    progress.checkpoint_step = checkpoint.info.step
                done.set_result(error)

            self.writer.save(save, export=self._learner.gave_up).add_done_callback(finish)

        # Only a routine save: the learner stands still while it writes a buffer of gigabytes.
        replay = self._replay_file(name) if reason is SaveReason.ROUTINE else None
        last, after_updates = reason in _LAST_SAVES, reason is SaveReason.FINISH
        self._learner.take_snapshot(TakeSnapshot(name, last, after_updates, replay), write)
        self._saves = [each for each in self._saves if not each.done()] + [done]
        return done

    def _pending_saves(self) -> int:
        return sum(not each.done() for each in self._saves)

    def _replay_file(self, name: str) -> Path | None:
        """None while the folder is another run's, or has no room even for a checkpoint."""
        if name in self._keeping_replay and self.writer.in_order and not self._learner.gave_up:
            return self._folder.checkpoints(name).replay_buffer
        return None

    def _save_last_replays(self) -> None:
        """After the last checkpoints, which must not wait for them at a shutdown."""
        trained = [name for name, each in self.behaviors.items() if each.step > each.first_step]
        for name in self._keeping_replay.intersection(trained) if self._schedule.may_save else ():
            if (replay := self._replay_file(name)) is None:
                log.warning("The replay buffer of %s is not saved. A resume fills it anew.", name)
                continue
            answered: Future[Snapshot] = Future()
            with self._between_events():
                request = TakeSnapshot(name, last=True, replay=replay)
                self._learner.take_snapshot(request, answered.set_result)
            _wait_for([answered])

    def _run_state(self) -> dict[str, Any]:
        curriculum, league = self.curriculum, self._league.state()
        state = {"lessons": curriculum.lessons, "overrides": curriculum.overrides}
        return {"seed": self._start.seed, **state, **({"self_play": league} if league else {})}


def _wait_for(futures: "Sequence[Future[_Result]]") -> list[_Result]:
    while not all(each.done() for each in futures):
        time.sleep(0.01)  # Windows delivers Ctrl-C to a sleep, but not to a lock's wait
    return [each.result() for each in futures]
