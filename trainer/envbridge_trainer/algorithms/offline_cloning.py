"""Behavioral cloning with no game: fits a policy to recordings, and tests it on unseen ones."""

import copy
import logging
import math
from collections.abc import Sequence
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from envbridge_protos.demos import DemoError, DemoRecording
from envbridge_protos.demos.godot import guess_actions
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.cloning import Examples, cloning_loss
from envbridge_trainer.algorithms.demonstrations import as_segments
from envbridge_trainer.algorithms.descent import Adam
from envbridge_trainer.algorithms.rollout import sequence_length
from envbridge_trainer.data import Array, Segments
from envbridge_trainer.networks import Actions, Policy
from envbridge_trainer.util.throttle import Throttle

log = logging.getLogger(__name__)

_LEARNING_RATE = 1e-3
_BATCH_SIZE = 64
_FEWEST_SEQUENCES = 4  # in a minibatch
_FEWEST_DECISIONS = 20
_HELD_OUT, _VALIDATION = 0.15, 0.1  # shares of the decisions: to report on, and to stop by
_PATIENCE_EPOCHS, _PATIENCE_STEPS = 5, 300
_CONSISTENT = 0.75  # the largest error on held-out decisions, as a share of the baseline's
_FINISHING_STEPS = 800
_NORMALIZER_COUNT = 200_000
_PROGRESS_SECONDS = 2.0
_NARROWEST = 0.05  # of the policy's noise in the game's units, so that training can go on from it


class ActionErrors(NamedTuple):
    policy: float
    baseline: float


class Clone(NamedTuple):
    policy: Policy
    epochs: int
    decisions: int
    held_out: int
    continuous: ActionErrors | None  # mean squared error; the baseline is the mean action
    discrete: ActionErrors | None  # share of wrong choices; the baseline is the commonest allowed

    @property
    def is_consistent(self) -> bool:
        """Whether the recorded actions clearly follow from the observations."""
        errors = filter(None, (self.continuous, self.discrete))
        return any(each.policy <= _CONSISTENT * each.baseline for each in errors)


def clone(
    recordings: Sequence[DemoRecording],
    policy: Policy,
    most_epochs: int | None = None,
    most_steps: int | None = None,
) -> Clone:
    """Trains a policy whose spec the recordings are `fitted` to. Draws from torch's generator."""
    spec, device = policy.spec, next(policy.parameters()).device
    if (total := sum(len(each.decisions) for each in recordings)) < _FEWEST_DECISIONS:
        raise DemoError(
            f"There are {total} decisions to learn from, and cloning needs at least "
            f"{_FEWEST_DECISIONS}. Record for longer."
        )
    training, validation, held_out = (as_segments(recordings, spec, m) for m in _split(recordings))
    policy.normalizer.fit([torch.from_numpy(column) for column in training.obs])
    batch_size = max(_BATCH_SIZE, _FEWEST_SEQUENCES * sequence_length(policy))
    examples, checks = (
        Examples(part, policy, device, batch_size) for part in (training, validation)
    )
    epochs = _fit(policy, examples, checks, most_epochs, most_steps)
    misses = _choices(policy, validation, device).continuous.numpy() - validation.continuous
    errors = _errors(_choices(policy, held_out, device), held_out, training, spec)
    result = Clone(policy, epochs, total, len(held_out), *errors)
    # Stopping early leaves a policy unsure even where a few recordings are clear. It plays better
    # once it has learned all of them well.
    if result.is_consistent and most_epochs is None and total < _FINISHING_STEPS * batch_size // 10:
        everything = Examples(as_segments(recordings, spec), policy, device, batch_size)
        optimizer, passes = Adam(policy.parameters()), (everything.shuffled() for _ in count())
        for prediction in islice(chain.from_iterable(passes), _FINISHING_STEPS):
            optimizer.minimize(cloning_loss(prediction, sampled=False), _LEARNING_RATE)
    _set_noise(policy, misses)
    if result.is_consistent:  # or the first steps of play would rescale its inputs, and undo it
        policy.normalizer.count_as(_NORMALIZER_COUNT)
    return result


def recorded_spec(recordings: Sequence[DemoRecording]) -> BehaviorSpec:
    """As far as the recordings alone tell it."""
    first = recordings[0]
    if first.flat_actions is not None:
        tables = [each.flat_actions for each in recordings if each.flat_actions is not None]
        return first.spec._replace(action_spec=guess_actions(tables))
    if not first.branches_guessed:
        return first.spec
    found = [each.spec.action_spec.discrete_branches for each in recordings]
    branches = tuple(map(max, zip(*found, strict=False)))
    log.warning(
        "%s does not state its branches, as happens with actuator components. From the choices "
        "made, they are taken to be %s.",
        *(first.path, branches),
    )
    actions = first.spec.action_spec._replace(discrete_branches=branches)
    return first.spec._replace(action_spec=actions)


