"""DSAC's experience: how its steps are stored, and how they become minibatches."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.events import RewardEvents, novelty
from envbridge_trainer.algorithms.replay import ReplayBuffer
from envbridge_trainer.algorithms.replay_file import load_replay, save_replay
from envbridge_trainer.algorithms.returns import ReturnScale
from envbridge_trainer.algorithms.reward_change import RewardChange
from envbridge_trainer.algorithms.teamwork import JointSteps, PosthumousCredit, joint_steps
from envbridge_trainer.data import Segments, vector_sensor
from envbridge_trainer.networks import Policy
from envbridge_trainer.networks.distributional import LARGEST_VALUE
from envbridge_trainer.settings import BehaviorSettings, DSACSettings

log = logging.getLogger(__name__)

_NOVELTY = 0.02  # in units of the critics' bins
_RATED_ROWS = 2048
_STEPS_PER_HORIZON = 3000  # the horizon, 1 / (1 - gamma), grows by one in so many steps
_RARE_N = 2  # times `n_step`, while large rewards are rare
_VALUES_AT_ONCE = 2**20
_VALUES_NORMALIZED, _FIRST_STEPS = 400, 500
_MOST_SAVED_BYTES = 250_000_000


class ExperienceReplay:
    """A replay buffer, with the discount, the reward scale and the sampling that suit its steps."""

    def __init__(self, policy: Policy, settings: BehaviorSettings, device: torch.device) -> None:
        assert isinstance(settings.hyperparameters, DSACSettings)
        self._policy, self._settings, self._device = policy, settings.hyperparameters, device
        # Images are kept reduced, and the traces' memory as one more sensor.
        memory = [vector_sensor("memory", policy.memory_size)] if policy.traces else []
        stored = BehaviorSpec([*policy.normalizer.sensors, *memory], policy.spec.action_spec)
        self.buffer = buffer = ReplayBuffer(
            stored, self._settings.buffer_size, time_horizon=settings.time_horizon
        )
        self._largest_gamma = settings.reward_signals["extrinsic"].gamma
        self.events, self.scale = RewardEvents(buffer), ReturnScale(self._largest_gamma)
        self._credit, self._joint_steps = PosthumousCredit(buffer), JointSteps(buffer)
        self._change, self._has_group_rewards = RewardChange(buffer), False
        self._novelty = np.zeros(buffer.capacity, np.float32)
        self._searched_until = 0  # the last step at which rewards were scarce
        self._salt = 0  # differs for each start from a checkpoint

    @property
    def has_lost_steps(self) -> bool:
        """Whether steps that were learned from are no longer in the buffer."""
        return self.scale.steps > len(self.buffer)

    def add(self, segments: Segments, recorded: bool = False) -> None:
        self._salt = self._salt or 1 + self.scale.steps
        self._has_group_rewards |= bool(segments.group_reward.any())
        if not recorded:
            self._change.follow(segments)
        self.buffer.add(self.as_stored(segments), joint_steps(segments, self._salt))
        self._credit.add(segments, self.scale.gamma)
        self.scale.update(segments)

    def save(self, path: Path) -> None:
        if self._settings.save_replay_buffer and len(self.buffer):
            save_replay(self.buffer, path, _MOST_SAVED_BYTES)

    def load(self, path: Path) -> None:
        if self._settings.save_replay_buffer:
            load_replay(self.buffer, path)
            self._change.expect()

    def drop_outdated(self) -> bool:
        """Drops the steps from before a change of the game's rewards. Call it between updates."""
        if not (steps := self._change.steps_since_change()):
            return False
        log.info("The game's rewards have changed, so its earlier steps are no longer replayed.")
        self.buffer.keep_newest(steps)
        self._credit, self._joint_steps = PosthumousCredit(self.buffer), JointSteps(self.buffer)
        self.events.look_again()
        return True

    def refresh(self) -> None:
        """Follows the newest steps. Call it between updates."""
        self.events.refresh(complete=not self.has_lost_steps)
        if self.events.scarcity:
            self._searched_until = self.scale.steps
        grown = (self.scale.steps - self._searched_until) / _STEPS_PER_HORIZON
        horizon = max(self.events.horizon, 0 if self.events.is_turn_based else grown)
        horizon = min(horizon, self.events.longest_horizon)
        gamma = 1 - 1 / horizon if self._settings.grow_horizon else 1
        self.scale.gamma = min(self._largest_gamma, gamma)

    def minibatches(self, count: int) -> Iterator[Batch]:
        """`count` is a power of 2. Several are prepared at once, which saves most of that cost."""
        rows, buffer, events = self._settings.batch_size, self.buffer, self.events
        size = sum(math.prod(sensor.shape) for sensor in buffer.spec.observation_specs)
        size += sum(buffer.spec.action_spec.discrete_branches)
        at_once = min(count, 2 ** (_VALUES_AT_ONCE // (rows * size + 1) // 2).bit_length())
        n_step = self._settings.n_step * (_RARE_N if events.are_rare else 1)
        if events.is_turn_based:  # one careless later move would outweigh the choice that is valued
            n_step = 1
        if bonus := _NOVELTY * events.scarcity * self.scale.value:
            self._rate_novelty()
        for _ in range(count // at_once):
            drawn, joint = events.draw(rows * at_once), torch.empty(0)
            if self._has_group_rewards:
                drawn, joint = self._joint_steps.complete(drawn)
            rewards = events.rewards()
            if bonus:
                rewards = rewards + np.float32(bonus) * self._novelty[: len(rewards)]
            batch = buffer.batch(drawn, self._device, n_step, self.scale.gamma, rewards=rewards)
            whole = replace(self.prepared(batch), joint=joint.to(self._device))
            for start in range(0, rows * at_once, rows):
                yield whole.subset(slice(start, start + rows))

    def as_stored(self, segments: Segments) -> Segments:
        """As the replay buffer keeps them. The normalizer learns from them on the way."""
        policy = self._policy
        obs, last_obs = (
            policy.normalizer.reduce([torch.from_numpy(column) for column in columns])
            for columns in (segments.obs, segments.last_obs)
        )
        # Statistics of thousands of values would take longer than learning, so some rows serve.
        width = sum(column.shape[1] for column in obs if column.ndim == 2)
        stride = 1 + width // _VALUES_NORMALIZED if self.scale.steps > _FIRST_STEPS else 1
        policy.normalizer.update([column[self.scale.steps % stride :: stride] for column in obs])
        if policy.traces:
            memory, lasts = torch.from_numpy(segments.memory), segments.lengths.cumsum() - 1
            *seen, before = (column[lasts].to(self._device) for column in (*obs, memory))
            last_obs.append(policy.traces.forward(seen, before, policy.normalizer)[1].cpu())
            obs.append(memory)
        return replace(
            segments,
            obs=tuple(column.numpy() for column in obs),
            last_obs=tuple(column.numpy() for column in last_obs),
            memory=segments.memory[:, :0],
        )

    def inputs(self, stored: Sequence[Tensor]) -> list[Tensor]:
        """From the buffer's sensors to the encoder's. Unread traces have no columns."""
        if self._policy.traces is None:
            return self._policy.normalizer.forward(stored)
        *obs, memory = stored
        if self._policy.traces.gate.item():
            return self._policy.inputs(obs, memory)[0]
        return [*self._policy.normalizer.forward(obs), memory[:, :0]]

    def prepared(self, drawn: Batch) -> Batch:
        obs, next_obs = self.inputs(drawn.obs), self.inputs(drawn.next_obs)
        reward = (drawn.reward / self.scale.value).clamp(-2 * LARGEST_VALUE, 2 * LARGEST_VALUE)
        return replace(drawn, obs=obs, reward=reward, next_obs=next_obs)

    def _rate_novelty(self) -> None:
        """Of some stored steps, with the newest among them."""
        drawn = torch.randint(len(self.buffer), (_RATED_ROWS,)).numpy()
        rows = np.append(drawn, self.buffer.newest(_RATED_ROWS // 8))
        reached = self.inputs(self.buffer.batch(rows, self._device).next_obs)
        self._novelty[rows] = novelty(reached).cpu().numpy()
