"""The bridge's handlers that play policies in a game: what they share, and the one for `eval`."""

import itertools
import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from envbridge_client.layout import Layout
from envbridge_client.stored_layouts import described_layout
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.demos import DemoWriter
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.limits import Limits
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import BehaviorSteps
from envbridge_server import Game, Turn, Welcome
from envbridge_server.episodes import SWEEP_EVERY, endings_first
from envbridge_trainer.acting.agent_tracker import AgentTracker, EpisodeListener, TeamSteps
from envbridge_trainer.acting.policy import ActingPolicy, idle_actions
from envbridge_trainer.acting.screening import zero_faults
from envbridge_trainer.evaluation.policies import EvalPolicy
from envbridge_trainer.evaluation.scores import EpisodeSample, summarize
from envbridge_trainer.metrics.scores import ENDLESS_DECISIONS
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.storage.atomic import write_atomically
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.names import as_text

log = logging.getLogger(__name__)

KEPT_BYTES = 24_000_000  # of all the episodes that are kept for playback
_MOST_LISTED = 1000  # episodes of one behavior, on the page


class DemoRecorder(ExitStack):
    """A file holds one behavior, and games' agent ids collide, so the first to act is recorded."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        if path.exists():
            raise EnvbridgeError(f"{path} exists already. Remove it, or record to another name.")
        self._path = path
        self._writers: dict[tuple[Game, str], DemoWriter] = {}

    def add(self, game: Game, name: str, steps: BehaviorSteps, actions: ActionBuffers) -> None:
        if not self._writers:
            decoder = game.decoder
            first = DemoWriter(
                self._path, name, decoder.specs[name], decoder.action_descriptions[name]
            )
            self._writers[game, name] = self.enter_context(first)
            log.info("Recording %s of %s to %s.", name, game, self._path)
        if writer := self._writers.get((game, name)):
            decisions, terminals, _ = endings_first(steps)
            writer.add(zero_faults(decisions), zero_faults(terminals), actions)


class PlayingHandler(ABC):
    """Plays until it is `complete`, or its last game has left. It scores only `behavior`, if given.

    A behavior with no policy stands idle.
    """

    def __init__(
        self, welcome: Welcome, limits: Limits, behavior: str | None, recorder: DemoRecorder | None
    ) -> None:
        self.over = threading.Event()
        self.failure: str | None = None
        self.limits = limits
        self._welcome, self._behavior, self._recorder = welcome, behavior, recorder
        self._seeds = itertools.count(welcome.seed)
        self._games: set[Game] = set()
        self._trackers: dict[str, AgentTracker] = {}  # by full name
        self._any_ended = False

    @property
    @abstractmethod
    def complete(self) -> bool: ...

    @abstractmethod
    def progress(self) -> list[str]:
        """Lines for the log. Any thread may call it."""

    def joined(self, game: Game) -> Welcome:
        self._games.add(game)
        seed = next(self._seeds) if game.worker is None else self._welcome.seed + game.worker
        return Welcome(seed, self._welcome.num_areas, self._welcome.side_channel)

    def decide(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            try:
                actions = {} if self.over.is_set() else self._play(turn)
            except EnvbridgeError as error:
                self.failure = str(error)
                turn.refuse(str(error))
            if self.failure or self.complete:
                self.over.set()
            if self.over.is_set():
                turn.quit()
            else:
                turn.answer(actions)

    def left(self, game: Game) -> None:
        self._games.discard(game)
        if not self.over.is_set():
            for tracker in self._trackers.values():
                tracker.forget(game.id)
            if not self._games:
                self.failure = game.error or None
                self.over.set()

    @abstractmethod
    def _policy_for(
        self, full_name: str, spec: BehaviorSpec, layout: Layout | None
    ) -> ActingPolicy | str:
        """The behavior's policy, or the reason why it has none."""

    @abstractmethod
    def _listener_for(self, full_name: str, spec: BehaviorSpec) -> EpisodeListener:
        """Called once for each team of each behavior that is scored."""

    def _play(self, turn: Turn) -> dict[str, ActionBuffers]:
        game = turn.game
        self._add_behaviors(game, turn.step.announced)
        actions = {name: self._act(game, name, each) for name, each in turn.step.behaviors.items()}
        if game.exchanges % SWEEP_EVERY == 0:
            for tracker in self._trackers.values():
                tracker.sweep(game.id, game.exchanges)
        if game.exchanges == ENDLESS_DECISIONS and not self._any_ended:
            log.warning(
                "No episode has ended in %d steps, and only those that end are counted. If your "
                "game's never do, end them at each point scored, or at a time limit.",
                ENDLESS_DECISIONS,
            )
        return actions

    def _act(self, game: Game, name: str, steps: BehaviorSteps) -> ActionBuffers:
        spec = game.decoder.specs[name]
        if (tracker := self._trackers.get(name)) is None:
            return idle_actions(spec, steps.decisions)
        team = split_behavior_name(name)[1]
        (reply,), record = tracker.decide([TeamSteps(game.id, team, game.exchanges, steps)])
        record()
        self._any_ended |= bool(tracker.outcomes)
        tracker.outcomes.clear()  # the listener has chosen its own
        actions = spec.action_spec.empty_action(0) if reply is None else reply
        if self._recorder and tracker.listener:
            self._recorder.add(game, name, steps, actions)
        return actions

    def _add_behaviors(self, game: Game, announced: dict[str, BehaviorSpec]) -> None:
        unplayed = {}
        for full_name, spec in sorted(announced.items()):
            name, _ = split_behavior_name(full_name)
            layout = described_layout(game.decoder.action_descriptions[full_name], spec)
            policy = self._policy_for(full_name, spec, layout)
            if isinstance(policy, str):
                unplayed[name] = policy
            elif full_name not in self._trackers:
                tracker = AgentTracker(name, spec, policy, None, True, self.limits)
                self._trackers[full_name] = tracker
                if self._behavior in (None, name):
                    tracker.listener = self._listener_for(full_name, spec)
        if unplayed and not (self._trackers or self._behavior):
            causes = " ".join(f"{name!r}: {cause}" for name, cause in unplayed.items())
            raise EnvbridgeError(
                f"None of the game's behaviors can be played. {causes} "
                "To wait for one that appears later, name it with --behavior."
            )
        for name, cause in unplayed.items():
            log.warning("%s stands idle and is not scored. %s", name, cause)


