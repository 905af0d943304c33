"""Reads the recordings of Godot RL Agents' Record Expert Demos mode.

A file is a JSON list of episodes. Each is T + 1 values of the observation `obs`, and then T flat
arrays of actions. There are no rewards, and nothing says what the actions are.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envbridge_protos.actions import ActionBuffers
from envbridge_protos.demos.layout import DemoError
from envbridge_protos.demos.recording import DemoRecording
from envbridge_protos.specs import (
    ActionName,
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    NamedActions,
    ObservationSpec,
    ObservationType,
    action_names,
)

SUFFIX = ".json"
MOST_BYTES = 2**27  # parsing takes several times as much memory
COLUMN = "recorded action "  # and its number: the name of an action that no game has named

_BEHAVIOR = "shared_policy"  # the plugin's default policy_name
_MOST_GUESSED_CHOICES = 256
_NOT_FINITE = re.compile(rb"-?\b(?:nan|inf)\b")  # as Godot writes them; they are no JSON
_WHAT_IT_IS = "Godot RL Agents writes a list of episodes, each as [observations, actions]."


def looks_like_godot(start: bytes) -> bool:
    """Whether a file's first bytes open an episode's list of observations."""
    return re.match(rb"[^\w\[{]*\[[\s\0]*\[[\s\0]*\[", start) is not None


def read_godot(path: Path, data: bytes) -> DemoRecording:
    """Its kinds of actions are a guess; see `with_actions`."""
    if len(data) > MOST_BYTES:
        raise DemoError(
            f"{path} is past the limit of {MOST_BYTES // 2**20} MB for one Godot recording. Record "
            "several shorter files into one folder, or raise the agent's action_repeat."
        )
    obs: list[NDArray[np.float32]] = []
    actions: list[NDArray[np.float32]] = []
    for number, episode in enumerate(_episodes(path, data), start=1):
        where = f"{path}: episode {number}"
        if not (isinstance(episode, list) and [type(part) for part in episode] == [list, list]):
            raise DemoError(f"{where} is not a pair of lists. {_WHAT_IT_IS}")
        seen, taken = episode
        if len(seen) != len(taken) + 1:
            raise DemoError(
                f"{where} has {len(seen)} observations for {len(taken)} actions, and should have "
                "one more than actions. Record it again."
            )
        if taken:
            obs.append(_table(seen, obs, f"{where}: its observations", "get_obs"))
            rows = _table(taken, actions, f"{where}: its actions", "get_action")
            actions.append(np.pad(rows, ((0, 1), (0, 0))))  # the last record has none
    if not obs:
        raise DemoError(f"{path} holds no finished episode. Play until the agent sets `done`.")
    done = np.zeros(sum(map(len, obs)), bool)
    done[np.cumsum([len(each) for each in obs]) - 1] = True
    flat, no_rewards = np.concatenate(actions), np.zeros(len(done), np.float32)
    size = obs[0].shape[1]
    sensor = ObservationSpec((size,), (DimensionProperty.NONE,), ObservationType.DEFAULT, "obs")
    recording = DemoRecording(
        path=path,
        behavior=_BEHAVIOR,
        spec=BehaviorSpec([sensor], ActionSpec(0, ())),
        obs=[np.concatenate(obs)],
        reward=no_rewards,
        group_reward=no_rewards,
        done=done,
        interrupted=np.zeros_like(done),
        forbidden=np.zeros((len(done), 0), bool),
        stored_actions=ActionBuffers(),
        stores_previous_action=False,
        branches_guessed=False,
        closed=True,
        flat_actions=flat,
    )
    return with_actions(recording, guess_actions([flat]))


def guess_actions(tables: Sequence[NDArray[np.float32]]) -> ActionSpec:
    """A column of small whole numbers from 0 up is taken for a branch, unless it holds only 0."""
    flat = np.concatenate([each for each in tables if each.shape[1] == tables[0].shape[1]])
    counts = (flat >= 0) & (flat < _MOST_GUESSED_CHOICES) & (flat == np.floor(flat))
    is_choice = counts.all(0) & flat.any(0)
    columns = np.where(is_choice, np.cumsum(is_choice), np.cumsum(~is_choice)) - 1
    digits = len(str(len(columns)))  # so that the names sort as the columns do
    names = (
        ActionName(f"{COLUMN}{i:0{digits}}", bool(is_choice[i]), int(column))
        for i, column in enumerate(columns)
    )
    branches = tuple(int(largest) + 1 for largest in flat[:, is_choice].max(0))
    return NamedActions.of(ActionSpec(int((~is_choice).sum()), branches), names)


def with_actions(recording: DemoRecording, actions: ActionSpec) -> DemoRecording:
    """Reads a Godot recording's flat actions as these, in the game's own order.

    Any other recording, and one with more or fewer columns, is returned as it is.
    """
    flat, names = recording.flat_actions, action_names(actions)
    if flat is None or flat.shape[1] != len(names):
        return recording
    order = sorted(range(len(names)), key=lambda i: (names[i].is_choice, names[i].column))
    continuous, discrete = np.split(flat[:, order], [actions.continuous_size], axis=1)
    whole = (np.abs(discrete) < 2**30) & (discrete == np.floor(discrete))
    return replace(
        recording,
        spec=recording.spec._replace(action_spec=actions),
        stored_actions=ActionBuffers(continuous, np.where(whole, discrete, -1)),
    )


def _episodes(path: Path, data: bytes) -> list[Any]:
    try:
        episodes = json.loads(_NOT_FINITE.sub(b"null", data))
    except json.JSONDecodeError as error:
        raise DemoError(
            f"{path} is cut short or is not JSON: {error}. Copy it again. The plugin writes it "
            "when the game's window is closed, and not when the editor stops the game."
        ) from None
    except (ValueError, RecursionError):
        episodes = None
    if not isinstance(episodes, list):
        raise DemoError(f"{path} is not a recording. {_WHAT_IT_IS}")
    return episodes


def _table(
    rows: list[Any], earlier: Sequence[NDArray[np.float32]], what: str, method: str
) -> NDArray[np.float32]:
    """Booleans count as 1 and 0, and null as NaN, as when the game is played."""
    try:
        with np.errstate(over="ignore"):
            table = np.array(rows, np.float32).reshape(len(rows), -1)
    except (TypeError, ValueError, OverflowError):
        table = np.zeros((0, 0), np.float32)
    if not table.size:
        raise DemoError(
            f"{what} are not arrays of numbers, all of one length. Make {method} give only "
            "numbers, such as a vector's x and y one by one, and record it again."
        )
    if earlier and table.shape[1] != earlier[0].shape[1]:
        raise DemoError(
            f"{what} have {table.shape[1]} values, and those before them {earlier[0].shape[1]}. "
            f"Make {method} give the same number every time, and record it again."
        )
    return table
