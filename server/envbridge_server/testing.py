"""The pytest fixture that provides scripted trainers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from envbridge_server.scripted import ScriptedTrainer

__all__ = ["scripted_trainer"]


@pytest.fixture
def scripted_trainer() -> Iterator[Callable[..., "ScriptedTrainer"]]:
    """`scripted_trainer(actions)` starts a `ScriptedTrainer`, which stops after the test."""
    # Imported here, since pytest loads this module for every project that has it installed.
    from envbridge_server.scripted import ScriptedTrainer

    with ExitStack() as cleanup:

        def start(*arguments: Any, **options: Any) -> ScriptedTrainer:
            return cleanup.enter_context(ScriptedTrainer(*arguments, **options))

        yield start
