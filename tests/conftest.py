import os

import pytest

from tests.support import SHARED, needs_shared

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import onnxruntime themselves


@pytest.fixture
def shared():
    if needs_shared.args[0]:
        pytest.skip(needs_shared.kwargs["reason"])
    return SHARED
