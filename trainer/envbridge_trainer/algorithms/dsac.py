"""Distributional soft actor-critic, for every kind of sensor and action, and with no tuning.

It differs from SAC (Haarnoja et al., 2018) in the parts that later off-policy work agrees on:

- Every hidden layer has layer norm, and rewards are divided by the spread of the return.
- Critics predict a distribution over fixed bins, from n-step returns. There is no V network.
- The policy and the target critics are updated at every second gradient step.
- The continuous actions and each branch have a temperature, steered to a small target entropy.
- The policy and the critics share the encoders of images and entities, which the critics train.

Discrete choices are this module's own. They are one-hot inputs of the critics, so that the errors
in the values of one state's choices mostly cancel. Each branch is fitted to the softmax of those
values, because a policy gradient vanishes for a choice that has become unlikely.

The rest follows what it sees of the game:

- Until rewards have been found, novel states are rewarded. The steps before rare rewards are
  replayed more often, and the discount follows the rewards and episodes (`experience_replay.py`).
- With group rewards, the critics predict a group's return by the mean of its members' logits, as in
  value decomposition (Sunehag et al., 2018; `teamwork.py`).
- Traces of past observations are read once they prove to help (`memory_trial.py`).
- A good policy seldom fails, so critics that lack its early steps forget what failure looks like,
  and their values are mostly noise. The policy then pays for its KL divergence from a slow copy of
  itself, the anchor (Vieillard et al., 2020).
- In self-play, always taking the best reply would go in circles. So the anchor is on from the
  start and follows ever more slowly, which makes it an average of past policies, and the branches
  keep a high temperature (as in magnetic mirror descent; Sokota et al., 2023).

In shapes, N counts rows, K the critics, D the branches, M the choices valued in each, B the bins.
"""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from envbridge_protos.specs import ActionSpec, BehaviorSpec
from envbridge_trainer.algorithms.algorithm import Budget, Report, Stateful, Update
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.demonstrations import has_rewards
from envbridge_trainer.algorithms.descent import Adam, SideWork, flatten
from envbridge_trainer.algorithms.experience_replay import ExperienceReplay
from envbridge_trainer.algorithms.imitation import (
    CloneGuard,
    CloneTrial,
    Demonstrated,
    Imitation,
    with_traces,
)
from envbridge_trainer.algorithms.memory_trial import MemoryTrial
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.teamwork import (
    group_means,
)
from envbridge_trainer.data import Segments
from envbridge_trainer.graphs.tape import taped
from envbridge_trainer.networks import ActionDistribution, Actions, Policy
from envbridge_trainer.networks.distributional import LARGEST_VALUE, Critics, NormedLayers
from envbridge_trainer.settings import BehaviorSettings, DSACSettings, NetworkSettings

log = logging.getLogger(__name__)

# With entity lists, the squared error of the critics' mean counts too. Cross-entropy gains most
# from sharp predictions of ordinary steps, and pooling can get those by dropping the entities that
# foretell the rare ones. With vectors alone it only slows learning.
_MEAN_WEIGHT = 5.0
_TARGET_DEVIATION = 0.15  # of each continuous action, which ranges from -1 to 1
_TARGET_ENTROPY_SHARE = 0.15  # of the largest entropy that a branch's mask allows
_FIRST_TEMPERATURE, _LOWEST_TEMPERATURE = 0.01, 1e-6
_HIGHEST_TEMPERATURE = 0.1  # so that a plainly bad action is not taken just to meet a target
# Branches are fitted at this many times their temperature. A sharp target would copy the critics'
# noise into the policy, as random choices wherever values are close. A soft one averages it out.
_SOFTENING = 8
_CHOICES_VALUED = 512  # in one policy step, summed over rows and critics
_CANDIDATES = 16  # of a larger branch, so many choices are valued in each row
_SEARCHING_TEMPERATURE = 0.005  # the lowest while rewards are scarce, and values mostly noise
_ANCHOR_WEIGHT, _ANCHOR_RATE = (
    0.02,
    0.002,
)  # weights and temperatures are in units of the bins
# In self-play, for games of up to so many choices. The steps are gradient steps.
_CHOICES_IN_A_GAME = 10
_COMPETING_TEMPERATURES, _COOLING_STEPS = (0.3, 0.03), 2000  # the lowest, at first and in the end
_COMPETING_ANCHOR_WEIGHT, _COMPETING_ANCHOR_RATE = 0.3, 8  # the rate is over the steps so far
_COMPETING_CONTINUOUS_ANCHOR_WEIGHT = 0.15  # with less, a duel's policies beat each other in turns
_STEPS_AT_FULL_RATE = 25_000  # after which `inverse_sqrt` has lowered the learning rate by 30%

