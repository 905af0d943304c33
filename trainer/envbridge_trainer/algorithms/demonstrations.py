"""Turns recordings into segments, the form in which every algorithm takes experience."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from envbridge_protos.codec import ImageOrder
from envbridge_protos.demos import DemoError, DemoRecording, find_demos, read_demo
from envbridge_protos.demos.faults import non_finite_values, oversized_actions, stray_choices
from envbridge_protos.demos.godot import with_actions
from envbridge_protos.names import split_behavior_name
from envbridge_protos.specs import BehaviorSpec
from envbridge_trainer.data import Array, Segments, describe

log = logging.getLogger(__name__)

_FIX_CHOICES = "Make the heuristic write only a branch's choices, and record it again."
_WHAT_GODOT_RECORDS = (
    "Godot records only the observation called 'obs', and get_action must give one number for each "
    "continuous value and each discrete action, in the order of get_action_space. "
)


def read_recordings(path: Path | str, image_order: ImageOrder | None = None) -> list[DemoRecording]:
    """A file, or a folder of them."""
    return [read_demo(file, image_order) for file in find_demos(path)]


class DemonstrationLoader:
    """Reads each `demo_path` once, since GAIL and behavioral cloning often name the same one."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spec = spec
        self._loaded: dict[str, Segments] = {}

    def load(self, path: str) -> Segments:
        if path not in self._loaded:
            self._loaded[path] = load_demonstrations(path, self._spec)
        return self._loaded[path]


def load_demonstrations(path: Path | str, spec: BehaviorSpec) -> Segments:
    """For a game whose behavior has `spec`."""
    return as_segments(fitted(read_recordings(path), spec, "the game"), spec)


def recordings_of(behavior: str, path: Path | str, spec: BehaviorSpec) -> list[DemoRecording]:
    """`fitted` to a game's behavior, from a path that may have those of other behaviors too.

    If none is named for this one, those of its shapes serve. Empty if all are clearly another's.
    """
    recordings = read_recordings(path)
    named = [each for each in recordings if split_behavior_name(each.behavior)[0] == behavior]
    unnamed = [each for each in recordings if each.flat_actions is not None]
    alike = [each for each in recordings if _shapes(each.spec) == _shapes(spec)]
    if not (own := named or alike or unnamed):
        first = recordings[0]
        log.warning(
            "%s learns without recordings: %s is of %s, with %s.",
            *(behavior, first.path, split_behavior_name(first.behavior)[0], describe(first.spec)),
        )
    return fitted(own, spec, f"{behavior} in the game")


def has_rewards(segments: Segments) -> bool:
    """Godot records none, and a recorder that is given none writes zeros."""
    rewards = segments.reward + segments.group_reward
    return bool(rewards.any() and np.isfinite(rewards).all())


def fitted(
    recordings: Sequence[DemoRecording], spec: BehaviorSpec, owner: str
) -> list[DemoRecording]:
    """With Godot's actions read as those of `spec`, which is `owner`'s. Raises unless all fit."""
    recordings = [with_actions(recording, spec.action_spec) for recording in recordings]
    for recording in recordings:
        _check(recording, spec, owner)
    return recordings


def as_segments(
    recordings: Sequence[DemoRecording], spec: BehaviorSpec, keep: Array | None = None
) -> Segments:
    """A segment per episode, with actions in the game's units. `keep` masks the decisions."""
    counts = [len(recording.decisions) for recording in recordings]
    masks = np.split(np.ones(sum(counts), bool) if keep is None else keep, np.cumsum(counts)[:-1])
    parts = []
    for recording, mask in zip(recordings, masks, strict=True):
        if (usable := mask & _within_branches(recording, spec)).any():
            parts.append(_segments(recording, spec, usable))
    if not parts:
        for recording in recordings:
            if strays := stray_choices(recording, spec.action_spec.discrete_branches):
                raise DemoError(
                    f"{recording.path} holds too few usable decisions. {' '.join(strays)} "
                    f"{_FIX_CHOICES}"
                )
        raise DemoError(f"{recordings[0].path} holds too few usable decisions. Record for longer.")
    return Segments.join(parts)


