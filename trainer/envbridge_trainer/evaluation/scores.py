"""Which episodes count, and the figures made from them, as plain JSON and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from envbridge_protos.names import split_behavior_name
from envbridge_server.episodes import Episode
from envbridge_trainer.acting.agent_tracker import Followed
from envbridge_trainer.metrics.scores import Returns


class EpisodeSample:
    """The first episodes to begin, each followed to its end.

    The first to end would be the short ones: of 32 agents, those that fall over at once finish
    many episodes before a good one finishes its first. Whether an episode is among the first to
    begin does not depend on how it goes.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.finished: list[Episode] = []
        self.abandoned = 0
        self._open: set[Episode] = set()

    @property
    def complete(self) -> bool:
        return len(self.finished) == self.size

    def update(self, followed: Followed) -> None:
        begun, ended = followed.episodes.begun, list(filter(None, followed.episodes.ended))
        self._open.update(begun[: self.size - len(self.finished) - len(self._open)])
        self.finished += [episode for episode in ended if episode in self._open]
        self._open.difference_update(ended)

    def abandon(self, episodes: Sequence[Episode]) -> None:
        """These will never end, so later ones take their places."""
        self.abandoned += len(self._open.intersection(episodes))
        self._open.difference_update(episodes)


def summarize(
    samples: Mapping[str, EpisodeSample], steps: Mapping[str, int]
) -> list[dict[str, Any]]:
    """One entry per behavior and team. `steps` has the step of each behavior's checkpoint."""
    entries = []
    for full_name, sample in sorted(samples.items()):
        name, team = split_behavior_name(full_name)
        rewards = [episode.reward for episode in sample.finished]
        entries.append(
            {
                "behavior": name,
                "team": team,
                "step": steps.get(name),
                "episodes": len(rewards),
                "abandoned": sample.abandoned,
                "reward": _spread(rewards),
                "group_reward": _spread([episode.group_reward for episode in sample.finished]),
                "length": _spread([episode.decisions for episode in sample.finished]),
                "rewards": rewards,
            }
        )
    return entries


def describe(entry: Mapping[str, Any]) -> list[str]:
    step = "" if entry["step"] is None else f", from step {entry['step']}"
    lost = f", and {entry['abandoned']} that never ended" if entry["abandoned"] else ""
    lines = [f"{entry['behavior']}, team {entry['team']}{step}: {entry['episodes']} episodes{lost}"]
    for key in ("reward", "group_reward", "length"):
        spread = entry[key]
        if spread and (key != "group_reward" or spread["min"] or spread["max"]):
            mean = f"{spread['mean']:.3f}"
            if spread["std"] is not None:
                mean += f" (standard error {spread['standard_error']:.3f}), std {spread['std']:.3f}"
            ends = ", ".join(f"{end} {spread[end]:.4g}" for end in ("min", "median", "max"))
            lines.append(f"  {key.replace('_', ' '):<13} mean {mean}, {ends}")
    return lines


def _spread(values: Sequence[float]) -> dict[str, float | None] | None:
    if not values:
        return None
    estimate = Returns.of(values).estimate()
    return {
        "mean": estimate.mean,
        "std": estimate.std,  # of the sample; None with one episode
        "standard_error": estimate.error,
        "min": min(values),
        "median": float(np.median(values)),
        "max": max(values),
    }
