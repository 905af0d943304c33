"""What any algorithm can be given on top of the game's reward: more signals, and cloning."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from envbridge_protos.demos import find_demos
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.algorithms.common.algorithm import Stateful
from envbridge_trainer.algorithms.common.carry import Carry
from envbridge_trainer.algorithms.common.imitation.cloning import Cloning
from envbridge_trainer.algorithms.common.imitation.demonstrations import load_demonstrations
from envbridge_trainer.algorithms.common.memory_budget import (
    Need,
    require,
    reserve,
    reserve_minibatch,
)
from envbridge_trainer.algorithms.common.rollout import rows_per_pass
from envbridge_trainer.algorithms.common.signals.curiosity import Curiosity
from envbridge_trainer.algorithms.common.signals.gail import GAIL
from envbridge_trainer.algorithms.common.signals.rnd import RND
from envbridge_trainer.algorithms.common.signals.signal import (
    Extrinsic,
    LearnedSignal,
    RewardSignal,
)
from envbridge_trainer.algorithms.common.transitions import Transitions
from envbridge_trainer.data.segments import Segments
from envbridge_trainer.networks import Policy
from envbridge_trainer.settings import (
    BehaviorSettings,
    CuriositySettings,
    GAILSettings,
    RewardSignalSettings,
    RNDSettings,
)

# An explorer gets further only once its policy has learned of the last discovery, so it loses more
# to lag than others do: with a whole buffer of it, RND took up to twice the steps.
_EXPLORERS_LAG = 0.25


class Supplements:
    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, policy: Policy, device: torch.device
    ) -> None:
        """`policy` must be on `device` already."""
        load = cache(partial(self._load, spec=spec))  # GAIL and cloning often share one
        # In the order of the value heads, which must not depend on that of the config.
        self.signals = {
            name: _make_signal(spec, signal, load, policy, device)
            for name, signal in sorted(settings.reward_signals.items())
        }
        self._learned = {
            name: signal
            for name, signal in self.signals.items()
            if isinstance(signal, LearnedSignal)
        }
        self._cloning = None
        if cloning := settings.behavioral_cloning:
            examples = load(cloning.demo_path)
            if cloning.batch_size:
                rows = min(cloning.batch_size, len(examples))
                reserve_minibatch(policy, rows, bodies=1, key="behavioral_cloning.batch_size")
            self._cloning = Cloning(policy, examples, cloning, settings.hyperparameters, device)
        self._episode_totals: dict[str, Carry[float]] = {name: Carry() for name in self._learned}
        self._metrics: defaultdict[str, list[float]] = defaultdict(list)

    @property
    def networks(self) -> dict[str, nn.Module]:
        """None: a signal knows the run that it was trained in, so a new run learns its own."""
        return {}

    @property
    def progress(self) -> dict[str, Stateful]:
        cloning = {"cloning_optimizer": self._cloning.optimizer} if self._cloning else {}
        return {**self._learned, **cloning}

    @property
    def learns(self) -> bool:
        """Whether `train_signals` has anything to do."""
        return bool(self._learned)

    @property
    def lag(self) -> float:
        """How many buffers the games may fill during an on-policy update."""
        explores = any(isinstance(signal, Curiosity | RND) for signal in self.signals.values())
        return _EXPLORERS_LAG if explores else 1.0

    def rewards(self, transitions: Transitions) -> Tensor:
        """[N, signals], times each signal's strength."""
        if not self.learns:
            return self._rewards(transitions)
        return torch.cat(list(self.rewards_in_pieces(transitions)))

    def rewards_in_pieces(self, transitions: Transitions) -> Iterator[Tensor]:
        """`rewards`, a pass of the signals' networks at a time."""
        size = rows_per_pass(transitions.obs)
        for start in range(0, max(1, len(transitions)), size):
            with torch.no_grad():
                piece = self._rewards(transitions.select(slice(start, start + size)))
            yield piece

    def note_rewards(self, segments: Segments, rewards: Tensor) -> None:
        """Adds `rewards` to each episode's totals. Give every segment once, in order."""
        for head, name in enumerate(self.signals):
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

    def train_signals(self, transitions: Transitions) -> None:
        """One gradient step for each signal that learns."""
        for signal in self._learned.values():
            for tag, value in signal.train(transitions).items():
                self._metrics[tag].append(value.item())

    def cloning_minibatches(self, step: int) -> int:
        """How often `clone` will yield."""
        return self._cloning.minibatches(step) if self._cloning else 0

    def clone(self, step: int) -> Iterator[None]:
        """One round of behavioral cloning, if it is on. Yields after each minibatch."""
        for loss in self._cloning.train(step) if self._cloning else ():
            self._metrics["Losses/Pretraining Loss"].append(loss.item())
            yield None

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, by TensorBoard tag."""
        means = {tag: sum(values) / len(values) for tag, values in self._metrics.items()}
        self._metrics.clear()
        return means

    def _load(self, path: str, spec: BehaviorSpec) -> Segments:
        """Reading holds a file and its parsed records; training, the arrays and a working copy."""
        key, what = f"demo_path {path}", f"Learning from the demonstrations in {path}"
        fix = "Point demo_path at fewer or shorter recordings."
        with suppress(OSError):  # reading says what is wrong
            require(Need(key, what, sum(file.stat().st_size for file in find_demos(path)), 2, fix))
        segments = load_demonstrations(path, spec)
        reserve(self, Need(key, what, sum(column.nbytes for column in segments.obs), 2, fix))
        return segments

    def _rewards(self, transitions: Transitions) -> Tensor:
        signals = self.signals.values()
        return torch.stack([s.rewards(transitions) * s.settings.strength for s in signals], 1)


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
            expert = Transitions.from_segments(load(settings.demo_path), device)
            return GAIL(spec, settings, expert, policy.action_model.to_game, device)
    return Extrinsic(settings)
