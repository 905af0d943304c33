"""Training, `eval` and `doctor` see the same episodes in the same messages."""

import numpy as np

from envbridge_protos import Limits
from envbridge_server import Bridge, Welcome
from envbridge_server.doctor import Examination
from envbridge_trainer.evaluation.evaluator import Evaluator
from envbridge_trainer.evaluation.policies import EvalPolicy
from envbridge_trainer.settings import RunSettings
from tests.protos import wire
from tests.server.test_bridge import Caller
from tests.trainer.acting.harness import NAME, Echo, Harness

FULL_NAME = f"{NAME}?team=0"


def entry(reward, done=False, agent=4):
    return wire.entry(agent, wire.floats([1]), reward=reward, done=done)


MESSAGES = [
    [entry(64)],  # no action earned this
    [entry(1), entry(1, done=True)],  # the decision begins the next episode
    [entry(5)],
    [entry(1, done=True), entry(64)],
    [entry(64, done=True, agent=9), entry(3, done=True)],
]
EPISODES = [(2, 1), (6, 2), (3, 1)]  # return, decisions


def play(port, messages=MESSAGES):
    caller = Caller(f"127.0.0.1:{port}").shake_hands()
    with caller.channel:
        for entries in messages:
            caller.call(wire.request({FULL_NAME: entries}, [wire.brain(FULL_NAME, 1, ())]))


def play_with(handler, messages=MESSAGES):
    bridge = Bridge(handler)
    try:
        play(bridge.listen(0), messages)
    finally:
        bridge.close(finished=False)


def evaluator(**limits):
    settings = RunSettings(limits=Limits(**limits))
    return Evaluator(EvalPolicy({NAME: lambda *_: Echo()}, settings=settings), 100, Welcome())


def test_training():
    harness = Harness()
    try:
        play(harness.port)
        assert [(o.reward, o.transitions) for o in harness.outcomes] == EPISODES
        assert harness.segments().memory[:, 0].tolist() == [0, 0, 1, 0]
    finally:
        harness.close()


def test_eval():
    play_with(handler := evaluator())
    finished = [each.episode for each in handler.samples[FULL_NAME].finished]
    assert [(e.reward, e.decisions) for e in finished] == EPISODES
    assert np.concatenate([e.memory for e in finished]).tolist() == [1, 2, 1]


def test_doctor():
    play_with(handler := Examination(Welcome(), steps=100, seconds=1000))
    stats = handler.behavior_stats[FULL_NAME]
    assert [(e.reward, e.decisions) for e in stats.ended] == EPISODES
    assert (stats.stray_endings, stats.unearned_rewards) == (1, 2)


def test_eval_forgets_silent_agents_past_the_limit_on_their_bytes(caplog):
    handler = evaluator(absent_bytes=8_000)
    play_with(handler, [[entry(0, agent=agent)] for agent in range(30)] + [[entry(1, True, 0)]])
    assert "`absent_bytes`" in caplog.text
    assert handler.samples[FULL_NAME].finished == []
