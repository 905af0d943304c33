import os
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from envbridge_trainer.util import cores
from envbridge_trainer.util.cores import Cores, keep_to, processors, share_out

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cores are shared out on Linux")


@pytest.fixture
def machine(monkeypatch):
    """Each claim is made as if by another process, on a machine with these cores."""
    claims, claim = [], cores._claim.__wrapped__
    monkeypatch.setattr(cores, "_CLAIM", f"\0{uuid.uuid4()}")
    monkeypatch.setattr(cores, "_claim", lambda: claims.append(claim()) or claims[-1])

    def machine(*given):
        monkeypatch.setattr(cores, "processors", lambda: frozenset(given))
        return claims

    yield machine
    for each in filter(None, claims):
        each.close()


def test_two_cores_go_to_one_run_at_a_time(machine):
    claims = machine(5, 2)
    assert [share_out(), share_out()] == [Cores(2, 5), Cores()]
    claims[0].close()
    assert share_out() == Cores(2, 5)


@pytest.mark.parametrize("count", [1, 3, 16])
def test_other_machines_are_left_to_the_scheduler(machine, count):
    machine(*range(count))
    assert share_out() == Cores()


def test_only_the_thread_that_asks_is_kept_and_it_can_be_freed():
    everywhere, core = os.sched_getaffinity(0), max(processors())
    with ThreadPoolExecutor(1) as thread:
        for asked, allowed in [(core, {core}), (2**12, {core}), (None, everywhere)]:
            thread.submit(keep_to, asked).result()
            assert thread.submit(os.sched_getaffinity, 0).result() == allowed
            assert os.sched_getaffinity(0) == everywhere
