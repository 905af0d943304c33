"""Reads the weights in a checkpoint of ML-Agents 0.25 to 1.1."""

import logging
import os
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from envbridge_protos.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envbridge_trainer.data import describe
from envbridge_trainer.networks import Critic, Policy
from envbridge_trainer.networks.attention import EMBEDDING_SIZE
from envbridge_trainer.networks.growth import Growth, State, TransferError
from envbridge_trainer.networks.matching import stacked_frames
from envbridge_trainer.networks.normalizer import scale_for
from envbridge_trainer.settings import NetworkSettings

log = logging.getLogger(__name__)

_SENSORS = "network_body.observation_encoder"
_NORMALIZER = re.compile(rf"{_SENSORS}\.processors\.(\d+)\.normalizer\.running_mean")

# ML-Agents' name for a layer, and ours. It numbers activations too; see `_renumber`.
_LAYERS = {
    rf"{_SENSORS}\.processors\.(\d+)\.{theirs}": rf"body.sensors.images.\1.{ours}"
    for theirs, ours in {
        r"(?:conv_layers|sequential)\.(\d+)": r"stack.\2",
        r"sequential\.(\d+)\.layers\.1": r"stack.\2.first",
        r"sequential\.(\d+)\.layers\.3": r"stack.\2.second",
        r"dense(?:\.0)?": "dense",
    }.items()
} | {
    rf"{_SENSORS}\.processors\.(\d+)\.self_ent_encoder\.seq_layers\.0": (
        r"body.sensors.entities.embeddings.\1"
    ),
    rf"{_SENSORS}\.x_self_encoder\.seq_layers\.0": "body.sensors.entities.context",
    rf"{_SENSORS}\.rsa\.fc_q": "body.sensors.entities.attention.query",
    rf"{_SENSORS}\.rsa\.fc_k": "body.sensors.entities.attention.key",
    rf"{_SENSORS}\.rsa\.fc_v": "body.sensors.entities.attention.value",
    rf"{_SENSORS}\.rsa\.fc_out": "body.sensors.entities.attention.out",
    r"network_body\._body_endoder\.layers\.\d+\.hypernet\.([02])": r"body.hyper.goal_layers.\1",
    r"network_body\._body_endoder\.layers\.\d+\.hypernet\.5": "body.hyper.generator",
    r"network_body\._body_endoder\.(?:seq_)?layers\.(\d+)": r"body.layers.\1",
    r"network_body\.linear_encoder\.seq_layers\.(\d+)": r"body.layers.\1",  # in 0.25
    r"network_body\.lstm\.lstm": "body.memory",
    r"action_model\._continuous_distribution\.mu": "action_model.gaussian.mean",
    r"action_model\._continuous_distribution(\.log_sigma)?": r"action_model.gaussian\1",
}


def read_mlagents_checkpoint(
    path: str | os.PathLike[str],
    spec: BehaviorSpec,
    network_settings: NetworkSettings,
    signals: Sequence[str] = ("extrinsic",),
) -> tuple[State, State | None]:
    """The states of a `Policy` and a `Critic` of this spec, grown to it if need be.

    The critic has a head for each of `signals`, zero for one that the checkpoint lacks. A shared
    critic comes as a `Critic` whose body equals the policy's. SAC's and POCA's give None.
    """
    checkpoint = _load(path)
    try:
        with torch.random.fork_rng(devices=[]):
            return _convert(checkpoint, spec, network_settings, signals)
    except TransferError as error:
        raise TransferError(f"{os.fspath(path)}: {error}") from None
    except (KeyError, IndexError, RuntimeError) as error:
        raise TransferError(_not_a_checkpoint(path, f"unexpected contents: {error}")) from error


def read_mlagents_step(path: str | os.PathLike[str]) -> int:
    """The step at which the checkpoint was saved."""
    return next((int(step) for step in _load(path).get("global_step", {}).values()), 0)


def _load(path: str | os.PathLike[str]) -> dict[str, State]:
    try:
        with Path(path).open("rb") as file:
            try:
                checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # A damaged file fails in many ways.
                whole = isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(file)
                cause = "it holds Python objects" if whole else "torch cannot read it"
                raise TransferError(_not_a_checkpoint(path, cause)) from error
    except OSError as error:
        raise TransferError(f"{os.fspath(path)} cannot be read: {error.strerror}.") from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("Policy"), dict):
        raise TransferError(_not_a_checkpoint(path, "it holds no policy"))
    return {
        name: {k: v for k, v in module.items() if isinstance(k, str) and isinstance(v, Tensor)}
        for name, module in checkpoint.items()
        if isinstance(module, dict)
    }


def _not_a_checkpoint(path: str | os.PathLike[str], cause: str) -> str:
    return (
        f"{os.fspath(path)} is not a checkpoint of ML-Agents 0.25 to 1.1 ({cause}). "
        "Use a .pt file from the behavior's folder in its results, such as checkpoint.pt."
    )


