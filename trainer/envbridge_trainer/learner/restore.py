"""Gives an algorithm its first weights: fresh, resumed, or carried over from another run."""

import copy
import logging
import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.algorithms.algorithm import Algorithm, KeepsExperience, Stateful
from envbridge_trainer.algorithms.demonstrations import as_segments, has_rewards, recordings_of
from envbridge_trainer.algorithms.dsac import DSAC
from envbridge_trainer.algorithms.imitation import FADING_STEPS
from envbridge_trainer.algorithms.offline_cloning import clone
from envbridge_trainer.data import describe, same_shapes
from envbridge_trainer.export.formats import with_action_names
from envbridge_trainer.learner.messages import Begin
from envbridge_trainer.learner.new_choices import NewChoices
from envbridge_trainer.networks import Critic, Policy, ValueHeads
from envbridge_trainer.networks.growth import Growth, State, TransferError, require_same_layers
from envbridge_trainer.networks.loading import as_tensors, policy_from
from envbridge_trainer.networks.mlagents_checkpoint import (
    read_mlagents_checkpoint,
    read_mlagents_step,
)
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.sources import Source

log = logging.getLogger(__name__)

_CLONING_STEPS = 2000  # a few seconds, since the game is waiting
_MEAN, _LOG_SIGMA = "action_model.gaussian.mean", "action_model.gaussian.log_sigma"


class Restored(NamedTuple):
    step: int = 0  # to go on from
    new_choices: NewChoices | None = None


def restore(algorithm: Algorithm, begin: Begin) -> Restored:
    restored = _load(algorithm, begin, begin.source) if begin.source else Restored()
    path = begin.settings.demo_path
    if isinstance(algorithm, DSAC) and path and restored.step < FADING_STEPS:
        _imitate(algorithm, begin, path)
    return restored


def _imitate(algorithm: DSAC, begin: Begin, path: str) -> None:
    if not (recordings := recordings_of(begin.behavior, path, begin.spec)):
        return
    segments = as_segments(recordings, begin.spec)
    log.info(
        "%s also learns from %s recorded decisions in %d episodes, %s rewards.",
        *(begin.behavior, f"{len(segments):,}", len(segments.lengths)),
        "with" if has_rewards(segments) else "without",
    )
    if begin.source is None:
        result = clone(recordings, copy.deepcopy(algorithm.policy), most_steps=_CLONING_STEPS)
        algorithm.imitate(segments, result.policy, result.is_consistent)
    else:
        algorithm.imitate(segments, None, is_consistent=True)


def _load(algorithm: Algorithm, begin: Begin, source: Source) -> Restored:
    name = begin.behavior
    if isinstance(source.checkpoint, Path):
        restored = Restored(_load_mlagents(algorithm, begin, source.checkpoint))
    else:
        restored = _load_own(algorithm, begin, source, source.checkpoint)
    if not source.resumes:  # nor is the replay buffer loaded, whose rewards may be out of date
        log.info("%s starts with the weights of %s.", name, source.where)
        if isinstance(algorithm, DSAC):  # a clone has only its recordings to keep it in place
            algorithm.adapts = bool(begin.settings.demo_path or not algorithm.is_clone)
        return restored._replace(step=0)
    if not begin.restart:
        log.info("%s resumes from step %d of %s.", name, restored.step, source.where)
    if isinstance(algorithm, KeepsExperience) and begin.replay and begin.replay.exists():
        algorithm.load_experience(begin.replay)
    return restored


def _load_own(
    algorithm: Algorithm, begin: Begin, source: Source, checkpoint: Checkpoint
) -> Restored:
    name, info, policy = begin.behavior, checkpoint.info, algorithm.policy
    stored = policy_from(info.blueprint, checkpoint.part("policy"))
    stored.spec = with_action_names(stored.spec, info.model_format)
    if source.resumes and not same_shapes(stored.spec, begin.spec):
        before, now = describe(stored.spec), describe(begin.spec)
        raise _cannot_resume(
            name, f"was trained with {before}, but the game now has {now}.", source
        )
    try:
        require_same_layers(stored, policy)
        growth = Growth(stored, policy)
        growth.load(_with_gaussian_of(policy, stored.state_dict()), policy)
    except TransferError as error:
        old, new = stored.settings.model_dump(), policy.settings.model_dump()
        changes = [f"{key} was {old[key]} and is {new[key]}" for key in new if old[key] != new[key]]
        hint = f" In network_settings, {'; '.join(changes)}." if changes else ""
        raise EnvbridgeError(f"{name}: {error}{hint}") from None
    change = growth.change
    if source.resumes and not change.is_identity:
        raise _cannot_resume(name, "has its sensors or actions in another order now.", source)
    if change.notes:
        level = logging.WARNING if change.takes_away else logging.INFO
        log.log(level, "%s has changed, and its agent is carried over:", name)
        for note in change.notes:  # a record each, since the log spells out line breaks
            log.log(level, "  %s", note)
    _load_the_rest(algorithm, begin, checkpoint, growth, source.resumes)
    branches = change.new_choices()
    return Restored(info.step, NewChoices(policy, branches) if branches else None)


