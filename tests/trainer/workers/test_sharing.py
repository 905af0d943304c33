"""The credits, the behaviors and the queues of several actors, with no processes."""

import random
from types import SimpleNamespace

import pytest

from envbridge_protos import ActionSpec, BehaviorSpec, Limits
from envbridge_trainer.acting.behavior_actor import RateLimiter, RecordingConfig
from envbridge_trainer.acting.events import SideChannelData
from envbridge_trainer.data import BehaviorFound, Credits, Seating, TeamPolicies, Weights
from envbridge_trainer.util.mailbox import Mailbox
from envbridge_trainer.workers.messages import (
    Assign,
    Broadcast,
    Reject,
    StopRecording,
    replacement_key,
)
from envbridge_trainer.workers.registry import BehaviorRegistry, CreditSplitter
from envbridge_trainer.workers.remote_worker import EventSender

BUFFER, BATCH, CHUNK = 1000, 32, 4


def weights(version, behavior="A"):
    return Weights(behavior, version, {}, {})


class SlowLearner:
    """Gives credits as PPO does: while it learns from one buffer, the games earn the next."""

    def __init__(self):
        self.received = self.buffered = self.work_left = self.updates = 0
        self.earned = self.pay = 0.0

    @property
    def busy(self):
        return self.work_left or self.buffered > BUFFER

    def credits(self):
        wanted = -1 if self.busy else BUFFER - self.buffered
        return Credits("A", self.received + wanted, self.earned, BATCH)

    def work(self):
        if not self.work_left:
            self.work_left, self.buffered = 200, 0
            self.updates += 1
        self.work_left -= 1
        self.earned += BUFFER / 200


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("games", [{0: 1, 1: 1, 2: 1}, {0: 5, 1: 1}, {2: 9}, {}])
def test_split_credits_neither_stall_nor_flood_the_learner(games, seed):
    """Actor 2 never acts, whatever is believed of its games, and actor 1 dies on the way."""
    rng, learner = random.Random(seed), SlowLearner()
    splitter = CreditSplitter(learner.credits())
    limiters = {actor: RateLimiter(splitter.join(actor)) for actor in range(3)}
    to_run, to_learner, to_actors, most_waiting = [], [], [], 0

    def split():
        to_actors.extend(splitter.split(learner.credits(), games).items())

    for moment in range(30_000):
        if moment == 10_000:
            splitter.leave(1)
            del limiters[1]
        for actor, limiter in limiters.items():
            if actor != 2 and limiter.may_act:
                limiter.acted(CHUNK)
                limiter.sent(CHUNK)
                to_run.append(actor)
        while to_run and rng.random() < 0.8:
            if (actor := to_run.pop(0)) in limiters:
                splitter.sent(actor, CHUNK)
                to_learner.append(CHUNK)
        while to_learner and rng.random() < 0.8:
            learner.received += CHUNK
            learner.buffered += to_learner.pop()
            split()
        if learner.busy and rng.random() < 0.2:
            learner.work()
            split()
        while to_actors and rng.random() < 0.95:
            actor, credits = to_actors.pop(0)
            if actor in limiters:
                limiters[actor].follow(credits)
        most_waiting = max(most_waiting, learner.buffered + CHUNK * len(to_run + to_learner))
    assert learner.updates >= 15  # of the 30 that it has the time for
    assert most_waiting < 1.3 * BUFFER  # unthrottled, they would make 8 buffers in one update


def test_only_the_newest_weights_wait_for_a_slow_actor():
    mailbox = Mailbox(replacement_key)
    for version in range(100):
        mailbox.put(weights(version))
        mailbox.put(weights(version, "B"))
        if version < 2:
            mailbox.put(Broadcast(b"same"))
    assert mailbox.take(0) == [weights(99), weights(99, "B"), *[Broadcast(b"same")] * 2]
    assert mailbox.take(0) == []


def test_side_channel_data_is_dropped_only_while_the_run_is_far_behind(caplog):
    mailbox, data = Mailbox(replacement_key), SideChannelData(1, b"hello")
    sender = EventSender(mailbox, serial=0)
    for _ in range(10_005):
        sender.add([data])
    assert len(mailbox.take(0)) == 10_000
    assert caplog.text.count("some is dropped") == 1
    sender.add([data])
    assert mailbox.take(0) == [data]


class FakeHandle:
    def __init__(self, serial):
        self.config, self.messages = SimpleNamespace(serial=serial), []
        self.send = self.messages.append

    def games_with(self, behavior):
        return 1


def found(name="A", actions=1):
    return BehaviorFound(name, BehaviorSpec([], ActionSpec(actions, ())), 0, {})


def test_an_actor_that_comes_late_gets_things_as_they_are_now():
    registry, workers = BehaviorRegistry(Limits()), [FakeHandle(k) for k in range(4)]
    assert [registry.add(worker, found()) for worker in workers[:2]] == [True, False]
    recording = RecordingConfig(4, Credits("A", 100, 0, 8))
    registry.send(
        Assign(
            "A", found().spec, weights(0), b"", False, True, recording, TeamPolicies("A", Seating())
        )
    )
    assert [worker.messages[-1].wanted for worker in workers[:2]] == [50, 50]

    teams = TeamPolicies("A", Seating(), 1, 3, weights(3))
    registry.send(weights(5))
    registry.send(teams)
    assert workers[2].messages == []
    assert not registry.add(workers[2], found())
    registry.send(StopRecording("A"))
    assert not registry.add(workers[3], found())
    late, later = workers[2].messages[0], workers[3].messages[0]
    assert (late.weights, late.teams, late.recording.time_horizon) == (weights(5), teams, 4)
    assert (later.weights, later.recording) == (weights(5), None)


def test_a_rejected_behavior_may_be_brought_again_and_the_limit_is_the_runs():
    registry, first, second = BehaviorRegistry(Limits(behaviors=1)), FakeHandle(0), FakeHandle(1)
    assert registry.add(first, found())
    assert not registry.add(second, found("B"))
    assert "1 behaviors already" in second.messages.pop().message
    registry.send(Reject("A", "no"))
    assert registry.add(second, found(actions=2))
    assert (first.messages, second.messages) == ([Reject("A", "no")], [])
