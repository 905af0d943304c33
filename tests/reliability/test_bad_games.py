"""A faulty game is told what to fix, the log says the same, and the others train on."""

import zlib

import grpc
import numpy as np

from envbridge_protos.codec import GameDecoder
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_trainer.workers.rollout_worker import RolloutWorker
from tests.protos import wire
from tests.protos.wire import compressed, entry, floats, request
from tests.reliability.support import Player, tiny
from tests.server.test_bridge import Caller
from tests.support import wait_until

PNG = wire.png(np.zeros((3, 20, 20), np.uint8))
VAST_PNG = wire.handmade_png(30_000, 30_000, zlib.compress(bytes(100)))
PALETTED = wire.png(np.zeros((3, 20, 20), np.uint8), "P")
NO_PALETTE = PALETTED[: PALETTED.index(b"PLTE") - 4] + PALETTED[PALETTED.index(b"IDAT") - 4 :]
ONE = floats([1, 2, 3])
LIMITS = {
    "message_bytes": 100_000,
    "decoded_bytes": 20_000,
    "games": 3,
    "behaviors": 2,
    "agents_per_message": 50,
    "sensors": 3,
    "observation_size": 2_000,
    "action_size": 20,
    "name_length": 40,
}


def other(*entries, name="Other?team=0", **actions):
    return request({name: list(entries)}, [wire.brain(name, **actions)])


# Each is a request that follows a sound handshake, with words of the refusal.
FAULTS = [
    (b"\xff\x00garbage", "not a valid UnityMessageProto"),
    (other(entry(1, compressed(PNG[:-9], (3, 20, 20)))), "cut short"),
    (other(entry(1, compressed(NO_PALETTE, (3, 20, 20)))), "palette is missing"),
    (other(entry(1, compressed(VAST_PNG, (3, 20, 20)))), "30000 high"),
    (other(entry(1, compressed(PNG * 40, (3, 20, 20), [0, 1, 2] + [-1] * 117))), "mapping has 120"),
    (other(entry(1, floats([1, 2], (3,))), entry(2, floats([1, 2, 3, 4], (3,)))), "agent 1"),
    (other(entry(1, floats([1, 2], (3,)), floats([1, 2, 3], (2,), "eye"))), "'joints'"),
    (other(entry(1, floats(np.ones((2, 3)))), entry(2, floats(np.ones((3, 2))))), "agent 2"),
    (other(entry(1, ONE), entry(1, ONE)), "an id of its own"),
    (request([entry(1, floats([1, 2]))]), "'Walker' is known with"),
    (request([entry(1, ONE)], brains=[]), "never announced"),
    (request([], side_channel=b"short"), "Side-channel data"),
    (wire.hello(version="2.0.0"), "version '2.0.0'"),
]
EXCESSES = [
    (other(entry(1, floats(np.ones(30_000)))), "message_bytes"),
    (other(entry(1, floats(np.ones(2_000_000)))), "message_bytes"),
    (other(*(entry(i, compressed(PNG, (3, 20, 20))) for i in range(30))), "decoded_bytes"),
    (request([], [wire.brain(f"B{i}") for i in range(3)]), "behaviors"),
    (other(*(entry(i, ONE) for i in range(51))), "agents_per_message"),
    (other(entry(1, *[ONE] * 4)), "sensors"),
    (other(entry(1, floats([1], (2**31 - 1, 2**31 - 1)))), "observation_size"),
    (other(entry(1, compressed(VAST_PNG, (3, 30_000, 30_000)))), "observation_size"),
    (other(entry(1, ONE), continuous=2**31 - 1), "action_size"),
    (other(entry(1, ONE), branches=[2**31 - 1] * 2), "action_size"),
    (other(entry(1, ONE), name="x" * 41), "name_length"),
]


def refusal(trainer, data, shakes_hands=True):
    caller = Caller(f"127.0.0.1:{trainer.port}")
    with caller.channel:
        return (caller.shake_hands() if shakes_hands else caller).refusal(data)


def test_each_fault_is_explained_and_the_others_train_on(live_trainer, caplog):
    trainer = live_trainer(tiny())
    with Player(trainer.port) as player:
        for data, words in [*FAULTS, (other(entry(1, ONE)), "no handshake")]:
            player.play(2)
            code, text = refusal(trainer, data, shakes_hands=words != "no handshake")
            assert (code, words in text) == (grpc.StatusCode.FAILED_PRECONDITION, True), text
            assert caplog.records[-1].getMessage().endswith(f"was refused: {text}")
    (status,) = trainer.stop().behaviors
    assert (status.step, status.dropped_steps) == (8 * (2 * len(FAULTS) + 1), 0)
    assert status.updates > 1


def test_each_limit_is_named_and_the_others_train_on(live_trainer, caplog):
    trainer = live_trainer(tiny(limits=LIMITS))
    exhausted = grpc.StatusCode.RESOURCE_EXHAUSTED
    with Player(trainer.port) as player:
        for data, setting in EXCESSES:
            player.step()
            code, text = refusal(trainer, data)
            assert (code, f"`{setting}`" in text) == (exhausted, True), text
            assert caplog.records[-1].getMessage().endswith(f"was refused: {text}")
        with Player(trainer.port), Player(trainer.port):
            code, text = refusal(trainer, wire.hello(), shakes_hands=False)
            assert (code, "`games`" in text) == (exhausted, True)
        # Far past the limit, gRPC refuses a message by its announced length.
        code, text = refusal(trainer, bytes(20 * 2**20))
        assert (code, "larger than max" in text) == (exhausted, True)
        wait_until(lambda: "far past the limit of 100,000" in caplog.text)
        player.step()
    assert trainer.stop().behaviors[0].step == 8 * len(EXCESSES)


def test_a_fault_of_our_own_reaches_the_game_and_costs_no_other(live_trainer, monkeypatch):
    def fail(*_):
        raise MemoryError

    trainer = live_trainer(tiny())
    with Player(trainer.port) as player:
        player.step()
        for part, method in [(GameDecoder, "decode"), (RolloutWorker, "joined")]:
            with monkeypatch.context() as patch:
                patch.setattr(part, method, fail)
                code, text = refusal(trainer, wire.hello(), shakes_hands=False)
            assert (code, "MemoryError" in text) == (grpc.StatusCode.INTERNAL, True)
        with monkeypatch.context() as patch:
            patch.setattr(RolloutWorker, "left", fail)
            for _ in range(2):  # the thread that noticed the first must live to notice the second
                caller = Caller(f"127.0.0.1:{trainer.port}").shake_hands()
                assert caller.opening.command == pb.RESET
                caller.channel.close()
                wait_until(lambda: sum(g.state != "left" for g in trainer.status().games) == 1)
        player.play(2)
    assert trainer.stop().behaviors[0].step == 16
