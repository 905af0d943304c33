import pytest

from tests.support import SHARED, needs_shared


@pytest.fixture
def shared():
    if needs_shared.args[0]:
        pytest.skip(needs_shared.kwargs["reason"])
    return SHARED