def _split(recordings: Sequence[DemoRecording]) -> tuple[Array, Array, Array]:
    """Masks over all decisions: the training, validation and test sets.

    Neighbouring records are nearly the same, so whole episodes go together, or long stretches.
    """
    episodes = [np.diff(each.decisions, prepend=-2) != 1 for each in recordings]
    starts = np.concatenate(episodes)
    rows = np.arange(len(starts))
    age = rows - np.maximum.accumulate(rows * starts)
    stretch = np.cumsum(age % (len(rows) // _FEWEST_DECISIONS) == 0) - 1
    sizes = np.bincount(stretch)
    order = torch.randperm(len(sizes)).numpy()
    before = np.empty(len(sizes))  # the share of all decisions that is drawn before each stretch
    before[order] = (np.cumsum(sizes[order]) - sizes[order]) / len(rows)
    part = np.digitize(before[stretch], (_HELD_OUT, _HELD_OUT + _VALIDATION))
    return part == 2, part == 1, part == 0


def _fit(
    policy: Policy,
    training: Examples,
    validation: Examples,
    most_epochs: int | None,
    most_steps: int | None,
) -> int:
    """Leaves the weights that did best on `validation`, and returns how many epochs they took."""
    optimizer, progress = Adam(policy.parameters()), Throttle(_PROGRESS_SECONDS)
    best_loss, best_epoch, best_state = math.inf, 0, copy.deepcopy(policy.state_dict())
    loss_to_beat, idle_epochs, idle_steps = math.inf, 0, 0
    for epoch in count(1):
        for prediction in islice(training.shuffled(), most_steps and most_steps - optimizer.steps):
            optimizer.minimize(cloning_loss(prediction, sampled=False), _LEARNING_RATE)
            idle_steps += 1
            if progress.due():
                so_far = f" The least loss so far is {best_loss:.4f}." * bool(best_epoch)
                log.info("Copying the recordings: epoch %d.%s", epoch, so_far)
        idle_epochs += 1
        loss = _mean_loss(validation)
        if loss < best_loss:
            best_loss, best_epoch, best_state = loss, epoch, copy.deepcopy(policy.state_dict())
        if loss < loss_to_beat:
            loss_to_beat, idle_epochs, idle_steps = 0.99 * loss - 1e-3, 0, 0
        stuck = idle_epochs >= _PATIENCE_EPOCHS and idle_steps >= _PATIENCE_STEPS
        if stuck or epoch == most_epochs or optimizer.steps == most_steps:
            break
    if not best_epoch:
        raise DemoError(
            "Cloning gave no finite loss. If the observations are very large, pass a --config "
            "with normalize: true."
        )
    policy.load_state_dict(best_state)
    return best_epoch


def _mean_loss(examples: Examples) -> float:
    losses, sizes = [], []
    with torch.no_grad():
        for prediction in examples.in_order():
            losses.append(cloning_loss(prediction, sampled=False).item())
            sizes.append(len(prediction[1].rows))
    return float(np.average(losses, weights=sizes))


def _choices(policy: Policy, segments: Segments, device: torch.device) -> Actions:
    """What the policy would most likely do at each row, in the game's units."""
    continuous: list[Tensor] = []
    discrete: list[Tensor] = []
    with torch.no_grad():
        for distribution, batch in Examples(segments, policy, device).in_order():
            real, mode = slice(None) if batch.valid is None else batch.valid, distribution.mode()
            continuous.append(policy.action_model.to_game(mode.continuous)[real].cpu())
            discrete.append(mode.discrete[real].cpu())
    return Actions(torch.cat(continuous), torch.cat(discrete))


def _set_noise(policy: Policy, errors: Array) -> None:
    """Sets each continuous action's deviation to its RMS error, the maximum-likelihood fit."""
    if (head := policy.action_model.gaussian) is None:
        return
    sigma = np.sqrt(np.square(errors).mean(0)).clip(min=_NARROWEST) * (1 if head.squash else 3)
    with torch.no_grad():
        if isinstance(head.log_sigma, nn.Linear):
            head.log_sigma.weight.zero_()
            head.log_sigma.bias.copy_(torch.from_numpy(np.log(sigma)))
        else:
            head.log_sigma.copy_(torch.from_numpy(np.log(sigma)))


def _errors(
    chosen: Actions, truth: Segments, training: Segments, spec: BehaviorSpec
) -> tuple[ActionErrors | None, ActionErrors | None]:
    continuous = discrete = None
    if spec.action_spec.continuous_size:
        guesses = chosen.continuous.numpy(), training.continuous.mean(0)
        continuous = ActionErrors(*(float(np.square(g - truth.continuous).mean()) for g in guesses))
    if branches := spec.action_spec.discrete_branches:
        masks = np.split(truth.forbidden, np.cumsum(branches)[:-1], axis=1)
        commonest = [
            np.where(mask, -1, np.bincount(choices, minlength=mask.shape[1])).argmax(1)
            for choices, mask in zip(training.discrete.T, masks, strict=True)
        ]
        guesses = chosen.discrete.numpy(), np.stack(commonest, 1)
        discrete = ActionErrors(*(float((guess != truth.discrete).mean()) for guess in guesses))
    return continuous, discrete
