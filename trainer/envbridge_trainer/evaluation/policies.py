"""Loads the policies to evaluate, from checkpoints or ONNX files, with their run's settings."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from envbridge_client.layout import Layout
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.specs import BehaviorSpec
from envbridge_protos.steps import widen
from envbridge_server import Welcome
from envbridge_trainer.acting.policy import (
    ActingPolicy,
    GraphPolicy,
    PolicyOutput,
    RandomPolicy,
    policy_rng,
)
from envbridge_trainer.data import Array
from envbridge_trainer.evaluation.choosing import (
    Wanted,
    choose_checkpoints,
    find_run,
    require_behavior,
)
from envbridge_trainer.evaluation.playback import Critic
from envbridge_trainer.metrics.saved_progress import SavedProgress
from envbridge_trainer.run.channels import Channels
from envbridge_trainer.run.start import restore_curriculum
from envbridge_trainer.settings import BehaviorSettings, RunSettings, read_config
from envbridge_trainer.settings.reward_signals import RewardSignalSettings
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.sources import Source
from envbridge_trainer.storage.training_status import read_run_state

log = logging.getLogger(__name__)

# Raises EnvbridgeError if the policy does not fit the behavior.
PolicyMaker = Callable[[BehaviorSpec, Layout | None], ActingPolicy]


@dataclass(frozen=True)
class EvalPolicy:
    """What `eval` plays: a policy for each behavior, and the settings that go to the game."""

    policies: dict[str, PolicyMaker]  # by behavior
    for_any: PolicyMaker | None = None  # a model file does not say which behavior it is for
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)  # by behavior
    settings: RunSettings = field(default_factory=RunSettings)
    run_state: dict[str, Any] = field(default_factory=dict)
    folder: RunFolder | None = None  # of its run, if it has one

    @property
    def steps(self) -> dict[str, int]:
        return {name: checkpoint.info.step for name, checkpoint in self.checkpoints.items()}

    def policy_for(
        self, name: str, spec: BehaviorSpec, layout: Layout | None
    ) -> ActingPolicy | str:
        """The behavior's policy, or the reason why it has none.

        Raises if a policy with the behavior's name does not fit its spec.
        """
        if name in self.policies:
            return self.policies[name](spec, layout)
        if self.for_any is None:
            return f"There is a policy only for {', '.join(map(repr, self.policies))}."
        try:
            return self.for_any(spec, layout)
        except EnvbridgeError as error:
            return str(error)

    def discount(self, name: str) -> float:
        """The gamma with which the behavior's critic has learned."""
        checkpoint = self.checkpoints.get(name)
        own = SavedProgress.of(checkpoint.info).discount if checkpoint else None
        return self._rewards(name).gamma if own is None else own

    def critic(self, name: str) -> Critic | None:
        """None without a checkpoint, or without the config that says in which units it learned."""
        if name not in self.checkpoints or self.folder is None:
            return None
        from envbridge_trainer.evaluation.expectations import expected_returns  # loads torch

        return partial(expected_returns, self.checkpoints[name], self._rewards(name).strength)

    def welcome(
        self, seed: int, time_scale: float | None, parameters: Sequence[tuple[str, float]]
    ) -> Welcome:
        """The engine settings of the run, and its parameters in the lessons of the checkpoint."""
        engine = self.settings.engine_settings
        if time_scale:
            engine = engine.model_copy(update={"time_scale": time_scale})
        curriculum = restore_curriculum(self.settings, seed, self.run_state)
        for name, value in parameters:
            curriculum.override(name, value)
        side_channel = Channels(engine, ()).opening + curriculum.side_channel()
        return Welcome(seed, self.settings.env_settings.num_areas, side_channel)

    def _rewards(self, name: str) -> RewardSignalSettings:
        behavior = self.settings.behaviors.get(name) or self.settings.fallback or BehaviorSettings()
        return behavior.reward_signals.get("extrinsic") or RewardSignalSettings()


