"""An actor that obeys a run's commands and reports to it."""

import itertools
from functools import partial
from typing import Any

from envbridge_protos.specs import BehaviorSpec
from envbridge_server import Game, Welcome
from envbridge_trainer.acting.actor import Actor
from envbridge_trainer.acting.behavior_actor import BehaviorActor, Progress
from envbridge_trainer.acting.decisions import LoadablePolicy
from envbridge_trainer.acting.graph_policy import GraphPolicy, policy_rng
from envbridge_trainer.acting.size_check import SizeCheck
from envbridge_trainer.acting.teams import Teams
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Lineup, Weights
from envbridge_trainer.export.formats import model_format_for
from envbridge_trainer.settings import BehaviorSettings
from envbridge_trainer.util.cores import keep_to
from envbridge_trainer.workers.commands import (
    Assign,
    Broadcast,
    Command,
    Found,
    Greeting,
    Listener,
    Pause,
    Reject,
    StopRecording,
)
from envbridge_trainer.workers.config import WorkerConfig

_GAME_IDS_PER_ACTOR = 1_000_000


class RolloutWorker:
    """The actor's `Director`. Others hold `actor.lock` to call it."""

    def __init__(self, posting: WorkerConfig, listener: Listener) -> None:
        self._posting, self._settings = posting, posting.settings
        self._listener = listener
        self._policies: dict[str, LoadablePolicy] = {}
        self._size_checks: dict[str, SizeCheck] = {}
        self._rng = policy_rng(posting.seed, posting.serial)
        self._greeting = b""
        self._guests = itertools.count(posting.all_builds + posting.index, posting.count)
        # Bound once, since it is called for nearly every exchange.
        self.progressed = listener.progressed
        self.actor = Actor(self, posting.settings.limits, posting.options.realtime)

    def obey(self, command: Command) -> None:
        actor = self.actor
        match command:
            case Credits():
                if pacer := actor.roles[command.behavior].pacer:
                    pacer.follow(command)
                actor.serve()
            case Weights():
                self._policies[command.behavior].load(command)
            case Assign():
                actor.cast(command.behavior, self._role(command))
            case Reject():
                actor.reject(command.behavior, command.message)
                actor.serve()
            case Lineup():
                actor.line_up(command)
            case StopRecording():
                actor.roles[command.behavior].stop_recording()
            case Greeting():
                self._greeting = command.side_channel
            case Broadcast():
                actor.broadcast(command.side_channel, command.reset)
            case Pause():
                actor.paused = command.paused
                for role in actor.roles.values():
                    role.discarding = command.paused
                actor.serve()

    def flush(self, behavior: str) -> Progress | None:
        """What has not been reported yet, with all the segments that are closed."""
        return self.actor.roles[behavior].progress(flush=True)

    def welcome(self, game: Game) -> Welcome:
        if self._posting.core is not None:  # this is the thread that will serve the game
            keep_to(self._posting.core)
        if not self.actor.has_games:
            self._listener.first_game_joined()
        game.id += self._posting.serial * _GAME_IDS_PER_ACTOR  # each bridge counts from 1
        offset = next(self._guests) if game.worker is None else game.worker
        seed = (self._posting.seed + offset) % 2**31
        return Welcome(seed, self._settings.env_settings.num_areas, self._greeting)

    def behavior_found(self, name: str, spec: BehaviorSpec, game: Game) -> None:
        model_format: dict[str, Any] = {}
        if not self._settings.checkpoint_settings.inference:
            # Not `settings.behavior`, whose warnings and refusals are the run's to give, once.
            own = self._settings.behaviors.get(name) or self._settings.default_settings
            network = (own or BehaviorSettings()).network_settings
            model_format = model_format_for(game, name, network)
        self._listener.found(Found(name, spec, self.actor.first_teams[name], model_format))

    def side_channel(self, game: Game, data: bytes) -> None:
        self._listener.side_channel(data)

    def _role(self, order: Assign) -> BehaviorActor:
        make_policy = partial(self._policy, order)
        policy = self._policies[order.behavior] = make_policy(order.weights)
        name, limits = order.behavior, self._settings.limits
        role = BehaviorActor(
            name, order.spec, policy, order.recording, order.follows_groups, limits
        )
        if self._checks_sizes(order):
            role.cast.size_check = self._size_checks.setdefault(name, SizeCheck(name, order.spec))
        if order.lineup:
            role.teams = Teams(order.lineup, order.spec, role.cast, make_policy)
        role.discarding = self.actor.paused
        return role

    def _checks_sizes(self, order: Assign) -> bool:
        """Builds are all alike, so only the actor that has the first one looks at them."""
        if order.recording is None or order.weights.blueprint["network_settings"]["normalize"]:
            return False
        return self._posting.program is None or 0 in self._posting.workers

    def _policy(self, order: Assign, weights: Weights) -> LoadablePolicy:
        if order.graph is not None:
            return GraphPolicy(order.graph, weights, None if order.deterministic else self._rng)
        import torch

        from envbridge_trainer.acting.torch_policy import TorchPolicy

        if not self._posting.options.sync:  # where the learner has seeded it
            torch.manual_seed(int(self._rng.integers(2**62)))
        # The setting names a device of the learner's machine. Another node takes what it has.
        device = None if self._posting.options.ray else self._settings.torch_settings.device
        return TorchPolicy(weights, order.deterministic, device)