def _convert(
    checkpoint: Mapping[str, State],
    spec: BehaviorSpec,
    settings: NetworkSettings,
    signals: Sequence[str],
) -> tuple[State, State | None]:
    actor = checkpoint["Policy"]
    state = _layers(actor) | _normalizer(actor)
    branches = _numbered(actor, "action_model._discrete_distribution.branches.")
    for part in ("weight", "bias") if branches else ():
        state[f"action_model.branches.linear.{part}"] = torch.cat(
            [actor[f"{branch}.{part}"] for branch in branches]
        )
    sac = "action_model.gaussian.log_sigma.weight" in state
    policy = Policy(spec, settings, conditional_sigma=sac, squash=sac)
    _check_version(actor, policy)
    actions = ActionSpec(
        len(state.get("action_model.gaussian.mean.bias", ())),
        tuple(len(actor[f"{branch}.bias"]) for branch in branches),
    )
    old_spec = BehaviorSpec(_old_sensors(state, policy), actions)
    growth = Growth(Policy(old_spec, settings), policy)
    if growth.change.takes_away:
        raise TransferError(
            f"It was trained with {describe(old_spec)}, but the game has {describe(spec)}. A "
            "checkpoint of ML-Agents names nothing, so it fits only a game that has lost nothing."
        )
    growth.load(state, policy)
    if notes := growth.change.notes:
        log.warning("The game has grown since this checkpoint of ML-Agents. %s", " ".join(notes))

    values = checkpoint.get("Optimizer:critic")
    if values is None or any(".self_attn." in key for key in values):
        return policy.state_dict(), None
    critic = Critic(spec.observation_specs, settings, signals)
    state = {key: tensor for key, tensor in _layers(values).items() if key.startswith("body.")}
    for part, heads in critic.heads.state_dict().items():
        keys = [f"value_heads.value_heads.{signal}.{part}" for signal in signals]
        state[f"heads.{part}"] = torch.cat([values.get(key, 0 * heads[:1]) for key in keys])
    growth.load(state, critic)
    return policy.state_dict(), critic.state_dict()


def _check_version(actor: State, policy: Policy) -> None:
    """Names the ways in which an old network differs, which no network_settings would explain."""
    if any(key.startswith("network_body.processors.") for key in actor) and not any(
        key.startswith(_SENSORS) for key in actor
    ):
        raise TransferError("It is of a version of ML-Agents before 0.25, and cannot be loaded.")
    if "network_body.linear_encoder.seq_layers.0.weight" in actor and policy.body.hyper is not None:
        raise TransferError(
            "It is of version 0.25 of ML-Agents, which read a goal as any other sensor. Set "
            "network_settings.goal_conditioning_type: none."
        )
    attention = actor.get(f"{_SENSORS}.rsa.fc_q.bias")
    if attention is not None and len(attention) != EMBEDDING_SIZE:
        raise TransferError(
            f"It is of version 0.25 of ML-Agents, whose buffer sensors used {len(attention)} "
            f"units. Later versions and envbridge use {EMBEDDING_SIZE}, so train from the start."
        )


def _layers(theirs: State) -> State:
    """Every layer that only needs a new name."""
    state = {}
    for key, tensor in theirs.items():
        layer, _, part = key.rpartition(".")
        for pattern, name in _LAYERS.items():
            if match := re.fullmatch(pattern, layer):
                state[f"{match.expand(name)}.{part}"] = tensor
                break
    if (key := "action_model.gaussian.log_sigma") in state:
        state[key] = state[key].flatten()
    for layer in _numbered(state, "body.layers."):
        if f"{layer}.weight" not in state:  # Its weights are generated from the goal.
            state["body.hyper.bias"] = state.pop(f"{layer}.bias")
    for prefix in ("body.layers.", "body.hyper.goal_layers.", "body.sensors.entities.embeddings."):
        _renumber(state, prefix)
    return state


def _numbered(state: State, prefix: str) -> list[str]:
    """The layers named `prefix` and a number, in order."""
    matches = (re.match(rf"{re.escape(prefix)}(\d+)\.", key) for key in state)
    return [f"{prefix}{number}" for number in sorted({int(m[1]) for m in matches if m})]


def _renumber(state: State, prefix: str) -> None:
    """Closes the gaps in a list of layers."""
    for number, layer in enumerate(_numbered(state, prefix)):
        for part in ("weight", "bias"):
            state[f"{prefix}{number}.{part}"] = state.pop(f"{layer}.{part}")


def _normalizer(theirs: State) -> State:
    state = {}
    for key, mean in theirs.items():
        if (match := _NORMALIZER.fullmatch(key)) and len(mean):
            prefix, name = key.removesuffix("running_mean"), f"normalizer.{match[1]}"
            count = theirs[f"{prefix}normalization_steps"].long().clamp(min=1)
            squares = theirs[f"{prefix}running_variance"]  # in truth a sum of squares
            state[f"{name}.mean"] = mean
            state[f"{name}.scale"] = scale_for(squares.double() / count)
            state[f"{name}.count"] = count.expand(len(mean))
    return state


def _old_sensors(state: State, policy: Policy) -> list[ObservationSpec]:
    """The policy's sensors, with each vector's old length where the weights reveal it.

    A checkpoint records no shapes. The normalizer has each length; otherwise only the first layer's
    width is known, which settles it for a lone vector sensor.
    """
    sensors = list(policy.spec.observation_specs)
    vectors = [i for i, sensor in enumerate(sensors) if len(sensor.shape) == 1]
    lengths = {i: len(state[key]) for i in vectors if (key := f"normalizer.{i}.mean") in state}
    first = "body.layers.0.weight"
    if not lengths and len(vectors) == 1 and first in state and policy.body.layers:
        before, after = state[first].shape, policy.state_dict()[first].shape
        if before[0] == after[0]:
            lengths[vectors[0]] = max(0, sensors[vectors[0]].shape[0] - (after[1] - before[1]))
    for i, length in lengths.items():
        if stacked_frames(sensors[i]) == 1:  # A longer stack may be more frames or longer ones.
            sensors[i] = sensors[i]._replace(shape=(length,))
    return sensors
