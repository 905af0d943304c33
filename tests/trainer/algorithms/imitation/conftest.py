import pytest

from envbridge_client.mock.demonstration import record_expert
from envbridge_client.mock.scenes.imitating import Sentry


@pytest.fixture
def demo(tmp_path):
    return record_expert(Sentry(), tmp_path / "expert.demo")
