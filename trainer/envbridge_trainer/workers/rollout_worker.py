"""One actor with its ports and builds. This is where the games' threads and the run's meet."""

import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from envbridge_server import Bridge, Game, Turn, Welcome
from envbridge_server.builds import Builds
from envbridge_trainer.acting.actor import Actor
from envbridge_trainer.acting.behavior_actor import BehaviorActor
from envbridge_trainer.acting.events import ActorEvent, StepsTaken
from envbridge_trainer.acting.policy import (
    ActingPolicy,
    GraphPolicy,
    LoadablePolicy,
    RandomPolicy,
    policy_rng,
)
from envbridge_trainer.acting.screening import SizeCheck
from envbridge_trainer.acting.teams import Teams
from envbridge_trainer.data import Credits, TeamPolicies, Weights
from envbridge_trainer.engines.builds import prepare_builds
from envbridge_trainer.workers.config import WorkerConfig
from envbridge_trainer.workers.messages import (
    Assign,
    Broadcast,
    Command,
    Pause,
    RefuseGame,
    Reject,
    SetWelcome,
    StopRecording,
    WorkerStats,
)

log = logging.getLogger(__name__)

_GAME_IDS_PER_WORKER = 1_000_000


class RolloutWorker:
    """The bridge's `Handler`. Its owner calls `send` and `poll`, from any thread.

    The worker calls `notify` when there may be something to poll, and never with its lock held, so
    `notify` may itself poll and send. `send` does not notify: poll after it.
    """

    def __init__(self, config: WorkerConfig, notify: Callable[[], None]) -> None:
        self._config, self._settings, self._notify = config, config.settings, notify
        self._lock = threading.Lock()  # for the actor and the events
        self._actor = Actor(config.settings.limits, config.realtime, config.carry_over)
        self._events: list[ActorEvent] = []
        self._policies: dict[str, LoadablePolicy] = {}
        self._assigns: dict[str, Assign] = {}
        self._rng = policy_rng(config.seed, config.serial)
        self._welcome_data = b""
        # For games that join by themselves. A build's offset is its number.
        self._seed_offsets = itertools.count(config.total_builds + config.index, config.count)
        self._bridge: Bridge | None = None
        self._builds: Builds | None = None

    def joined(self, game: Game) -> Welcome:
        game.id += self._config.serial * _GAME_IDS_PER_WORKER  # each bridge counts from 1
        offset = next(self._seed_offsets) if game.worker is None else game.worker
        with self._lock:
            self._events += self._actor.add_game(game)
            data = self._welcome_data
        self._notify()
        seed = (self._config.seed + offset) % 2**31
        return Welcome(seed, self._settings.env_settings.num_areas, data)

    def decide(self, turns: Sequence[Turn]) -> None:
        with self._lock:
            for turn in turns:
                self._events += self._actor.receive(turn)
            # The run handles these events first, so that a side channel's answer is in this reply.
            # With --sync, it must also have finished whatever another thread has polled.
            run_goes_first = bool(self._events) or self._config.sync
            if not run_goes_first:
                self._actor.serve_received()
        if run_goes_first:
            self._notify()
            with self._lock:
                self._actor.serve_received()
        self._notify()

    def left(self, game: Game) -> None:
        with self._lock:
            self._actor.remove_game(game)
            self._actor.serve_held()
        self._notify()

    def send(self, command: Command) -> None:
        with self._lock:
            self._carry_out(command)
            self._actor.serve_held()

    def poll(self) -> list[ActorEvent]:
        """The events since the last call, with at most one `StepsTaken` for each behavior."""
        with self._lock:
            events, self._events = self._events, []
            events += self._actor.referee.take_events()
            events += self._actor.take_steps()
        return events

    def flush(self, behavior: str | None = None) -> list[StepsTaken]:
        """The new steps of one behavior or of all, with every closed segment, however few."""
        with self._lock:
            return self._actor.take_steps(behavior, flush=True)

    def open(self) -> list[int]:
        """Gives the port where games may join by themselves, if any. Close it even on an error."""
        config, engine = self._config, self._config.engine
        self._bridge = Bridge(self, self._settings.limits, config.image_order)
        ports = []
        if config.port is not None:
            ports.append(engine.listen(self._bridge, config.port, config.host, config.security))
            log.info("%s", engine.announcement(self._settings.env_settings, ports[0]))
        self._builds = prepare_builds(
            self._bridge, self._settings, engine, config.builds, config.seed, config.logs
        )
        return ports

    def launch_builds(self) -> None:
        if self._builds:
            self._builds.start()

    def tick(self) -> None:
        """Call it ten times a second, and poll afterwards. Raises when no build can run."""
        if self._builds:
            self._builds.poll()
        with self._lock:
            self._actor.cut_silent_games()
            samples = (each.tracker.sampler.take() for each in self._actor.behaviors.values())
            self._events += filter(None, samples)

    def stats(self) -> WorkerStats:
        """Takes no lock."""
        actor, bridge, behaviors = self._actor, self._bridge, dict(self._actor.behaviors)
        return WorkerStats(
            tuple(bridge.games()) if bridge else (),
            {
                "decoding": bridge.decoding_seconds if bridge else 0.0,
                "acting": actor.acting_seconds,
                "held": actor.held_seconds,
            },
            {name: each.tracker.transitions for name, each in behaviors.items()},
            {name: each.dropped_steps for name, each in behaviors.items()},
        )

    def close(self, finished: bool) -> None:
        """Tells games to quit or, if not `finished`, that the trainer is away. May be repeated."""
        with ExitStack() as remaining:
            remaining.callback(self._config.engine.close)
            if self._builds:
                remaining.callback(self._builds.close)
            if self._bridge:
                self._bridge.close(finished)

    def _carry_out(self, command: Command) -> None:
        actor = self._actor
        match command:
            case Credits():
                if limiter := actor.behaviors[command.behavior].limiter:
                    limiter.follow(command)
            case Weights():
                self._policies[command.behavior].load(command)
            case Assign():
                actor.add_behavior(command.behavior, self._make_behavior(command))
                if command.teams:
                    self._follow(command.teams)
            case Reject():
                actor.reject_behavior(command.behavior, command.message)
            case TeamPolicies():
                self._follow(command)
            case StopRecording():
                actor.behaviors[command.behavior].stop_recording()
            case RefuseGame():
                actor.refuse_game(command.game, command.message)
            case SetWelcome():
                self._welcome_data = command.side_channel
            case Broadcast():
                actor.broadcast(command.side_channel, command.reset)
            case Pause():
                actor.set_paused(command.paused)

    def _make_behavior(self, assign: Assign) -> BehaviorActor:
        name, spec = assign.behavior, assign.spec
        policy = self._policies[name] = self._make_policy(assign, assign.weights)
        self._assigns[name] = assign
        behavior = BehaviorActor(
            name, spec, policy, assign.recording, assign.follows_groups, self._settings.limits
        )
        if self._checks_sizes(assign):
            behavior.tracker.size_check = SizeCheck(name, spec)
        return behavior

    def _follow(self, policies: TeamPolicies) -> None:
        name = policies.behavior
        tracker = self._actor.behaviors[name].tracker
        tracker.teams = tracker.teams or Teams(policies, partial(self._make_opponent, name))
        tracker.teams.follow(policies)
        self._actor.referee.seating = policies.seating

    def _make_opponent(self, name: str, weights: Weights | None) -> ActingPolicy:
        assign = self._assigns[name]
        if weights is None:
            return RandomPolicy(
                assign.spec.action_spec, self._rng, self._policies[name].memory_size
            )
        return self._make_policy(assign, weights)

    def _checks_sizes(self, assign: Assign) -> bool:
        """Builds are all alike, so only the worker that has the first one checks them."""
        if assign.recording is None or assign.weights.blueprint["network_settings"]["normalize"]:
            return False
        return self._config.program is None or 0 in self._config.builds

    def _make_policy(self, assign: Assign, weights: Weights) -> LoadablePolicy:
        if assign.graph is not None:
            return GraphPolicy(assign.graph, weights, None if assign.deterministic else self._rng)
        import torch

        from envbridge_trainer.acting.torch_policy import TorchPolicy

        if not self._config.sync:  # with --sync, the learner has seeded torch in this process
            torch.manual_seed(int(self._rng.integers(2**62)))
        # The setting names a device of the learner's machine. A Ray node chooses its own.
        device = None if self._config.ray else self._settings.torch_settings.device
        return TorchPolicy(weights, assign.deterministic, device)
