"""Scores a policy on a scene directly, with no trainer and no connection."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from envbridge_client.mock.academy import SCORED_EPISODES, Academy
from envbridge_client.mock.scene import Array, Scene
from envbridge_client.mock.scenes import make_scene
from envbridge_protos.actions import ActionBuffers
from envbridge_protos.side_channels import ParametersReader, StatsWriter


class View(NamedTuple):
    """The agents of one behavior that wait for a decision."""

    scene: Scene
    ids: Array
    obs: list[Array]  # per sensor, float32, as a trainer would decode them
    forbidden: Array | None
    first: Array  # true at an episode's first decision, where memory starts afresh


Policy = Callable[[View], ActionBuffers]


def expert(view: View) -> ActionBuffers:
    return view.scene.expert(view.obs, view.ids)


def rehearse(scene: Scene | str, policy: Policy = expert, *, seed: int = 0) -> float:
    """The score that a mock game would report. The default policy is the scene's expert."""
    academy = Academy(
        make_scene(scene) if isinstance(scene, str) else scene,
        lambda part: _LocalBrain(part, policy),
        lambda: None,
        seed,
        ParametersReader(),
        StatsWriter(),
    )
    # The first episodes to end are the short ones, so those are played out of the score.
    while any(
        agents.episodes < SCORED_EPISODES + agents.scene.agents for agents in academy.behaviors
    ):
        academy.tick()
    assert academy.score is not None
    return academy.score


class _LocalBrain:
    def __init__(self, scene: Scene, policy: Policy) -> None:
        self.actions = scene.actions.empty_action(0)
        self._scene = scene
        self._policy = policy
        self._playing: set[int] = set()

    def request(
        self, obs: Sequence[Array], *, ids: Array, reward: Array, forbidden: Array | None
    ) -> None:
        first = np.array([agent not in self._playing for agent in ids.tolist()])
        self._playing.update(ids.tolist())
        seen = [(b / 255 if b.dtype == np.uint8 else b).astype(np.float32) for b in obs]
        self.actions = self._policy(View(self._scene, ids, seen, forbidden, first))

    def end(self, obs: Sequence[Array], *, ids: Array, reward: Array, interrupted: Array) -> None:
        self._playing.difference_update(ids.tolist())