def _cannot_resume(behavior: str, found: str, source: Source) -> EnvbridgeError:
    return EnvbridgeError(f"{behavior} {found} To keep the agent, run: {source.carry_over}")


def _load_the_rest(
    algorithm: Algorithm, begin: Begin, checkpoint: Checkpoint, growth: Growth, resumes: bool
) -> None:
    """All but the policy."""
    info, signals = checkpoint.info, sorted(begin.settings.reward_signals)
    stored = {key.partition(".")[0] for key in checkpoint.tensors}
    if not info.step and stored <= {"policy", "reward_events"}:  # a clone; reading adds the latter
        if isinstance(algorithm, DSAC):
            algorithm.is_clone = True
        return
    if (info.trainer_type, info.reward_signals) != (begin.settings.trainer_type, signals):
        log.warning(
            "%s was trained with another algorithm or set of reward signals, so only its policy "
            "is loaded.",
            begin.behavior,
        )
        return
    fresh = [
        name
        for name, network in algorithm.networks.items()
        if name != "policy" and not _carry_over(as_tensors(checkpoint.part(name)), network, growth)
    ]
    for name, part in algorithm.progress.items() if resumes else ():
        if not _carry_over(as_tensors(checkpoint.part(name)), part, growth):
            fresh.append(name)
    if fresh:
        log.warning(
            "%s keeps its policy, but these parts were absent or of another shape, and start "
            "fresh: %s.",
            begin.behavior,
            ", ".join(fresh),
        )


def _carry_over(state: State, part: Stateful, growth: Growth) -> bool:
    """False, with the part untouched, if the weights do not fit it."""
    if isinstance(part, nn.Module):
        try:
            growth.load(state, part)
        except TransferError:
            return False
    elif _fits(state, part):
        part.load_state_dict(state)
    else:
        return False
    return True


def _fits(state: State, part: Stateful) -> bool:
    wanted = part.state_dict()
    return state.keys() == wanted.keys() and all(state[k].shape == wanted[k].shape for k in state)


def _with_gaussian_of(policy: Policy, state: State) -> State:
    """Converts between SAC's continuous head and the others', where they differ.

    Games get tanh(a) from one and clip(a) / 3 from the other. A factor of 3 makes them agree near
    zero, and differ by 0.24 at most. Of a spread that depends on the state, only the bias is kept.
    """
    head, state = policy.action_model.gaussian, dict(state)
    if head is None or (f"{_LOG_SIGMA}.bias" in state) == isinstance(head.log_sigma, nn.Linear):
        return state
    factor = 1 / 3 if head.squash else 3.0
    for key in state.keys() & {f"{_MEAN}.weight", f"{_MEAN}.bias"}:
        state[key] = state[key] * factor
    if _LOG_SIGMA in state:
        state[f"{_LOG_SIGMA}.bias"] = state.pop(_LOG_SIGMA) + math.log(factor)
        state[f"{_LOG_SIGMA}.weight"] = torch.zeros_like(state[f"{_MEAN}.weight"])
    elif state.pop(f"{_LOG_SIGMA}.weight", None) is not None:
        state[_LOG_SIGMA] = (state.pop(f"{_LOG_SIGMA}.bias") + math.log(factor)).clamp(max=0.0)
    return state


def _load_mlagents(algorithm: Algorithm, begin: Begin, path: Path) -> int:
    spec, settings = begin.spec, begin.settings
    signals = sorted(settings.reward_signals)
    policy, critic = read_mlagents_checkpoint(path, spec, settings.network_settings, signals)
    unchanged = Growth(algorithm.policy, algorithm.policy)  # reading it has grown it already
    unchanged.load(_with_gaussian_of(algorithm.policy, policy), algorithm.policy)
    require_same_layers(Policy(spec, settings.network_settings), algorithm.policy)
    for network in algorithm.networks.values():
        if critic and isinstance(network, Critic):
            _carry_over(critic, network, unchanged)
        elif critic and isinstance(network, ValueHeads):
            network.load_state_dict({key: critic[f"heads.{key}"] for key in ("weight", "bias")})
    return read_mlagents_step(path)
