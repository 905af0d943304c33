"""Records a scene's scripted expert."""

from collections.abc import Sequence
from pathlib import Path

from envbridge_client.mock.academy import Academy
from envbridge_client.mock.scene import Array, Scene
from envbridge_client.recorder import Recorder
from envbridge_protos.side_channels import ParametersReader, StatsWriter
from envbridge_protos.steps import widen


def record_expert(scene: Scene, path: Path, *, episodes: int = 64, seed: int = 0) -> Path:
    """Writes a .demo file of a scene with one behavior, and returns its path."""
    size, branches = scene.actions
    with Recorder(path, scene.behavior, scene.sensors, continuous=size, branches=branches) as file:
        expert = _RecordedExpert(scene, file)
        academy = Academy(
            scene, lambda _: expert, lambda: None, seed, ParametersReader(), StatsWriter()
        )
        while academy.behaviors[0].episodes < episodes:
            academy.tick()
    return path


class _RecordedExpert:
    def __init__(self, scene: Scene, recorder: Recorder) -> None:
        self.actions = scene.actions.empty_action(0)
        self._scene, self._recorder = scene, recorder

    def request(
        self, obs: Sequence[Array], *, ids: Array, reward: Array, forbidden: Array | None
    ) -> None:
        self.actions = self._scene.expert([widen(batch) for batch in obs], ids)
        self._recorder.add(
            obs,
            continuous=self.actions.continuous,
            discrete=self.actions.discrete,
            ids=ids,
            reward=reward,
            forbidden=forbidden,
        )

    def end(self, obs: Sequence[Array], *, ids: Array, reward: Array, interrupted: Array) -> None:
        self._recorder.end(obs, ids=ids, reward=reward, interrupted=interrupted)
