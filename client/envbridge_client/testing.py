"""The pytest fixture that provides mock games."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from envbridge_client.mock import MockGame, Scene

__all__ = ["mock_game"]

_WAIT_SECONDS = 60.0  # so that a test with no trainer fails, and does not hang


@pytest.fixture
def mock_game() -> Iterator[Callable[..., "MockGame"]]:
    """`mock_game(scene, port)` connects a `MockGame`, which says goodbye after the test."""
    # Imported here, since pytest loads this module for every project that has it installed.
    from envbridge_client.mock import MockGame

    with ExitStack() as cleanup:

        def connect(scene: "Scene | str", port: int, **options: Any) -> MockGame:
            options.setdefault("wait", _WAIT_SECONDS)
            return cleanup.enter_context(MockGame(scene, port, **options))

        yield connect
