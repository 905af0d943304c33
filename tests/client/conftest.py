import pytest

from tests.client.scripted import ScriptedTrainer


@pytest.fixture
def serve():
    """Starts scripted trainers, and stops them after the test."""
    started = []

    def start(*arguments, **keywords):
        started.append(ScriptedTrainer(*arguments, **keywords))
        return started[-1]

    yield start
    for trainer in started:
        trainer.stop()
