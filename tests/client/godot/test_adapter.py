"""From the plugin's socket to a scripted trainer's gRPC."""

import json
import re
import select
import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import numpy as np
import pytest
import trustme

from envbridge_client import Game
from envbridge_client.adapter_command import main
from envbridge_client.godot import Adapter
from envbridge_client.godot.frames import encode_frame
from envbridge_client.godot.godot_socket import GodotSocket
from envbridge_protos.codec import GameDecoder, Step
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.limits import Limits
from tests.client.godot.plugin import Plugin, box, continuous, discrete, env_info, step
from tests.client.scripted import farewell, reply
from tests.support import wait_until

SEEN = [{"obs": [1, 2]}]
CLOSE = {"type": "close"}


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def adapt(cleanup):
    """Starts an adapter for a trainer, and gives it with a way to connect games."""

    def start(trainer, limits=None):
        adapter = cleanup.enter_context(Adapter(lambda: Game(trainer.port), 0, limits))
        return adapter, lambda: cleanup.enter_context(closing(Plugin(adapter.port)))

    return start


def received(trainer):
    decoder = GameDecoder()
    messages = [decoder.decode(request.SerializeToString()) for request in trainer.requests]
    return [message.behaviors for message in messages if isinstance(message, Step)]


def form(message):
    """A trainer's message without its numbers."""
    actions = message.get("action", [])
    return message["type"], [{k: np.shape(v) for k, v in action.items()} for action in actions]


@pytest.mark.parametrize("example", ["BallChase", "FlyBy", "JumperHard"])
def test_recorded_conversations_replay(example, shared, serve, adapt):
    text = (shared / "real" / "godot" / f"{example}.jsonl").read_text(encoding="utf-8")
    frames = [json.loads(line) for line in text.splitlines()]
    info, *reports = [frame["body"] for frame in frames if frame["from"] == "game"]
    expected = [json.loads(frame["body"]) for frame in frames if frame["from"] == "trainer"]
    trainer = serve({len(reports) - 1: farewell()})
    game = adapt(trainer)[1]()
    answers = [game.introduce(info), *map(game.answer, reports)]
    assert list(map(form, answers)) == list(map(form, expected[2:]))
    for report, behaviors in zip(map(json.loads, reports), received(trainer), strict=True):
        decisions, terminals, _ = behaviors["shared_policy?team=0"]
        obs = np.array([agent["obs"] for agent in report["obs"]], np.float32)
        np.testing.assert_array_equal(decisions.obs[0], obs)
        assert terminals.agent_id.tolist() == np.flatnonzero(report.get("done", [])).tolist()
        reward = decisions.reward.copy()
        reward[terminals.agent_id] += terminals.reward
        np.testing.assert_array_equal(reward, np.float32(report.get("reward", 0)))


def test_each_policy_is_a_behavior_and_actions_return_to_their_agents(serve, adapt):
    car, eye = {"steer": continuous(2), "gear": discrete(5)}, {"blink": discrete(3)}
    info = env_info(
        3,
        [{"obs": box(2)}, {"camera_2d": box(4, 2, 3)}, {"obs": box(2)}],
        [car, eye, car],
        agent_policy_names=["Car", "Œil", "Car"],
    )
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    trainer = serve()
    seen = [*SEEN, {"camera_2d": pixels.tobytes().hex()}, *SEEN]
    assert adapt(trainer)[1]().start(info, seen)["action"] == [
        {"steer": [0, 0], "gear": 4},
        {"blink": 2},
        {"steer": pytest.approx([0.02, 0.02]), "gear": 4},
    ]
    (image,) = received(trainer)[0]["Œil?team=0"].decisions.compact_obs[0]
    np.testing.assert_array_equal(image, np.moveaxis(pixels, 2, 0))


@pytest.mark.parametrize(("policies", "prefix"), [(["a", "a"], ""), (["a", "b"], "b/")])
def test_the_numbers_in_an_endings_info_are_statistics(scripted_trainer, adapt, policies, prefix):
    trainer = scripted_trainer()
    game = adapt(trainer)[1]()
    game.start(env_info(2, agent_policy_names=policies), SEEN * 2)
    game.answer(step(SEEN * 2))
    last = {"coins": 3, "is_success": True, "map": "x", "huge": 10**400, "TimeLimit.truncated": 1}
    game.answer(step(SEEN * 2, done=[False, True], info=[{"coins": 9}, last]))
    assert trainer.stats == {f"{prefix}coins": [3], f"{prefix}is_success": [1]}


def test_the_trainers_reset_and_quit_reach_the_game(serve, adapt):
    game = adapt(serve({1: reply(pb.RESET), 3: farewell()}))[1]()
    game.start(env_info(), SEEN)
    assert game.answer(step(SEEN)) == {"type": "reset"}
    assert game.answer({"type": "reset", "obs": SEEN})["type"] == "action"
    assert game.answer(step(SEEN)) == CLOSE


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (step(SEEN) | {"reward": None}, "reward is null.*script error"),
        (step([None]), "get_obs gave null"),
        ({"type": "call"}, "answered action with 'call'"),
        ("<html>", "Sync node"),
    ],
)
def test_a_faulty_game_loses_only_its_own_connection(fault, advice, serve, adapt, caplog):
    _, connect = adapt(serve())
    sound, faulty = connect(), connect()
    for game in (sound, faulty):
        game.start(env_info(), SEEN)
    assert faulty.answer(fault) == CLOSE
    assert re.search(advice, caplog.text)
    assert sound.answer(step(SEEN))["type"] == "action"


