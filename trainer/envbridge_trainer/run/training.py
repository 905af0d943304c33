"""Controls a run that learns: passes experience and weights on, and decides when to save."""

import logging
import queue
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.acting.behavior_actor import Progress, Recording
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.data.weights import Weights
from envbridge_trainer.learner.handle import LearnerHandle
from envbridge_trainer.learner.messages import (
    Began,
    Begin,
    Experience,
    Failed,
    FromLearner,
    LearnerConfig,
    Updated,
)
from envbridge_trainer.run.controller import Controller
from envbridge_trainer.run.league import League
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.progress import BehaviorProgress, describe_finished
from envbridge_trainer.run.saver import Occasion, Saver, SaveRequest
from envbridge_trainer.run.start import RunStart
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.run.writer import RunWriter, Written
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.settings.dumping import dump_run_config, game_sections
from envbridge_trainer.storage.checkpoint import CheckpointInfo
from envbridge_trainer.storage.checkpointer import Checkpointer
from envbridge_trainer.storage.folder import RunFolder, RunLock
from envbridge_trainer.storage.snapshots import SnapshotFiles
from envbridge_trainer.storage.summaries import read_summaries
from envbridge_trainer.util.cores import Cores, share_out
from envbridge_trainer.workers.commands import Broadcast, Found, StopRecording

log = logging.getLogger(__name__)

# Each waits in memory, so past this a slow disk gets fewer checkpoints than the config asks for.
_MOST_PENDING_SAVES = 32