def load_eval_policy(
    source: str,
    results_dir: Path,
    which: Wanted,
    behavior: str | None,
    deterministic: bool,
    seed: int,
) -> EvalPolicy:
    """Reads all files at once, before a game starts or a live run deletes them."""
    if source.lower().endswith(".onnx"):
        if which is not None:
            raise EnvbridgeError("--checkpoint chooses within a run, and this is a model file.")
        model = _ModelPolicy(Path(source), deterministic, seed)
        return EvalPolicy({behavior: model.fitted}) if behavior else EvalPolicy({}, model.fitted)
    folder = find_run(source, results_dir)
    if checkpoints := choose_checkpoints(source, results_dir, which):
        newest = max(checkpoints.values(), key=lambda each: each.info.created)
        eval_policy = EvalPolicy(
            policies_of(checkpoints, deterministic, seed),
            checkpoints=checkpoints,
            settings=_settings_of(folder, newest.info.environment),
            run_state=newest.info.run_state,
            folder=folder if folder.configuration.is_file() and folder.holds_training() else None,
        )
    else:
        models = sorted(folder.path.glob("*.onnx"))
        if which is not None or not models:
            raise EnvbridgeError(
                f"{folder.path} holds no checkpoint of envbridge's. For a run of ML-Agents', name "
                "one of its .onnx files."
            )
        eval_policy = EvalPolicy(
            {path.stem: _ModelPolicy(path, deterministic, seed).fitted for path in models},
            settings=_settings_of(folder, {}),
            run_state=read_run_state(folder),
            folder=folder,
        )
    require_behavior(behavior, list(eval_policy.policies), source)
    return eval_policy


def random_policy(seed: int) -> EvalPolicy:
    rng = policy_rng(seed)
    return EvalPolicy({}, lambda spec, _: RandomPolicy(spec.action_spec, rng))


def policies_of(
    checkpoints: Mapping[str, Checkpoint], deterministic: bool, seed: int
) -> dict[str, PolicyMaker]:
    rng = None if deterministic else policy_rng(seed)
    return {name: partial(_from_checkpoint, each, rng) for name, each in checkpoints.items()}


def _settings_of(folder: RunFolder, environment: dict[str, Any]) -> RunSettings:
    """The run's config, overridden by the checkpoint's `environment`, since it may have changed."""
    if folder.configuration.is_file():
        settings = read_config(folder.configuration)
    else:
        settings = RunSettings()
        if not environment:
            log.warning(
                "%s is missing, so the game gets none of the run's environment parameters. "
                "Set them with --parameter.",
                folder.configuration,
            )
    own = RunSettings.model_validate(environment)
    return settings.model_copy(update={key: getattr(own, key) for key in environment})


def _from_checkpoint(
    checkpoint: Checkpoint, rng: np.random.Generator | None, spec: BehaviorSpec, _: Layout | None
) -> ActingPolicy:
    from envbridge_trainer.algorithms.serving import serving_weights
    from envbridge_trainer.graphs.acting_graph import acting_graph

    source = Source(checkpoint, Path(), resumes=False)
    weights = serving_weights(checkpoint.info.behavior, spec, BehaviorSettings(), source)
    return GraphPolicy(acting_graph(weights), weights, rng)


class _ModelPolicy:
    """An ONNX model as an `ActingPolicy`."""

    version = 0

    def __init__(self, path: Path, deterministic: bool, seed: int) -> None:
        from envbridge_client.models.policy import OnnxPolicy

        self._model = OnnxPolicy(path, seed)
        self._deterministic = deterministic
        self.memory_size = self._model.memory_size

    def fitted(self, spec: BehaviorSpec, layout: Layout | None) -> ActingPolicy:
        self._model.check(spec, layout)
        return self

    def choose(
        self, obs: Sequence[Array], forbidden: Array | None, memory: Array | None
    ) -> PolicyOutput:
        floats = [widen(batch) for batch in obs]
        actions, memory = self._model.act(floats, forbidden, memory, self._deterministic)
        return PolicyOutput(actions, actions.continuous, memory)
