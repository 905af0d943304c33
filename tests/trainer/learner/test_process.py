"""The learner's process, when its first message comes while it is still importing."""

import logging
import queue

import pytest

from envbridge_trainer.learner import process
from envbridge_trainer.learner.messages import Crashed, LearnerConfig
from envbridge_trainer.util.child import ChildProcess

ON_THE_MAIN_THREAD = "(t := __import__('threading')).current_thread() is t.main_thread()"


class Evaluated:
    """Unpickles as the value of an expression."""

    def __init__(self, expression):
        self._expression = expression

    def __reduce__(self):
        return eval, (self._expression,)


@pytest.mark.slow
def test_only_the_importing_thread_unpickles_and_a_message_that_fails_is_reported():
    news = queue.Queue()
    child = ChildProcess(process.__name__, news.put, news.put)
    try:
        level = Evaluated(f"{logging.ERROR} if {ON_THE_MAIN_THREAD} else 1 / 0")
        child.send((LearnerConfig(seed=1, device="cpu"), level))
        assert news.get(timeout=120) == []  # a heartbeat, and not "ended with status 0"
        child.send(Evaluated("__import__('no_such_module')"))
        (report,) = next(filter(None, iter(lambda: news.get(timeout=120), None)))
        assert isinstance(report, Crashed) and "no_such_module" in report.cause
    finally:
        child.close()