class Training(Controller):
    def __init__(
        self,
        settings: RunSettings,
        options: RunOptions,
        folder: RunFolder,
        start: RunStart,
        lock: RunLock,
    ) -> None:
        cores = share_out() if options.has_one_actor and not options.sync else Cores()
        super().__init__(settings, options, folder, start, cores.acting)
        wanted = settings.checkpoint_settings
        device = settings.torch_settings.device, settings.origin("torch_settings", "device")
        config = LearnerConfig(start.seed, *device, cores.learning)
        self._learner = LearnerHandle(config, options.sync, self.pump)
        text = dump_run_config(settings, start.seed)
        self.writer = RunWriter(Checkpointer(folder, lock, text, not wanted.resume), self.pump)
        self._environment = game_sections(settings)
        self._saver = Saver(self._learner, self.writer, folder, self._environment)
        self._league = League(SnapshotFiles(folder), start.run_state.get("self_play"), start.seed)
        self._history = list(read_summaries(folder.summaries)) if wanted.resume else []
        # A run that is there stays as it is until this one has something to put in its place.
        self._writes_at_once = self._may_save = not folder.holds_training()
        self._discards_work = not wanted.resume or wanted.resume_from is not None
        self._last_interim = time.monotonic()
        self._first_teams: dict[str, int] = {}
        self._warned_of_group_rewards: set[str] = set()
        self._stopping = self._pumping = False

    @property
    def saved_any(self) -> bool:
        return self._saver.saved_any

    def has_nothing_left(self) -> bool:
        """Says which behaviors of a resumed run have finished, and whether that is all of them."""
        finished = {}
        for checkpoint in self._start.checkpoints:
            name = checkpoint.info.behavior
            with suppress(EnvbridgeError):  # the game that brings it is told
                finished[name] = describe_finished(checkpoint.info, self._behavior_settings(name))
        if not (finished and all(finished.values())):
            return False
        for reason in finished.values():
            log.info("%s", reason)
        if others := self._settings.behaviors.keys() - finished.keys():
            log.info("Only %s can still train, if the game has it.", ", ".join(sorted(others)))
        return not others

    def start(self) -> None:
        if self._options.sync:  # seconds of imports, which need not hold the lock
            self.writer.warm_up()
        with self.actors.lock:
            self._learner.start()
        self.writer.warm_up()
        self.pump()

    def tick(self) -> None:
        super().tick()
        period, now = self._options.checkpoint_seconds, time.monotonic()
        if period and now - self._last_interim >= period and not self._saver.pending:
            self._save_interim()
            self.pump()

    def stop(self) -> None:
        self._stopping = True
        for progress in list(self.behaviors.values()):
            self._retire(progress, Occasion.STOP)
        self.pump()

    def close(self, seconds: Mapping[str, float]) -> None:
        try:
            while self._saver.pending:
                time.sleep(0.01)  # Windows delivers Ctrl-C to a sleep, but not to a lock's wait
        finally:
            self._learner.close()
        gauges = {k: v for each in self.behaviors.values() for k, v in each.gauges().items()}
        try:
            self.writer.finish(seconds, gauges)
        except EnvbridgeError as error:
            self.failure = f"{self.failure or ''} {error}".strip()
        if self.failure and self._learner.gave_up and self.saved_any:
            self.failure += " What it had learned is saved, and --resume goes on from there."

    def checkpoint(self) -> None:
        """Saves every behavior that is training, and waits for that. Called without the lock."""
        errors: queue.SimpleQueue[str] = queue.SimpleQueue()
        with self.actors.lock:
            training = [each for each in self.behaviors.values() if each.training]
            self._may_save |= any(each.step > each.first_step for each in training)
            count = sum(self._save(each, Occasion.ROUTINE, errors.put) for each in training)
            self.pump()
        if error := max((errors.get() for _ in range(count)), default="") or self.failure:
            raise EnvbridgeError(error)

    def pump(self) -> None:
        """Handles all that the learner and the writer have to report. Any thread may call it."""
        with self.actors.lock:
            if self._pumping:
                return
            self._pumping = True
            try:
                while messages := [*self._learner.poll(), *self.writer.poll()]:
                    for message in messages:
                        self._handle(message)
            finally:
                self._pumping = False

    def found(self, found: Found) -> None:
        super().found(found)
        self.pump()

    def progressed(self, name: str, report: Progress) -> None:
        progress = self.behaviors[name]
        if self.ended.is_set() and not progress.training:
            return  # games play on until they are sent away, for a time that differs each run
        if report.segments and not progress.training:
            report = report._replace(steps=0, segments=None)  # on its way at the last save
        if report.segments:
            self._send_experience(progress, report.segments)
            self.pump()
        self._play_league(name, report)
        super().progressed(name, report)
        if progress.training:
            self._save_if_due(progress)
        self.pump()

    def _send_experience(self, progress: BehaviorProgress, segments: Segments) -> None:
        self._warn_of_group_rewards(progress, segments)
        self._learner.send(Experience(progress.name, segments))
        progress.changed = True

    def _save_if_due(self, progress: BehaviorProgress) -> None:
        if progress.reached_target:
            log.info("%s has reached its target_reward at step %d.", progress.name, progress.step)
            self._may_save = True
            self._retire(progress, Occasion.STOP)
        elif progress.step > progress.settings.max_steps:
            self._may_save = True
            self._retire(progress, Occasion.FINISH)
        elif not self._may_save and self._has_trained(progress):
            self._may_save = True
            self._save_interim()  # from which on the folder's curves are this run's
        elif self._saver.pending < _MOST_PENDING_SAVES and progress.take_due_checkpoint():
            self._save(progress, Occasion.ROUTINE)

    def _has_trained(self, progress: BehaviorProgress) -> bool:
        """Steps are enough to add to a run. To discard any of it, the weights must have learned."""
        return (
            progress.updates > progress.first_updates if self._discards_work else progress.changed
        )

    def _save_interim(self) -> None:
        self._last_interim = time.monotonic()
        for progress in self.behaviors.values():
            if progress.training and progress.changed:
                self._save(progress, Occasion.INTERIM)

    def _retire(self, progress: BehaviorProgress, occasion: Occasion) -> None:
        """The behavior goes on acting while others train."""
        if progress.training:
            self._flush(progress)
            self._may_save |= self._has_trained(progress)
            self._save(progress, occasion)
            self._judge(progress)
            progress.training = False
            self.actors.send(StopRecording(progress.name))
        self._end_if_all_retired()

    def _end_if_all_retired(self) -> None:
        if self.behaviors and all(p.begun and not p.training for p in self.behaviors.values()):
            self.ended.set()

    def _flush(self, progress: BehaviorProgress) -> None:
        if report := self.actors.flush(progress.name):
            progress.add(report.steps, report.outcomes)
            if report.segments:
                self._send_experience(progress, report.segments)

    def _save(
        self,
        progress: BehaviorProgress,
        occasion: Occasion,
        when_done: Callable[[str], None] | None = None,
    ) -> bool:
        if not self._may_save:
            return False
        # A save by the clock must not change when the learner gets its steps, or --sync would
        # give other weights on a slower machine.
        if occasion is not Occasion.INTERIM:
            self._flush(progress)
        progress.changed = False
        request = SaveRequest(progress, occasion, self._run_state(), self._league.snapshots())
        self._saver.request(request, when_done)
        return True

    def _judge(self, progress: BehaviorProgress) -> None:
        """Saves the best checkpoint, if the latest episodes are the best so far."""
        if not self._may_save or self._learner.gave_up:
            return
        tracker = progress.best
        if progress.elo is None and tracker.rewards_changed():
            log.info(
                "%s earns far less than before the game was restarted, so its rewards seem to "
                "have changed. The best checkpoint is chosen afresh.",
                progress.name,
            )
        # The best on disk that a first score replaces is not worse, only not comparable.
        aside = tracker.best is None and progress.has_best
        if score := tracker.end_period(progress.elo):
            progress.has_best = True
            state, opponents = self._run_state(), self._league.snapshots()
            self._saver.request(
                SaveRequest(progress, Occasion.BEST, state, opponents, score, aside)
            )

    def _play_league(self, name: str, report: Progress) -> None:
        if name not in self._league.pools or self._stopping:
            return
        self._league.rate(name, report.outcomes)
        orders = self._league.advance(name, report.team_steps)
        for lineup in orders.lineups:
            self.actors.send(lineup)
        if orders.team_changed and not self._options.realtime:  # people's matches are played out
            self.actors.send(Broadcast(b"", reset=True))

    def _warn_of_group_rewards(self, progress: BehaviorProgress, segments: Segments) -> None:
        if progress.learns_in_groups or progress.name in self._warned_of_group_rewards:
            return
        if segments.group_reward.any():
            self._warned_of_group_rewards.add(progress.name)
            log.warning(
                "%s gets group rewards, which %s only adds to each agent's own. To credit agents "
                "for what they do for their group, set trainer_type: poca.",
                *(progress.name, progress.settings.trainer_type),
            )

    def _run_state(self) -> dict[str, Any]:
        curriculum, league = self.curriculum, self._league.state()
        state = {"lessons": curriculum.lessons, "overrides": curriculum.overrides}
        return {"seed": self._start.seed, **state, **({"self_play": league} if league else {})}

    def _begin(self, progress: BehaviorProgress, found: Found) -> None:
        name, settings = progress.name, progress.settings
        self._require_own_folder(name)
        self._first_teams[name] = found.team
        source = self._start.source(name, settings.init_path)
        replay: Path | None = None
        if source and source.resumes:
            replay = self._folder.checkpoints(name).replay_buffer
            if not isinstance(source.checkpoint, Path):
                curve = [each for each in self._history if each.behavior == name]
                progress.restore(source.checkpoint.info, self._comparable_best(name), curve)
        self._learner.send(Begin(name, settings, found.spec, found.model_format, source, replay))

    def _comparable_best(self, name: str) -> CheckpointInfo | None:
        """The best checkpoint on disk, if its score is of the same task as this run's will be."""
        if (best := self._folder.checkpoints(name).best()) is None:
            return None
        self.behaviors[name].has_best = True
        before, now = best.info.run_state, self._run_state()
        same_lesson = all(before.get(key, {}) == now[key] for key in ("lessons", "overrides"))
        key = "environment_parameters"
        same_values = (
            best.info.environment.get(key, self._environment[key]) == self._environment[key]
        )
        return best.info if same_lesson and same_values else None

    def _require_own_folder(self, name: str) -> None:
        """Windows and macOS take `Walker` and `walker` for one folder."""
        folder = self._folder.checkpoints(name).folder
        with suppress(OSError):  # the first save will say so
            if self._writes_at_once:
                folder.mkdir(parents=True, exist_ok=True)
        for other in self.behaviors.keys() - {name}:
            with suppress(OSError):
                if folder.samefile(self._folder.checkpoints(other).folder):
                    raise EnvbridgeError(
                        f"The behaviors {other!r} and {name!r} would share one folder on this "
                        "disk, and overwrite each other's checkpoints. Rename one of them."
                    )

    def _summarized(self, progress: BehaviorProgress, summary: Summary) -> None:
        self.writer.add_summary(summary)
        super()._summarized(progress, summary)
        if progress.training:
            self._judge(progress)

    def _handle(self, message: FromLearner | Written) -> None:
        match message:
            case Weights():
                self.actors.send(message)
                self._league.note_weights(message)
            case Credits():
                self.actors.send(message)
            case Updated():
                self.behaviors[message.behavior].add_update(message)
            case Began():
                self._began(message)
            case Failed(behavior=str(name)):
                self._refuse(name, message.message)
                self._end_if_all_retired()
            case Failed():
                self.fail(message.message)
            case _:
                self._saver.handle(message)

    def _began(self, began: Began) -> None:
        progress, info = self.behaviors[began.behavior], began.snapshot.checkpoint.info
        name, settings = progress.name, progress.settings
        finished = describe_finished(progress.resumed_from or info, settings)
        training = not (finished or self._stopping)
        progress.begin(info.step, training)
        self.writer.begin(name, settings, info.step, self._writes_at_once)
        if finished and not self._stopping:
            log.info("%s", finished)
        realtime, groups = self._options.realtime, progress.learns_in_groups
        recording = Recording(settings.time_horizon, began.pace, realtime, groups)
        lineup = None
        if settings.self_play:
            lineup = self._league.enter(progress, began.weights, self._first_teams[name])
        self._assign(progress, began.weights, began.graph, recording if training else None, lineup)
        self._end_if_all_retired()
