from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from envbridge_client import Game
from envbridge_client.mock import make_scene, play
from envbridge_server.envs import UnityEnvironment
from tests.support import free_port


@pytest.fixture
def connect():
    """Runs `game(port)` in a thread, and gives the environment that it connects to."""
    games = []
    with ThreadPoolExecutor() as pool, ExitStack() as environments:

        def connect(game, **options):
            port = free_port()
            games.append(pool.submit(game, port))
            return environments.enter_context(UnityEnvironment(base_port=port, **options))

        yield connect
    for game in games:
        game.result()


@pytest.fixture
def mock_env(connect):
    def mock_env(scene, agents=None, **options):
        return connect(lambda port: play(make_scene(scene, agents), port, wait=60), **options)

    return mock_env


@pytest.fixture
def scripted_env(connect):
    """`script(game, behavior)` plays from the start after each reset; then the game quits."""

    def scripted_env(script, sensors, *, continuous=0, branches=(), game_channels=(), **options):
        def run(port):
            game = Game(port, stream=False, wait=60, side_channels=game_channels)
            behavior = game.add_behavior("B", sensors, continuous=continuous, branches=branches)
            game.run(lambda: script(game, behavior))

        return connect(run, **options)

    return scripted_env
