import os
import uuid

import pytest

from tests.support import ROOT, SHARED, needs_shared

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import onnxruntime themselves
os.environ["ENVBRIDGE_HTTP_PORT"] = "0"  # so that no test shows up in a developer's open page

WHOLE_RUNS = [ROOT / "tests" / name for name in ("integration", "reliability", "trainer/workers")]
# Each takes tens of seconds. Plain `tox` leaves them out, and CI runs them afterwards.
LONG = [
    "client/cpp/*",
    "trainer/algorithms/imitation/test_demos_flag.py",
    "trainer/page/*",
    "trainer/evaluation/test_examples.py",
    "trainer/evaluation/test_levels.py",
    "trainer/export/test_shipping.py",
    "trainer/metrics/test_diagnosis.py",
    "trainer/tuning/test_tune.py",
    "integration/test_learning.py",
    "integration/test_no_config.py",
    "integration/test_operating.py",
    "integration/test_sac.py",
    "integration/test_self_play.py",
    "integration/test_teams.py",
    "reliability/test_chaos.py",
    "reliability/test_learner_failures.py",
    "reliability/test_processes.py",
    "reliability/test_stopping_the_server.py",
    "trainer/workers/test_methods.py",
    "trainer/workers/test_processes.py",
    "trainer/workers/test_ray.py",
]


def pytest_itemcollected(item):
    if any(item.path.is_relative_to(folder) for folder in WHOLE_RUNS):
        item.add_marker("slow")
    if any(map(item.path.match, LONG)):
        item.add_marker("long")


@pytest.fixture(autouse=True)
def rescue_dir(tmp_path_factory, monkeypatch):
    """No test may write to the home folder."""
    path = tmp_path_factory.getbasetemp() / "rescue" / uuid.uuid4().hex
    monkeypatch.setenv("ENVBRIDGE_RESCUE_DIR", str(path))
    return path


@pytest.fixture
def shared():
    if needs_shared.args[0]:
        pytest.skip(needs_shared.kwargs["reason"])
    return SHARED