class Evaluator(PlayingHandler):
    """Scores each team of each behavior that has a policy. With `keeps`, it records episodes."""

    def __init__(
        self,
        eval_policy: EvalPolicy,
        episodes: int,
        welcome: Welcome,
        behavior: str | None = None,
        recorder: DemoRecorder | None = None,
        keeps: bool = False,
    ) -> None:
        super().__init__(welcome, eval_policy.settings.limits, behavior, recorder)
        self.samples: dict[str, EpisodeSample] = {}  # by full name
        self._eval_policy, self._size, self._keeps = eval_policy, episodes, keeps
        self._channels = Channels(None, ())

    @property
    def complete(self) -> bool:
        return bool(self.samples) and all(sample.complete for sample in self.samples.values())

    def progress(self) -> list[str]:
        samples = list(self.samples.items())
        return [f"{name}: {len(each.finished)} of {each.size} episodes." for name, each in samples]

    def report(self) -> list[dict[str, Any]]:
        """Plain JSON, with one entry for each behavior and team."""
        steps, samples = self._eval_policy.steps, sorted(self.samples.items())
        only_team = len({split_behavior_name(name)[1] for name in self._trackers}) == 1
        return [summarize(name, sample, steps, only_team) for name, sample in samples]

    def keep(self, folder: RunFolder, source: str) -> str:
        """Writes the report for the page, with its recordings. Gives a sentence on that, if any."""
        entries = []
        for entry, (_, sample) in zip(self.report(), sorted(self.samples.items()), strict=True):
            critic, kept = self._eval_policy.critic(entry["behavior"]), []
            most_bytes = KEPT_BYTES // (3 * len(self.samples))
            for title, number in sample.recordings.chosen().items():
                columns = sample.recordings[number].as_json(sample.spec, critic, most_bytes)
                kept.append({"title": title, "number": number + 1, **columns})
            rows = sorted(entry.pop("list"), key=lambda row: row["score"])
            every = math.ceil(len(rows) / _MOST_LISTED)
            rows = [row for rank, row in enumerate(rows) if rank % every == 0 or row["kept"]]
            if kept:
                del entry["rewards"]
                entries.append(entry | {"list": rows, "kept": kept})
        if not entries:
            return ""
        content = {"format": 1, "source": as_text(source), "time": time.time()}
        try:
            data = to_json(content | {"behaviors": entries}, inf_nan_mode="null")
            write_atomically(folder.episodes, data)
        except OSError as error:
            return f"No episodes are kept in {folder.path}: {error.strerror}. Give --keep DIR."
        return f'To watch the worst, a typical and the best episode: envbridge ui "{folder.path}"'

    def _play(self, turn: Turn) -> dict[str, ActionBuffers]:
        actions = super()._play(turn)
        data = turn.step.side_channel
        statistics = self._channels.receive(bytes(data)) if data else {}
        for sample in self.samples.values():
            sample.end_message(turn.game.id, statistics)
        return actions

    def _policy_for(
        self, full_name: str, spec: BehaviorSpec, layout: Layout | None
    ) -> ActingPolicy | str:
        return self._eval_policy.policy_for(split_behavior_name(full_name)[0], spec, layout)

    def _listener_for(self, full_name: str, spec: BehaviorSpec) -> EpisodeListener:
        gamma = self._eval_policy.discount(split_behavior_name(full_name)[0])
        self.samples[full_name] = EpisodeSample(self._size, spec, gamma if self._keeps else None)
        return self.samples[full_name]
