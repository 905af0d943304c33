from contextlib import ExitStack

import pytest

from tests.integration.support import Command


@pytest.fixture
def train(tmp_path):
    """`train(config, *flags)` starts the real command."""
    with ExitStack() as cleanup:

        def start(config, *flags):
            command = Command(tmp_path, config, *flags)
            cleanup.callback(command.close)
            return command

        yield start
