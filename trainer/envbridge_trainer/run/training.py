"""Directs a run that learns: passes experience and weights on, and says when to save."""

import logging
import threading
from typing import Any

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.acting.role import Progress, Recording
from envbridge_trainer.cores import Cores, share_out
from envbridge_trainer.interface.actors import Broadcast, Found, StopRecording
from envbridge_trainer.interface.messages import (
    Began,
    Begin,
    Experience,
    Failed,
    FromLearner,
    LearnerSetup,
    Occasion,
    Pace,
    Save,
    Saved,
    ToLearner,
    Updated,
    Weights,
)
from envbridge_trainer.interface.segments import Segments
from envbridge_trainer.learning.link import InlineLink, Link, ProcessLink
from envbridge_trainer.run.course import Course
from envbridge_trainer.run.direction import Direction
from envbridge_trainer.run.journal import Journal
from envbridge_trainer.run.league import League
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.run.statistics import Summary
from envbridge_trainer.settings import RunSettings
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.snapshots import SnapshotFiles

log = logging.getLogger(__name__)


class Training(Direction):
    def __init__(
        self, settings: RunSettings, options: RunOptions, folder: RunFolder, seed: int
    ) -> None:
        self._cores = share_out() if options.has_one_actor and not options.sync else Cores()
        super().__init__(settings, options, folder, seed, self._cores.acting)
        self._journal = Journal(folder)
        self._league = League(SnapshotFiles(folder), self._earlier_state.get("self_play"), seed)
        self._warned_of_group_rewards: set[str] = set()
        self._first_teams: dict[str, int] = {}
        self._link: Link | None = None
        self._early: list[ToLearner] = []  # from games that came while the learner was starting
        self._stopping = self._learner_lost = False
        self._unsaved = 0
        self._save_error = ""
        self._saved = threading.Condition(self.actors.lock)

    def start(self) -> None:
        checkpoints = self._settings.checkpoint_settings
        if not checkpoints.resume:
            self._folder.clear()
            self._league.remove_old_snapshots()
        self._journal.write_configuration(self._settings)
        device = self._settings.torch_settings.device
        setup = LearnerSetup(
            self._folder.path, checkpoints, self._seed, device, self._cores.learning
        )
        link = (InlineLink if self._options.sync else ProcessLink)(setup, self._receive)
        self._journal.warm_up()
        with self.actors.lock:
            self._link = link
            early, self._early = self._early, []
            for message in early:
                self._link.send(message)

    def stop(self) -> None:
        self._stopping = True
        for course in list(self.courses.values()):
            self._retire(course, Occasion.STOP)

    def close(self) -> None:
        self._wait_for_saves()
        if self._link:
            self._link.close()
        with self.actors.lock:
            if self._link:
                self._write_status()

    def checkpoint(self) -> None:
        """Saves every behavior that is training, and waits for that. Called without the lock."""
        with self.actors.lock:
            self._save_error = ""
            for course in list(self.courses.values()):
                if course.training:
                    self._save(course, Occasion.ROUTINE)
        self._wait_for_saves()
        if error := self._save_error or self.failure:
            raise EnvbridgeError(error)

    def _wait_for_saves(self) -> None:
        with self._saved:
            # With a time-out, since Windows delivers Ctrl-C to no wait that has none.
            while self._unsaved and not self._learner_lost:
                self._saved.wait(0.5)

    def write_timers(self, seconds: dict[str, float]) -> None:
        gauges: dict[str, float] = {}
        for name, course in self.courses.items():
            gauges[f"{name}.Step"] = course.step
            gauges[f"{name}.Updates"] = course.updates
            gauges[f"{name}.GradientSteps"] = course.gradient_steps
            gauges[f"{name}.Samples"] = course.samples
            for tag, value in course.last_summary.scalars.items() if course.last_summary else ():
                gauges[f"{name}.{tag.replace('/', '.').replace(' ', '')}.mean"] = value
        if gauges:
            self._journal.write_timers(seconds, gauges)

    def progressed(self, name: str, progress: Progress) -> None:
        if self.ended.is_set() and not self.courses[name].training:
            return  # games play on until they are sent away, for a time that differs each run
        if progress.segments and not self.courses[name].training:
            progress = progress._replace(steps=0, segments=None)  # on its way at the last save
        if progress.segments:
            self._warn_of_group_rewards(self.courses[name], progress.segments)
            self._send(Experience(name, progress.segments))
        self._play_league(name, progress)
        super().progressed(name, progress)
        course = self.courses[name]
        if course.training and course.reached_target:
            log.info("%s has reached its target_reward at step %d.", name, course.step)
            self._retire(course, Occasion.STOP)
        elif course.training and course.step > course.settings.max_steps:
            self._retire(course, Occasion.FINISH)
        elif course.training and course.take_due_checkpoint():
            self._save(course, Occasion.ROUTINE)

    def set_parameter(self, name: str, value: float) -> None:
        super().set_parameter(name, value)
        self._write_status()

    def _play_league(self, name: str, progress: Progress) -> None:
        if name not in self._league.pools or self._stopping:
            return
        self._league.rate(name, progress.outcomes)
        orders = self._league.advance(name, progress.team_steps)
        for lineup in orders.lineups:
            self.actors.send(lineup)
        if orders.team_changed and not self._options.realtime:  # people's matches are played out
            self.actors.send(Broadcast(b"", reset=True))

    def _warn_of_group_rewards(self, course: Course, segments: Segments) -> None:
        if course.learns_in_groups or course.name in self._warned_of_group_rewards:
            return
        if segments.group_reward.any():
            self._warned_of_group_rewards.add(course.name)
            log.warning(
                "%s gets group rewards, which %s only adds to each agent's own. To credit agents "
                "for what they do for their group, set trainer_type: poca.",
                *(course.name, course.settings.trainer_type),
            )

    def _run_state(self) -> dict[str, Any]:
        league = self._league.state()
        return super()._run_state() | ({"self_play": league} if league else {})

    def _write_status(self) -> None:
        self._journal.write_status(self._run_state(), self._league)

    def _begin(self, course: Course, found: Found) -> None:
        self._first_teams[course.name] = found.team
        self._send(Begin(course.name, course.settings, course.spec, found.model_format))

    def _summarized(self, course: Course, summary: Summary) -> None:
        self._journal.write_summary(summary)
        super()._summarized(course, summary)
        reward = summary.score
        if course.training and reward is not None and reward > course.best_reward:
            course.best_reward = reward
            self._unsaved += 1
            self._send(Save(course.name, Occasion.BEST, reward, self._run_state()))

    def _retire(self, course: Course, occasion: Occasion) -> None:
        """The behavior goes on acting while others train."""
        if course.training:
            course.training = False
            self._save(course, occasion)
            self.actors.send(StopRecording(course.name))
        self._end_if_all_retired()

    def _end_if_all_retired(self) -> None:
        if self.courses and all(c.begun and not c.training for c in self.courses.values()):
            self.ended.set()

    def _save(self, course: Course, occasion: Occasion) -> None:
        if progress := self.actors.flush(course.name):
            course.add(progress.steps, progress.outcomes)
            if progress.segments:
                self._send(Experience(course.name, progress.segments))
        self._journal.write_snapshots(self._league)
        self._unsaved += 1
        self._send(Save(course.name, occasion, course.recent_reward, self._run_state()))

    def _send(self, message: ToLearner) -> None:
        if self._link:
            self._link.send(message)
        else:
            self._early.append(message)

    def _receive(self, message: FromLearner) -> None:
        with self.actors.lock:
            match message:
                case Began():
                    self._began(message)
                case Weights():
                    self.actors.send(message)
                    self._league.note_weights(message)
                case Pace():
                    self.actors.send(message)
                case Updated():
                    self.courses[message.behavior].add_update(message)
                case Saved():
                    self._note_saved(message)
                case Failed(behavior=str(name)):
                    self._refuse(name, message.message)
                    self._end_if_all_retired()
                case Failed():
                    self._learner_lost = True
                    self.fail(message.message)

    def _began(self, began: Began) -> None:
        course = self.courses[began.behavior]
        training = began.step <= course.settings.max_steps and not self._stopping
        course.begin(began.step, training)
        if began.step:
            course.checkpoint_step = began.step
        best = began.best
        if (
            best
            and best.reward is not None
            and best.run_state["lessons"] == self.curriculum.lessons
        ):
            course.best_reward = best.reward
        horizon, realtime = course.settings.time_horizon, self._options.realtime
        recording = Recording(horizon, began.pace, realtime, course.learns_in_groups)
        lineup = None
        if course.settings.self_play:
            lineup = self._league.enter(course, began.weights, self._first_teams[course.name])
        if training:
            self._journal.begin(course.name, course.settings, began.step)
        elif not self._stopping:
            log.info("%s is past its max_steps already. Raise that to train on.", course.name)
        self._cast(course, began.weights, began.graph, recording if training else None, lineup)
        self._end_if_all_retired()

    def _note_saved(self, saved: Saved) -> None:
        if not saved.error:
            if saved.occasion is not Occasion.BEST:
                self.courses[saved.behavior].checkpoint_step = saved.step
                self._write_status()
        elif saved.occasion in (Occasion.STOP, Occasion.FINISH):
            self.failure = f"{saved.error} Earlier checkpoints are untouched."
        else:
            self._save_error = saved.error
            log.warning("%s Earlier checkpoints are untouched, and training goes on.", saved.error)
        self._unsaved -= 1
        self._saved.notify_all()
