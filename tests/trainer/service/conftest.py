import pytest

from envbridge_client.mock import play
from tests.trainer.service.support import Served, config


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """One service for many tests. Its run `main` has learned a little, and has saved."""
    folder = tmp_path_factory.mktemp("service")
    (folder / "builds").mkdir()
    served = Served(folder, "--allow-builds", str(folder / "builds"), "--max-runs", "2")
    try:
        port = served.call("SubmitRun", config=config(), run_id="main").port
        play("continuous", port, steps=3000, **served.connection())
        served.call("SaveCheckpoint", run_id="main")
        yield served
    finally:
        served.kill()