def _check(recording: DemoRecording, spec: BehaviorSpec, owner: str) -> None:
    recorded, wanted = recording.spec.action_spec, spec.action_spec
    if recording.branches_guessed and recorded.discrete_size == wanted.discrete_size:
        sizes = map(max, recorded.discrete_branches, wanted.discrete_branches)
        recorded = recorded._replace(discrete_branches=tuple(sizes))
    if recorded != wanted or _shapes(recording.spec) != _shapes(spec):
        hint = "" if recording.flat_actions is None else _WHAT_GODOT_RECORDS
        raise DemoError(
            f"{recording.path} has {describe(recording.spec)}, but {owner} has {describe(spec)}. "
            f"{hint}Record it again with the agent as it is now, or name another recording."
        )
    if faults := non_finite_values(recording):
        raise DemoError(
            f"{recording.path}: {' '.join(faults)} "
            "Fix the code that makes them, and record it again."
        )
    if strays := int((~_within_branches(recording, spec)).sum()):
        faults = stray_choices(recording, wanted.discrete_branches)
        log.warning(
            "%s holds %d choices outside its branches %s. They are left out, so what the player "
            "did there is not learned. %s %s",
            *(recording.path, strays, wanted.discrete_branches, " ".join(faults), _FIX_CHOICES),
        )
    for fault in oversized_actions(recording):
        log.warning(
            "%s: %s They are clipped. Let the game scale its actions after it has received them.",
            *(recording.path, fault),
        )


def _within_branches(recording: DemoRecording, spec: BehaviorSpec) -> Array:
    choices = recording.actions.discrete
    return np.asarray(((choices >= 0) & (choices < spec.action_spec.discrete_branches)).all(1))


def _shapes(spec: BehaviorSpec) -> list[tuple[int, ...]]:
    return [tuple(sensor.shape) for sensor in spec.observation_specs]


def _segments(recording: DemoRecording, spec: BehaviorSpec, keep: Array) -> Segments:
    rows, actions = recording.decisions[keep], recording.actions
    last = np.flatnonzero(np.diff(rows, append=-1) != 1)  # of each episode, among `rows`
    endings = rows[last] + 1
    each_row, each_episode = np.zeros(len(rows), np.int64), np.zeros(len(last), np.int64)
    return Segments(
        obs=tuple(column[rows] for column in recording.obs),
        forbidden=_masks(recording, spec.action_spec.discrete_branches, keep),
        memory=np.zeros((len(rows), 0), np.float32),
        continuous=actions.continuous[keep].clip(-1, 1),
        discrete=actions.discrete[keep],
        reward=recording.reward[rows + 1],
        group_reward=recording.group_reward[rows + 1],
        group=each_row,
        exchange=rows,
        version=each_row,
        lengths=np.diff(last, prepend=-1),
        last_obs=tuple(column[endings] for column in recording.obs),
        last_forbidden=np.zeros((len(last), sum(spec.action_spec.discrete_branches)), bool),
        terminated=(recording.done & ~recording.interrupted)[endings],
        episode_over=np.ones(len(last), bool),
        episode=np.arange(len(last)),
        game=each_episode,
        team=each_episode,
    )


def _masks(recording: DemoRecording, branches: Sequence[int], keep: Array) -> Array:
    """A human player can ignore the masks, so whatever was chosen counts as allowed."""
    rows = recording.decisions[keep]
    if recording.forbidden.shape[1] != sum(branches):
        return np.zeros((len(rows), sum(branches)), bool)
    forbidden = recording.forbidden[rows]
    chosen = recording.actions.discrete[keep] + np.cumsum((0, *branches))[:-1]
    np.put_along_axis(forbidden, chosen, False, axis=1)
    return forbidden
