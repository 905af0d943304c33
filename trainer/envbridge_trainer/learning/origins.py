"""Gives an algorithm its first weights: fresh, resumed, or carried over from another run."""

import logging
from pathlib import Path

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.interface.messages import Begin, LearnerSetup
from envbridge_trainer.learning.algorithm import Algorithm
from envbridge_trainer.networks import Critic, ValueHeads
from envbridge_trainer.restoring import as_tensors, policy_from, require_same_shapes
from envbridge_trainer.storage.checkpoint import Checkpoint
from envbridge_trainer.storage.folder import RunFolder
from envbridge_trainer.storage.sources import find_source
from envbridge_trainer.transfer import grow, read_mlagents_checkpoint, read_mlagents_step

log = logging.getLogger(__name__)


def restore(algorithm: Algorithm, begin: Begin, setup: LearnerSetup) -> int:
    """Returns the step to go on from."""
    name = begin.behavior
    source = find_source(name, begin.settings.init_path, RunFolder(setup.folder), setup.checkpoints)
    if source is None:
        return 0
    if isinstance(source.checkpoint, Path):
        step = _load_mlagents(algorithm, begin, source.checkpoint)
    else:
        step = _load_own(algorithm, begin, source.checkpoint, source.resumes)
    if source.resumes:
        log.info("%s resumes from step %d of %s.", name, step, source.where)
        return step
    log.info("%s starts with the weights of %s.", name, source.where)
    return 0


def _load_own(algorithm: Algorithm, begin: Begin, checkpoint: Checkpoint, resumes: bool) -> int:
    info = checkpoint.info
    stored = policy_from(info.blueprint, checkpoint.part("policy"))
    if resumes:
        fix = "To carry its weights over, start a new --run-id with --initialize-from this one."
        require_same_shapes(begin.behavior, stored.spec, begin.spec, fix)
    try:
        grow(stored.state_dict(), stored.spec, algorithm.policy, begin.spec)
    except EnvbridgeError as error:
        before, now = stored.settings.model_dump(), begin.settings.network_settings.model_dump()
        changes = [
            f"{key} was {before[key]} and is {now[key]}" for key in now if before[key] != now[key]
        ]
        hint = f" In network_settings, {'; '.join(changes)}." if changes else ""
        raise EnvbridgeError(f"{begin.behavior}: {error}{hint}") from None

    same_task = info.trainer_type == begin.settings.trainer_type and info.reward_signals == sorted(
        begin.settings.reward_signals
    )
    others = {name: part for name, part in algorithm.networks.items() if name != "policy"}
    if not (same_task and all(map(checkpoint.part, others))):
        log.warning(
            "%s was trained with another algorithm, critic or set of reward signals, so only its "
            "policy is loaded.",
            begin.behavior,
        )
        return info.step
    for name, network in others.items():
        if isinstance(network, Critic):
            grow(as_tensors(checkpoint.part(name)), stored.spec, network, begin.spec)
        else:
            network.load_state_dict(as_tensors(checkpoint.part(name)))
    for name, part in algorithm.progress.items():
        if resumes and (state := checkpoint.part(name)):
            part.load_state_dict(as_tensors(state))
    return info.step


def _load_mlagents(algorithm: Algorithm, begin: Begin, path: Path) -> int:
    spec, settings = begin.spec, begin.settings
    signals = sorted(settings.reward_signals)
    policy, critic = read_mlagents_checkpoint(path, spec, settings.network_settings, signals)
    grow(policy, spec, algorithm.policy, spec)
    for network in algorithm.networks.values():
        if critic and isinstance(network, Critic):
            grow(critic, spec, network, spec)
        elif critic and isinstance(network, ValueHeads):
            network.load_state_dict({key: critic[f"heads.{key}"] for key in ("weight", "bias")})
    return read_mlagents_step(path)
