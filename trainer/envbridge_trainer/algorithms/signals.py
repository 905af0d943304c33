"""All the reward signals of one behavior. Each has its own value head, discount and strength."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.algorithm import Stateful
from envbridge_trainer.algorithms.batch import Batch
from envbridge_trainer.algorithms.demonstrations import DemonstrationLoader
from envbridge_trainer.algorithms.reward_models import GAIL, RND, Curiosity, LearnedSignal
from envbridge_trainer.algorithms.rollout import PASS_COST, Rollout, rows_per_pass
from envbridge_trainer.data import Carry, Segments
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import (
    BehaviorSettings,
    CuriositySettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)

# An exploring agent gets further only once its policy has learned from the last discovery, so stale
# weights cost it more: with the games a whole buffer ahead, RND took up to twice the steps.
_AHEAD_WHEN_EXPLORING = 0.25


class RewardSignal(Protocol):
    @property
    def settings(self) -> RewardSignalSettings: ...

    @property
    def outlives_episodes(self) -> bool:
        """Whether its value is bootstrapped even where an episode terminates."""

    def rewards(self, batch: Batch) -> Tensor:
        """[N], before `strength`."""


class Extrinsic:
    """The game's reward."""

    outlives_episodes = False

    def __init__(self, settings: RewardSignalSettings) -> None:
        self.settings = settings

    def rewards(self, batch: Batch) -> Tensor:
        return batch.reward


class RewardSignals:
    """The game's reward and any of curiosity, RND and GAIL. Each is one column of the rewards."""

    def __init__(
        self,
        policy: Policy,
        settings: BehaviorSettings,
        device: torch.device,
        demos: DemonstrationLoader | None = None,
    ) -> None:
        load = (demos or DemonstrationLoader(policy.spec)).load
        # Sorted, since the order of the value heads must not depend on that of the config.
        self.names = sorted(settings.reward_signals)
        self.by_name = {
            name: _make_signal(policy.spec, settings.reward_signals[name], load, policy, device)
            for name in self.names
        }
        self._learned = {n: s for n, s in self.by_name.items() if isinstance(s, LearnedSignal)}
        if not policy.settings.memory:  # or padding would give each minibatch another size
            for signal in self._learned.values():
                signal.use_tape(settings.hyperparameters.batch_size)
        self.learns = bool(self._learned)  # whether any of them has a network to train
        # Not among an algorithm's `networks`: a new run should find everything new again.
        self.progress: dict[str, Stateful] = {**self._learned}
        explores = any(isinstance(signal, Curiosity | RND) for signal in self._learned.values())
        self.buffers_ahead = _AHEAD_WHEN_EXPLORING if explores else 1.0  # for `RolloutBuffer`
        self._needs_next_obs = "curiosity" in self._learned
        self._episode_totals: dict[str, Carry[float]] = {name: Carry() for name in self._learned}
        self._metrics: defaultdict[str, list[float]] = defaultdict(list)
        self._unfinished: list[Callable[[], dict[str, float]]] = []  # gradient steps

    def rewards(self, batch: Batch) -> Tensor:
        """[N, signals], times each signal's strength."""
        if not self.learns:
            return self._rewards(batch)
        return torch.cat(list(self._rewards_in_pieces(batch)))

    def rollout_rewards(self, rollout: Rollout) -> Generator[float, None, Tensor]:
        """`rewards` for a whole rollout. If any signal `learns`, it yields the work of one pass."""
        steps = rollout.steps(self._needs_next_obs)
        if not self.learns:
            return self._rewards(steps)
        pieces = []
        for piece in self._rewards_in_pieces(steps):
            pieces.append(piece)
            yield PASS_COST * len(piece)
        self.note_rewards(rollout.segments, rewards := torch.cat(pieces))
        return rewards

    def note_rewards(self, segments: Segments, rewards: Tensor) -> None:
        """Sums `rewards` by episode, for the statistics. Give every segment once, in order."""
        for head, name in enumerate(self.names):
            if (totals := self._episode_totals.get(name)) is None:
                continue
            starts = np.cumsum(segments.lengths) - segments.lengths
            sums = np.add.reduceat(rewards[:, head].cpu().numpy(), starts).tolist()
            for earned, episode, over in zip(
                sums, segments.episode.tolist(), segments.episode_over, strict=True
            ):
                total = totals.take(episode, 0.0) + earned
                if over:
                    self._metrics[f"Policy/{name.capitalize()} Reward"].append(total)
                else:
                    totals.keep(episode, total)

    def train(self, batch: Batch) -> None:
        """One gradient step for each signal that learns."""
        self._start_training(batch)
        self._finish_training()

    def train_on_minibatch(self, rollout: Rollout, sequences: Tensor) -> None:
        """Like `train`, but beside the caller's next work. The next call here waits for it."""
        if self.learns:
            rows, valid = rollout.rows(sequences)
            self._start_training(
                rollout.steps(self._needs_next_obs).subset(rows if valid is None else rows[valid])
            )

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, by TensorBoard tag."""
        self._finish_training()
        means = {tag: sum(values) / len(values) for tag, values in self._metrics.items()}
        self._metrics.clear()
        return means

    def _start_training(self, batch: Batch) -> None:
        self._finish_training()
        self._unfinished = [signal.start_training(batch) for signal in self._learned.values()]

    def _finish_training(self) -> None:
        while self._unfinished:
            for tag, value in self._unfinished.pop()().items():
                self._metrics[tag].append(value)

    def _rewards_in_pieces(self, batch: Batch) -> Iterator[Tensor]:
        self._finish_training()
        size = rows_per_pass(batch.obs)
        for start in range(0, max(1, len(batch)), size):
            with torch.no_grad():
                piece = self._rewards(batch.subset(slice(start, start + size)))
            yield piece

    def _rewards(self, batch: Batch) -> Tensor:
        signals = self.by_name.values()
        return torch.stack([s.rewards(batch) * s.settings.strength for s in signals], 1)


def _make_signal(
    spec: BehaviorSpec,
    settings: RewardSignalSettings,
    load: Callable[[str], Segments],
    policy: Policy,
    device: torch.device,
) -> RewardSignal:
    match settings:
        case CuriositySettings():
            return Curiosity(spec, settings, device)
        case RNDSettings():
            return RND(spec, settings, device)
        case GAILSettings():
            expert = Batch.from_segments(load(settings.demo_path), device, with_next_obs=False)
            return GAIL(spec, settings, expert, policy.action_model.to_game, device)
    return Extrinsic(settings)
