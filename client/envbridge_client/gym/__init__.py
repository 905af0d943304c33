"""Gymnasium and PettingZoo environments as games. Needs the `gym` extra."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# `python -m` runs this file before `__main__` can handle Ctrl-C, so it imports nothing slow.
if TYPE_CHECKING:
    from envbridge_client.game import Game
    from envbridge_client.gym.policy import GymPolicy
else:

    def __getattr__(name):
        if name != "GymPolicy":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.policy").GymPolicy


__all__ = ["GymPolicy", "check", "play"]


def check(env_id: str) -> list[str]:
    """Makes and resets one copy, and gives its behaviors' names or raises EnvbridgeError."""
    _require_gymnasium()
    from envbridge_client.gym.playing import behavior_names

    return behavior_names(env_id)


def play(
    env_id: str,
    game: "Game",
    *,
    envs: int | None = 1,
    on_episode: Callable[[int, float], object] | None = None,
) -> None:
    """Plays `envs` copies until the trainer finishes, and closes the game. None chooses how many.

    `on_episode` gets the game's steps so far and the return, whenever an agent's episode ends.
    """
    with game:
        _require_gymnasium()
        from envbridge_client.gym.playing import play_copies

        play_copies(env_id, game, envs, on_episode)


def _require_gymnasium() -> None:
    from envbridge_protos.errors import EnvbridgeError

    if find_spec("gymnasium") is None:
        raise EnvbridgeError("Gymnasium is not installed. Run: pip install gymnasium pettingzoo")
