"""The pace, the behaviors and the queues of several actors, with no processes."""

import random
from types import SimpleNamespace
from uuid import uuid4

import pytest

from envbridge_protos import ActionSpec, BehaviorSpec, Limits
from envbridge_protos.side_channels import join_records
from envbridge_trainer.acting.behavior_actor import Recording
from envbridge_trainer.acting.rate_limiter import RateLimiter
from envbridge_trainer.data.credits import Credits
from envbridge_trainer.data.weights import Lineup, Weights
from envbridge_trainer.util.mailbox import Mailbox
from envbridge_trainer.workers.commands import Assign, Broadcast, Found, Reject, StopRecording
from envbridge_trainer.workers.main import _Reporter
from envbridge_trainer.workers.messages import SideChannelData, subject
from envbridge_trainer.workers.registry import BehaviorRegistry
from envbridge_trainer.workers.shares import Shares

BUFFER, GRAIN, CHUNK = 1000, 32, 4


def weights(version, behavior="A"):
    return Weights(behavior, version, {}, {})


class SlowLearner:
    """Paces as PPO does: while it learns from one buffer, the games earn the next."""

    def __init__(self):
        self.received = self.buffered = self.work_left = self.updates = 0
        self.earned = self.pay = 0.0

    @property
    def busy(self):
        return self.work_left or self.buffered > BUFFER

    def pace(self):
        room = -1 if self.busy else BUFFER - self.buffered
        return Credits("A", self.received + room, self.earned, GRAIN)

    def work(self):
        if not self.work_left:
            self.work_left, self.buffered = 200, 0
            self.updates += 1
        self.work_left -= 1
        self.earned += BUFFER / 200


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("games", [{0: 1, 1: 1, 2: 1}, {0: 5, 1: 1}, {2: 9}, {}])
def test_a_split_pace_neither_stalls_nor_floods_the_learner(games, seed):
    """Actor 2 never acts, whatever is believed of its games, and actor 1 dies on the way."""
    rng, learner = random.Random(seed), SlowLearner()
    shares = Shares(learner.pace())
    pacers = {actor: RateLimiter(shares.join(actor)) for actor in range(3)}
    to_run, to_learner, to_actors, most_waiting = [], [], [], 0

    def split():
        to_actors.extend(shares.split(learner.pace(), games).items())

    for moment in range(30_000):
        if moment == 10_000:
            shares.leave(1)
            del pacers[1]
        for actor, pacer in pacers.items():
            if actor != 2 and pacer.may_act:
                pacer.acted(CHUNK)
                pacer.sent(CHUNK)
                to_run.append(actor)
        while to_run and rng.random() < 0.8:
            if (actor := to_run.pop(0)) in pacers:
                shares.sent(actor, CHUNK)
                to_learner.append(CHUNK)
        while to_learner and rng.random() < 0.8:
            learner.received += CHUNK
            learner.buffered += to_learner.pop()
            split()
        if learner.busy and rng.random() < 0.2:
            learner.work()
            split()
        while to_actors and rng.random() < 0.95:
            actor, pace = to_actors.pop(0)
            if actor in pacers:
                pacers[actor].follow(pace)
        most_waiting = max(most_waiting, learner.buffered + CHUNK * len(to_run + to_learner))
    assert learner.updates >= 15  # of the 30 that it has the time for
    assert most_waiting < 1.3 * BUFFER  # unpaced, they would make 8 buffers in one update


def test_only_the_newest_weights_wait_for_a_slow_actor():
    mailbox = Mailbox(subject)
    for version in range(100):
        mailbox.put(weights(version))
        mailbox.put(weights(version, "B"))
        if version < 2:
            mailbox.put(Broadcast(b"same"))
    assert mailbox.take(0) == [weights(99), weights(99, "B"), *[Broadcast(b"same")] * 2]
    assert mailbox.take(0) == []


def test_side_channel_data_is_dropped_only_while_the_run_is_far_behind(caplog):
    mailbox, data = Mailbox(subject), join_records([(uuid4(), b"hello")])
    reporter = _Reporter(mailbox, serial=0)
    for _ in range(10_005):
        reporter.side_channel(data)
    assert len(mailbox.take(0)) == 10_000
    assert caplog.text.count("some is dropped") == 1
    reporter.side_channel(data)
    assert mailbox.take(0) == [SideChannelData(data)]


class WorkerHandle:
    def __init__(self, serial):
        self.posting, self.orders = SimpleNamespace(serial=serial), []
        self.send = self.orders.append

    def games_with(self, behavior):
        return 1


def found(name="A", actions=1):
    return Found(name, BehaviorSpec([], ActionSpec(actions, ())), 0, {})


def roster_and_finds(**limits):
    finds = []
    return BehaviorRegistry(SimpleNamespace(found=finds.append), Limits(**limits)), finds


def test_an_actor_that_comes_late_gets_things_as_they_are_now():
    (roster, finds), members = roster_and_finds(), [WorkerHandle(k) for k in range(4)]
    for member in members[:2]:
        roster.found(member, found())
    recording = Recording(4, Credits("A", 100, 0, 8))
    roster.send(
        Assign("A", found().spec, weights(0), b"", False, True, recording, Lineup("A", 0, {}))
    )
    assert [member.orders[-1].wanted for member in members[:2]] == [50, 50]

    lineup = Lineup("A", 1, {0: weights(3)})
    roster.send(weights(5))
    roster.send(lineup)
    assert members[2].orders == []
    roster.found(members[2], found())
    roster.send(StopRecording("A"))
    roster.found(members[3], found())
    late, later = members[2].orders[0], members[3].orders[0]
    assert (late.weights, late.lineup, late.recording.time_horizon) == (weights(5), lineup, 4)
    assert (later.weights, later.recording) == (weights(5), None)
    assert len(finds) == 1


def test_a_rejected_behavior_may_be_brought_again_and_the_limit_is_the_runs():
    (roster, finds), first, second = roster_and_finds(behaviors=1), WorkerHandle(0), WorkerHandle(1)
    roster.found(first, found())
    roster.found(second, found("B"))
    assert "1 behaviors already" in second.orders.pop().message
    roster.send(Reject("A", "no"))
    roster.found(second, found(actions=2))
    assert (first.orders, second.orders, len(finds)) == ([Reject("A", "no")], [], 2)
