"""What an agent expects to earn, from the critic in its checkpoint."""

from collections.abc import Sequence

import torch
from torch import Tensor

from envbridge_trainer.algorithms.returns import ReturnScale, RewardScaler
from envbridge_trainer.data import Array
from envbridge_trainer.networks import Critic, Policy, ValueHeads
from envbridge_trainer.networks.distributional import Critics
from envbridge_trainer.networks.loading import as_tensors, policy_from
from envbridge_trainer.storage.checkpoint import Checkpoint

_ACTIONS_VALUED = 8  # in each state, by a critic of actions


@torch.no_grad()
def expected_returns(
    checkpoint: Checkpoint,
    strength: float,
    obs: Sequence[Array],
    forbidden: Array,
    memory: Array | None,
    consecutive: bool,
) -> Array | None:
    """The discounted return that it expects from each of one episode's steps, in the game's units.

    `strength` is that of its extrinsic reward, and `memory` the policy's before each step. None
    if it has no critic of a single agent, or if that has memory and some steps are missing.
    """
    info = checkpoint.info
    seen = [torch.from_numpy(column) for column in obs]
    remembered = None if memory is None else torch.from_numpy(memory)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        policy = policy_from(info.blueprint, checkpoint.part("policy"))
        inputs = policy.inputs(seen, remembered)[0]
        if info.trainer_type == "dsac" and checkpoint.part("critics"):
            return _dsac_values(checkpoint, policy, inputs, torch.from_numpy(forbidden))
        if info.trainer_type not in ("ppo", "sac") or "extrinsic" not in info.reward_signals:
            return None
        if state := checkpoint.part("value_heads"):
            heads = ValueHeads(policy.body.output_size, info.reward_signals)
            heads.load_state_dict(as_tensors(state))
            values = heads.forward(policy.body.forward(inputs, remembered)[0])
        elif state := checkpoint.part("critic") or checkpoint.part("value"):
            if policy.memory_size and not consecutive:
                return None
            critic = Critic(policy.spec.observation_specs, policy.settings, info.reward_signals)
            critic.load_state_dict(as_tensors(state))
            values = critic.forward(inputs, None, len(forbidden))[0]
        else:
            return None
    unit = 1.0
    if state := checkpoint.part("extrinsic_scale"):
        (scaler := RewardScaler(1.0)).load_state_dict(as_tensors(state))
        unit = scaler.value
    column = values[:, info.reward_signals.index("extrinsic")].numpy()
    return column * (unit / strength) if strength else None


def _dsac_values(
    checkpoint: Checkpoint, policy: Policy, inputs: list[Tensor], forbidden: Tensor
) -> Array:
    state, traces = policy.body.sensors.forward(inputs)[0], policy.traces
    width = traces.width if traces else 0
    critics = Critics(state.shape[1] - width, width, policy.spec.action_spec, policy.settings)
    critics.load_state_dict(as_tensors(checkpoint.part("critics")))
    (scale := ReturnScale(1.0)).load_state_dict(as_tensors(checkpoint.part("return_scale")))
    distribution = policy.action_model.forward(policy.body.layers.forward(state), forbidden)
    logits = [critics.forward(state, distribution.sample()) for _ in range(_ACTIONS_VALUED)]
    return (critics.value(torch.cat(logits)).mean(0) * scale.value).numpy()