def test_frames_and_games_are_bounded(serve, adapt, caplog):
    _, connect = adapt(serve(), Limits(games=1, message_bytes=1000))
    first = connect()
    first.start(env_info(), SEEN)
    assert connect().receive() == CLOSE
    assert "`games`" in caplog.text
    first.socket.sendall(struct.pack("<I", 1001))
    assert first.receive() == CLOSE
    assert "`message_bytes`" in caplog.text


def test_a_game_that_vanishes_is_signed_off_and_the_rest_are_told_to_quit(serve, adapt):
    trainer = serve()
    adapter, connect = adapt(trainer)
    vanishing, idle = connect(), connect()
    for game in (vanishing, idle):
        game.start(env_info(), SEEN)
    vanishing.close()
    wait_until(lambda: trainer.requests[-1].header.status != 200)
    adapter.close()
    assert idle.receive() == CLOSE


def test_a_game_that_is_busy_with_a_step_still_hears_the_goodbye(serve, adapt, monkeypatch):
    monkeypatch.setattr("envbridge_client.godot.godot_socket._LAST_ANSWER_SECONDS", 120)
    adapter, connect = adapt(serve())
    game = connect()
    game.start(env_info(), SEEN)
    closer = threading.Thread(target=adapter.close)
    closer.start()
    assert select.select([game.socket], [], [], 120)[0]
    # More than the buffers hold, so that a socket that has been closed would refuse it.
    assert game.answer(" " * 2**24) == CLOSE
    game.close()
    closer.join()


def test_a_silent_game_gets_a_hint_and_more_time(serve, adapt, caplog, monkeypatch):
    monkeypatch.setattr("envbridge_client.godot.godot_socket._SILENCE_SECONDS", 0.05)
    game = adapt(serve())[1]()
    wait_until(lambda: "has not answered env_info" in caplog.text)
    assert game.start(env_info(), SEEN)["type"] == "action"


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's socket option")
def test_a_frames_length_is_acknowledged_before_its_body_is_awaited(cleanup):
    """A game without TCP_NODELAY holds the body back until then."""
    quick = []

    class Watched(socket.socket):
        def recv(self, size):
            quick.append(self.getsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK))
            return super().recv(size)

    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    game = cleanup.enter_context(closing(Plugin(server.getsockname()[1])))
    connection = cleanup.enter_context(Watched(fileno=server.accept()[0].detach()))
    godot = GodotSocket(connection, "Godot", Limits())
    for _ in range(30):  # Linux starts to delay once it has seen replies follow requests
        game.socket.sendall(encode_frame(step(SEEN)))
        godot.ask("action", "step")
        game.receive()
    assert quick == [1] * 60


@pytest.mark.parametrize(
    ("scenes", "advice"),
    [
        ([[1, 2, 1]], "agents 0 and 2 of shared_policy .* Link each to its own"),
        ([[1], [1, 2]], "Keep only one Sync node"),
        ([[1, 2], [3]], None),
        ([[0, 0], [0]], None),
    ],
    ids=["two controllers", "two Sync nodes", "sound", "standing still"],
)
def test_a_character_that_is_driven_twice_is_reported(scenes, advice, serve, adapt, caplog):
    """Each connection has a list of characters, and each of those moves at its own speed."""
    _, connect = adapt(serve())
    games = [connect() for _ in scenes]
    for game, speeds in zip(games, scenes, strict=True):
        game.start(env_info(len(speeds)), SEEN * len(speeds))
    for time in range(105):
        for game, speeds in zip(games, scenes, strict=True):
            game.answer(step([{"obs": [speed * time, 0]} for speed in speeds]))
    assert len(caplog.messages) == bool(advice)
    assert re.search(advice or "", caplog.text)


def test_a_taken_port_is_reported(serve, adapt):
    adapter, _ = adapt(serve())
    with pytest.raises(EnvbridgeError, match="in use"):
        Adapter(Game, adapter.port)


def test_alone_it_uses_tls_and_a_token_and_outlasts_a_trainer(
    serve, tmp_path, cleanup, monkeypatch
):
    authority, ca = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca)
    leaf = authority.issue_cert("localhost")
    pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
    trainer = serve(tls=pair, token="s3cret")
    monkeypatch.setenv("ENVBRIDGE_GAME_TOKEN", "s3cret")
    command = [sys.executable, "-m", "envbridge_client.godot", f"localhost:{trainer.port}"]
    process = cleanup.enter_context(
        subprocess.Popen([*command, "--port=0", f"--tls-ca={ca}"], stderr=subprocess.PIPE)
    )
    cleanup.callback(process.kill)
    port = int(re.search(rb"on port (\d+)", process.stderr.readline())[1])
    game = cleanup.enter_context(closing(Plugin(port)))
    assert game.start(env_info(), SEEN)["type"] == "action"
    trainer.stop()
    successor = serve(port=trainer.port, tls=pair, token="s3cret")
    assert game.answer(step(SEEN))["type"] == "action"
    assert len(successor.steps) == 1


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["localhost"], "HOST:PORT"),
        (["localhost:7001", "--port=7001"], "call itself"),
        (["localhost:7001", "--port=0", "--tls-ca=missing.pem"], "Cannot read the certificate"),
    ],
)
def test_alone_it_checks_its_arguments_before_any_game(arguments, advice, caplog):
    assert main("godot", arguments) == 2
    assert advice in caplog.text