_GRADIENT_STEPS = 32  # in one update, after which the actors get the new weights
_MOST_STEPS_PER_GRADIENT_STEP = 256  # only games that are faster than this are slowed
_WARM_UP_FACTOR_ON_RESUME = 10  # a trained critic would forget much on only a few new steps
_SETTLING_STEPS = 1000  # for a trained policy's new critics, before anything else may change
# A policy that adapts must be quick to follow its critics, unless only rare losses shape them.
_WARM_UP_FACTOR_TO_ADAPT, _SETTLING_STEPS_TO_ADAPT, _ANCHOR_WEIGHT_TO_ADAPT = 2, 200, 0.003
_TRIAL_ROWS = 256


class DSACPolicy(Policy):
    """A tanh-squashed Gaussian and masked branches, on layers with layer norm."""

    def __init__(self, spec: BehaviorSpec, network_settings: NetworkSettings) -> None:
        plain = network_settings.model_copy(update={"goal_conditioning_type": "none"})
        super().__init__(spec, plain, conditional_sigma=True, squash=True, compact=True)
        self.body.layers = NormedLayers(self.body.layers)  # type: ignore[assignment]


class PolicyHead(nn.Module):
    """The part of a policy that follows the encoders."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.layers, self.action_model = policy.body.layers, policy.action_model

    def forward(self, state: Tensor, forbidden: Tensor | None) -> ActionDistribution:
        return self.action_model.forward(self.layers.forward(state), forbidden)


class Temperatures(nn.Module):
    """One for all continuous actions together, then one for each branch."""

    def __init__(self, actions: ActionSpec) -> None:
        super().__init__()
        first = math.log(_FIRST_TEMPERATURE)
        self.log_alpha = nn.Parameter(torch.full((1 + actions.discrete_size,), first))

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def for_each(self, continuous: float, branches: float) -> Tensor:
        return self.log_alpha.new_tensor([continuous] + [branches] * (len(self.log_alpha) - 1))

    def bound(self, lowest_log_alpha: Tensor) -> None:
        """A target that is out of reach would drive a temperature to 0 or to infinity."""
        self.log_alpha.data.clamp_(max=math.log(_HIGHEST_TEMPERATURE)).clamp_(min=lowest_log_alpha)


class _Rates(NamedTuple):
    """What holds for all gradient steps of one update."""

    learning: float
    decay: float  # the share of each weight that a gradient step takes away
    settling: bool  # only the critics learn
    anchor_weights: Tensor | None  # None while there is no anchor
    anchor_following: float
    lowest_log_alpha: Tensor


class _Anchor(NamedTuple):
    policy: ActionDistribution
    beta: Tensor  # for the continuous actions, and for the branches


class _States(NamedTuple):
    """What a policy step learns from."""

    state: Tensor
    forbidden: Tensor | None
    anchor_weights: Tensor | None
    demonstrated: Demonstrated | None


class DSAC:
    policy_class = DSACPolicy

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device):
        assert isinstance(settings.hyperparameters, DSACSettings)
        self._settings, self._device = settings.hyperparameters, device
        self.policy = policy = DSACPolicy(spec, settings.network_settings).to(device)
        self._encoder, self._actor = policy.body.sensors, PolicyHead(policy)
        traces = policy.traces.width if policy.traces else 0
        sizes = self._encoder.output_size - traces, traces
        self.critics = Critics(*sizes, spec.action_spec, settings.network_settings).to(device)
        self._pools_entities = any(sensor.kind == "buffer" for sensor in spec.observation_specs)
        self._temperatures = Temperatures(spec.action_spec).to(device)
        self._trial = MemoryTrial(self.critics.inputs, traces, device) if traces else None

        # The policy's gradient is taken while the critics learn on, so it reads a copy of them.
        self._target, self._guide = (copy.deepcopy(self.critics) for _ in range(2))
        self._anchor = copy.deepcopy(self._actor)
        self._target_weights, self._guide_weights, self._anchor_weights = (
            flatten(list(each.requires_grad_(False).parameters()))
            for each in (self._target, self._guide, self._anchor)
        )

        self._policy_optimizer = Adam([*self._actor.parameters(), self._temperatures.log_alpha])
        self._critic_optimizer = Adam([*self.critics.parameters(), *self._encoder.parameters()])
        self._actor_weights = self._policy_optimizer.weights[: len(self._anchor_weights)]
        self._critic_weights = self._critic_optimizer.weights[: len(self._target_weights)]
        rows = self._settings.batch_size
        self._differentiate_critics = taped(
            self._critic_gradient, [self.critics, self._encoder], rows
        )
        self._differentiate_policy = SideWork(
            taped(self._policy_gradient, [self._actor], rows), device
        )

        self._experience = ExperienceReplay(policy, settings, device)
        self.replay, self._events = self._experience.buffer, self._experience.events
        self._steps_per_update = _GRADIENT_STEPS * self._settings.steps_per_update
        self._new_steps, self._tried_until, self._anchored = 0.0, 0, False
        self._starts_competing = False
        self._imitation: Imitation | None = None
        self._clone_trial: CloneTrial | None = None
        self._guard: CloneGuard | None = CloneGuard()  # for a clone
        self.is_clone = False  # its policy has copied recordings, and its critics know nothing yet
        self.adapts = False  # its policy comes from another run or game, and should improve soon
        self.grain = 32

        # The critics' values mean little without the last three, so every start carries them over.
        self.networks: dict[str, Stateful] = {
            "policy": policy,
            "critics": self.critics,
            "critics_target": self._target,
            "temperatures": self._temperatures,
            "return_scale": self._experience.scale,
            "reward_events": self._events,
        }
        self.progress: dict[str, Stateful] = {
            "policy_optimizer": self._policy_optimizer,
            "critic_optimizer": self._critic_optimizer,
        }

    @property
    def room(self) -> int:
        warm_up = self._settings.buffer_init_steps
        if self._may_forget:
            warm_up *= _WARM_UP_FACTOR_TO_ADAPT if self.adapts else _WARM_UP_FACTOR_ON_RESUME
        missing = min(warm_up, self.replay.capacity) - len(self.replay)
        return max(missing, math.ceil(self._steps_per_update - self._new_steps)) - 1

    @property
    def _may_forget(self) -> bool:
        """A policy that still searches for its first rewards has no skill to lose."""
        return self._experience.has_lost_steps and not self._events.scarcity

    def add(self, segments: Segments) -> None:
        self._experience.add(segments)
        if self._clone_trial:
            self._clone_trial.add(segments)
        elif self.is_clone and self._guard:
            self._guard.add(segments)
        # Gradient steps that there was no time for are dropped, so that the games need not wait.
        most = 2 * max(self._steps_per_update, self.grain)
        self._new_steps = min(self._new_steps + len(segments), most)

    def imitate(self, recorded: Segments, clone: Policy | None, is_consistent: bool) -> None:
        """The critics replay these, if they have rewards. A `clone` of them is given a trial.

        Unless they are consistent, the policy would only learn their noise by heart.
        """
        recorded = with_traces(recorded, self.policy, self._device)
        if has_rewards(recorded) and not len(self.replay):
            self._experience.add(recorded, recorded=True)
        if is_consistent:
            buffer = ReplayBuffer(self.replay.spec, len(recorded))
            buffer.add(self._experience.as_stored(recorded))
            self._imitation = Imitation(buffer, self._device)
        if clone:
            self._clone_trial = CloneTrial(self.policy, clone.state_dict(), recorded.lengths.mean())

    def compete(self) -> None:
        self._events.competes = self._starts_competing = True
        self._events.look_again()

    def save_experience(self, path: Path) -> None:
        self._experience.save(path)

    def load_experience(self, path: Path) -> None:
        self._experience.load(path)
        self._tried_until = self.replay.added

    def update(self, step: int) -> Update:
        settings = self._settings
        self._new_steps -= self._steps_per_update
        most = max(_MOST_STEPS_PER_GRADIENT_STEP, settings.steps_per_update)
        yield Budget(steps=_GRADIENT_STEPS * most, work=_GRADIENT_STEPS)

        self.adapts |= self._experience.drop_outdated()
        self._experience.refresh()
        self._try_memory()
        self._try_clone(step)
        if not self._anchored:
            self._anchor_weights.copy_(self._actor_weights)
            self._anchored = self._may_forget or self.is_clone or self._events.competes
        rates = self._rates()
        if self._starts_competing:
            self._starts_competing = False
            self._soften(rates.lowest_log_alpha)

        pending: Callable[[], Sequence[Tensor]] | None = None
        for number, batch in enumerate(self._experience.minibatches(_GRADIENT_STEPS)):
            gradient, state, critic_loss, value = self._differentiate_critics(batch)
            if rates.settling:
                gradient[len(self._critic_weights) :] = 0  # the encoders'
            elif number == 0:
                self._critic_optimizer.weights.mul_(math.exp(-_GRADIENT_STEPS * rates.decay))
            self._critic_optimizer.step(gradient, rates.learning)
            if number % 2 == 0:
                if pending:
                    self._policy_step(pending, rates)
                self._guide_weights.copy_(self._critic_weights)
                demonstrated = self._imitation.draw(step, self._encode) if self._imitation else None
                states = _States(state, batch.forbidden, rates.anchor_weights, demonstrated)
                pending = self._differentiate_policy.start(states)
            yield 1
        assert pending is not None
        entropy = self._policy_step(pending, rates)
        metrics = self._metrics(critic_loss.item(), value.item(), entropy.item(), rates.learning)
        return Report(metrics, _GRADIENT_STEPS, _GRADIENT_STEPS * settings.batch_size)

    def _rates(self) -> _Rates:
        steps, learning = self._critic_optimizer.steps, self._settings.learning_rate
        decay = learning * self._settings.weight_decay
        if self._settings.learning_rate_schedule == "inverse_sqrt":
            age = 1 + steps / _STEPS_AT_FULL_RATE
            learning, decay = learning / math.sqrt(age), decay / age
        quick = self.adapts and self._events.guide
        settling = steps < (_SETTLING_STEPS_TO_ADAPT if quick else _SETTLING_STEPS)
        settling &= self._may_forget or self.is_clone
        weights = [_ANCHOR_WEIGHT_TO_ADAPT if quick else _ANCHOR_WEIGHT] * 2
        lowest = [_SEARCHING_TEMPERATURE if self._events.scarcity else _LOWEST_TEMPERATURE] * 2
        following = _ANCHOR_RATE
        if self.is_clone and self._guard and (held := self._guard.anchor_weight):
            weights, following = [max(held, each) for each in weights], 0.0
        if self._events.competes:
            # Each choice matters less in a longer game.
            share = min(1, _CHOICES_IN_A_GAME / self._events.episode_steps)
            first, last = _COMPETING_TEMPERATURES
            cooled = max(last, first / math.sqrt(1 + steps / _COOLING_STEPS))
            lowest[1] = max(lowest[1], share * cooled)
            weights[1] = max(weights[1], share * _COMPETING_ANCHOR_WEIGHT)
            weights[0] = max(weights[0], _COMPETING_CONTINUOUS_ANCHOR_WEIGHT)
            following = min(following, _COMPETING_ANCHOR_RATE / (1 + steps))
        return _Rates(
            learning,
            decay,
            settling or self._clone_trial is not None,
            torch.tensor(weights, device=self._device) if self._anchored else None,
            following,
            self._temperatures.for_each(*lowest).log(),
        )

    def _soften(self, log_alpha: Tensor) -> None:
        """Rescales the logits to these temperatures. A sharp anchor would stay sharp for long."""
        rise = (log_alpha - self._temperatures.log_alpha.data)[1:].clamp(min=0)
        for each in self._actor, self._anchor:
            if head := each.action_model.branches:
                for parameter in head.linear.parameters():
                    parameter.data /= rise.mean().exp()

    def _policy_step(self, pending: Callable[[], Sequence[Tensor]], rates: _Rates) -> Tensor:
        gradient, entropy = pending()
        if not rates.settling:
            self._policy_optimizer.step(gradient, rates.learning)
            self._temperatures.bound(rates.lowest_log_alpha)
        self._target_weights.lerp_(self._critic_weights, self._settings.tau)
        if self._anchored:
            self._anchor_weights.lerp_(self._actor_weights, rates.anchor_following)
        return entropy

    def _critic_gradient(self, batch: Batch) -> list[Tensor]:
        returns = self._returns(batch)
        state = self._encoder.forward(batch.obs)[0]
        logits = self.critics.forward(state, batch.actions)
        if len(batch.joint):
            logits = group_means(batch.joint, torch.ones_like(returns)) @ logits
        loss = -(self.critics.histogram(returns) * logits.log_softmax(2)).sum(2).mean()
        if self._pools_entities:
            loss = loss + _MEAN_WEIGHT * (self.critics.value(logits) - returns).square().mean()
        return [
            self._critic_optimizer.gradient(loss),
            state.detach(),
            loss.detach(),
            returns.mean(),
        ]

    @torch.no_grad()
    def _returns(self, batch: Batch) -> Tensor:
        """r + gamma (min Q' - alpha log pi), within the bins."""
        state = self._encoder.forward(batch.next_obs)[0]
        distribution = self._actor.forward(state, batch.next_forbidden)
        actions = distribution.sample()
        logits = self._target.forward(state, actions)
        if len(batch.joint):  # over the members that go on
            logits = group_means(batch.joint, batch.discount) @ logits
        value = self._target.value(logits).amin(0)
        if gaussian := distribution.gaussian:
            value -= self._temperatures.alpha[0] * gaussian.log_prob(actions.continuous).sum(1)
        returns = batch.reward + batch.discount * value
        if len(batch.joint):
            returns = torch.mv(group_means(batch.joint, torch.ones_like(returns)), returns)
        return returns.clamp(-LARGEST_VALUE, LARGEST_VALUE)

    def _policy_gradient(self, given: _States) -> list[Tensor]:
        state, forbidden, beta, demonstrated = given
        distribution = self._actor.forward(state, forbidden)
        anchor = None if beta is None else _Anchor(self._anchor.forward(state, forbidden), beta)
        actions = distribution.sample()
        losses = []
        if distribution.gaussian:
            losses.append(self._continuous_loss(state, actions, distribution, anchor))
        if distribution.branches:
            losses.append(self._discrete_loss(state, actions, distribution, anchor))
        loss, entropy = (torch.stack(parts).sum() for parts in zip(*losses, strict=True))
        if demonstrated:
            loss = loss + demonstrated.loss(self._actor(demonstrated.state, demonstrated.forbidden))
        return [self._policy_optimizer.gradient(loss), entropy]

    def _continuous_loss(
        self,
        state: Tensor,
        actions: Actions,
        distribution: ActionDistribution,
        anchor: _Anchor | None,
    ) -> tuple[Tensor, Tensor]:
        """-(Q + alpha H - beta KL), and the temperature's loss. Also the entropy."""
        gaussian = distribution.gaussian
        assert gaussian is not None
        value = self._guide.value(self._guide.forward(state, actions)).mean()
        if anchor and anchor.policy.gaussian:  # the KL divergence, if both had the target deviation
            shift = (gaussian.mode() - anchor.policy.gaussian.mode()) / _TARGET_DEVIATION
            value = value - anchor.beta[0] * shift.square().mean() / 2
        entropy = -gaussian.log_prob(actions.continuous).sum(1).mean()
        size = actions.continuous.shape[1]
        excess = entropy.detach() - size * math.log(2 * math.pi * math.e * _TARGET_DEVIATION**2) / 2
        steering = self._temperatures.log_alpha[0] * excess
        return steering - value - self._temperatures.alpha[0] * entropy, entropy.detach()

    def _discrete_loss(
        self,
        state: Tensor,
        actions: Actions,
        distribution: ActionDistribution,
        anchor: _Anchor | None,
    ) -> tuple[Tensor, Tensor]:
        """Cross-entropy to the best policy, and the temperatures' loss. Also the entropy.

        softmax((Q + beta log anchor) / (alpha + beta)) maximizes Q + alpha H - beta KL.
        """
        head, branches = self.policy.action_model.branches, distribution.branches
        assert head is not None and branches is not None
        valued = min(max(head.sizes), _CANDIDATES)
        rows = math.ceil(_CHOICES_VALUED / (len(head.sizes) * valued * self.critics.count))
        logits, allowed = branches.logits[:rows], head.allowed(branches)
        alpha = self._temperatures.alpha[1:].unsqueeze(1)
        with torch.no_grad():
            # Drawn from the softened policy, without replacement. A small branch is drawn whole.
            gumbel = -(-torch.rand_like(logits).clamp(min=1e-9).log()).log()
            choices = (logits / _SOFTENING + gumbel).topk(valued)[1]
            counts = allowed[:rows].gather(2, choices)
            taken = Actions(*(part[:rows] for part in actions))
            values = self._guide.choice_values(state[:rows], taken, choices * counts.long())
            if anchor and anchor.policy.branches:
                values += anchor.beta[1] * anchor.policy.branches.logits[:rows].gather(2, choices)
                alpha = alpha + anchor.beta[1]
            wanted = torch.where(counts, values / alpha, logits.gather(2, choices))
            entropies = -(branches.probs * branches.log_probs).sum(2).mean(0)
            largest = allowed.float().sum(2).clamp(1, _CANDIDATES).log().mean(0)
        fit = (wanted / _SOFTENING).softmax(2)
        fit = fit * (logits.gather(2, choices) / _SOFTENING).log_softmax(2)
        if actions.continuous.shape[1]:  # they share layers, so both losses are in units of value
            fit = fit * alpha * _SOFTENING
        steering = self._temperatures.log_alpha[1:] * (entropies - _TARGET_ENTROPY_SHARE * largest)
        return steering.sum() - fit.sum((1, 2)).mean(), entropies.sum()

    def _encode(self, stored: Batch) -> Tensor:
        return self._encoder.forward(self._experience.inputs(stored.obs))[0]

    def _try_clone(self, step: int) -> None:
        if self._clone_trial and self._imitation:
            self._imitation.first_step = step
        if self._clone_trial and (stays := self._clone_trial.verdict()) is not None:
            # A copy of noise has no skill to lose.
            self._guard = CloneGuard(self._clone_trial.open_episodes) if self._imitation else None
            self.is_clone = self.adapts = self._clone_trial.has_earned  # or it is not held in place
            self._clone_trial = None
            self._imitation = self._imitation if stays else None

    def _try_memory(self) -> None:
        """Gives the trial the critics' errors on the newest steps, until the traces win it."""
        traces, replay = self.policy.traces, self.replay
        if not (traces and self._trial) or traces.gate.item():
            return
        if 0 <= replay.added - self._tried_until < _TRIAL_ROWS:
            return
        self._tried_until = replay.added
        newest = replay.batch(
            replay.newest(_TRIAL_ROWS), self._device, 1, self._experience.scale.gamma
        )
        batch, (*obs, memory) = self._experience.prepared(newest), newest.obs
        with torch.no_grad():
            state = self._encoder.forward(batch.obs)[0]
            values = self.critics.value(self.critics.forward(state, batch.actions)).mean(0)
        past = traces.ungated(obs, memory, self.policy.normalizer)[0]
        present = self.critics.joined(state, batch.actions)
        if self._trial.add(present, past, self._returns(batch) - values):
            traces.gate.fill_(1)
            log.info("Past observations help to predict rewards, so the model now has memory.")

    def _metrics(
        self, critic_loss: float, value: float, entropy: float, learning_rate: float
    ) -> dict[str, float]:
        continuous, *discrete = self._temperatures.alpha.tolist()
        metrics = {
            "Losses/Value Loss": critic_loss,
            "Policy/Extrinsic Value": value * self._experience.scale.value,
            "Policy/Entropy": entropy,
            "Policy/Learning Rate": learning_rate,
            "Policy/Discount": self._experience.scale.gamma,
        }
        if self.policy.spec.action_spec.continuous_size:
            metrics["Policy/Continuous Entropy Coeff"] = continuous
        if discrete:
            metrics["Policy/Discrete Entropy Coeff"] = sum(discrete) / len(discrete)
        return metrics
