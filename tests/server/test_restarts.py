"""Each of the restart limits, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from envbridge_server import restarts
from envbridge_server.restarts import RestartPolicy


@pytest.mark.parametrize(
    ("limits", "failure_times", "limit"),
    [
        ({}, [0, 1, 2, 3], "3 restarts in a row"),
        ({"in_a_row": 1}, [0, 601, 1202, 1203], "1 restarts in a row"),
        ({"lifetime": 0}, [0], "--max-lifetime-restarts 0"),
        ({"lifetime": 2}, [0, 1000, 2000], "--max-lifetime-restarts 2"),
        ({"in_a_row": -1, "per_period": 2}, [0, 1, 60, 61, 62], "-limit-n 2 within 60 s"),
    ],
)
def test_only_the_last_failure_reaches_the_limit(monkeypatch, limits, failure_times, limit):
    times = iter([0, *failure_times])
    monkeypatch.setattr(restarts, "time", SimpleNamespace(monotonic=lambda: next(times)))
    policy = RestartPolicy(**limits)
    *earlier, last = (policy.allows_restart() for _ in failure_times)
    assert all(earlier) and not last
    assert limit in policy.limit_reached
    assert policy.restarts == len(earlier)


def test_a_reset_starts_the_row_again_but_not_the_lifetime():
    policy = RestartPolicy(in_a_row=1, lifetime=2)
    allowed = []
    for _ in range(3):
        allowed.append(policy.allows_restart())
        policy.reset()
    assert allowed == [True, True, False]
