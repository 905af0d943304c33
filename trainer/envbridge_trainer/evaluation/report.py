"""An evaluation's result, as plain JSON and as text."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from envbridge_protos.names import split_behavior_name
from envbridge_trainer.evaluation.scores import EpisodeSample, Spread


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
    spread = Spread.of(values)
    return None if spread is None else dataclasses.asdict(spread)
