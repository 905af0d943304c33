"""Every scene, by name."""

from envbridge_client.errors import UsageError
from envbridge_client.mock.scene import Scene
from envbridge_client.mock.scenes import (
    aiming,
    exploring,
    imitating,
    lander,
    sensing,
    teams,
    timing,
    walking,
)

_ALL: tuple[type[Scene], ...] = (
    lander.Lander,
    walking.Continuous,
    walking.Discrete,
    aiming.Hybrid,
    aiming.HybridTwoPlusOne,
    aiming.HybridOnePlusTwo,
    timing.Irregular,
    timing.TwoBehaviors,
    sensing.CameraScene,
    sensing.Grid,
    sensing.Buffer,
    sensing.Goal,
    sensing.MemoryScene,
    sensing.Everything,
    aiming.CurriculumScene,
    teams.Sacrifice,
    teams.Nim,
    exploring.Maze,
    imitating.Sentry,
)
SCENES = {scene.name: scene for scene in _ALL}


def make_scene(name: str, agents: int | None = None) -> Scene:
    if name not in SCENES:
        raise UsageError(f"There is no scene {name!r}. Choose from {', '.join(SCENES)}.")
    return SCENES[name](agents)
