"""--ray, on a real cluster of two nodes."""

import importlib.util
import os
import socket
import subprocess
import sys
import tempfile

import psutil
import pytest

from envbridge_protos.errors import EnvbridgeError
from tests.integration.support import Command, config_for, only_checkpoints, wait_for_exit
from tests.support import require, wait_until
from tests.trainer.workers import cluster
from tests.trainer.workers.support import children_with, mock_build

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")


@pytest.fixture(autouse=True)
def _ray_on_loopback(monkeypatch):
    require(importlib.util.find_spec("ray"), "needs the ray extra")
    with tempfile.TemporaryDirectory() as folder:  # short, since it holds Unix sockets
        for name, value in (cluster.ENVIRONMENT | {"RAY_TMPDIR": folder}).items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def nodes():
    program = [sys.executable, cluster.__file__]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = next(line for line in process.stdout if line.startswith(b"address"))
        yield address.split()[1].decode(), lambda: os.write(process.stdin.fileno(), b"\n")


def test_a_lost_node_costs_the_run_nothing_but_time(nodes, tmp_path):
    address, kill_second_node = nodes
    flags = "--env", mock_build(tmp_path), "--num-envs", 2, "--ray", address
    command = Command(tmp_path, config_for(max_steps=10**9, summary_freq=500), *flags)
    try:
        command.wait_for(r"(?s)(Game \d+ connected.*){2}")
        command.wait_for(r"Step: 1000\.")
        actors, builds = children_with("ray::EnvbridgeActor"), children_with("--mlagents-port")
        assert len({actor.ppid() for actor in actors}) == len(builds) == 2  # one on each node

        kill_second_node()
        lost = command.wait_for(r"Actor (\d) was lost: .* Replacing it\.")[1]
        # Until Ray has given the node up, it may place a replacement there too.
        command.wait_for(rf"Actor {lost}: Game [2-9]000001 connected")
        wait_until(lambda: len(children_with("ray::EnvbridgeActor")) == 2)
        (survivor,) = [build for build in builds if build in children_with("--mlagents-port")]
        survivor.suspend()  # so that all further steps come from the replacement
        summaries = command.output.count("Step: ")
        wait_until(lambda: command.output.count("Step: ") >= summaries + 3)
        survivor.resume()

        left = children_with("ray::EnvbridgeActor") + children_with("--mlagents-port")
        psutil.Process(command.process.pid).terminate()
        assert command.wait() == 0
    finally:
        command.close()
    wait_for_exit(actors + builds + left)
    assert f"Actor {1 - int(lost)} was lost" not in command.output
    assert only_checkpoints(command.results).kept()[-1].info.step >= 2500


def test_a_replacement_that_finds_no_game_is_tried_twice_then_done_without(nodes, train, tmp_path):
    build = mock_build(tmp_path)
    flags = "--env", build, "--num-envs", 2, "--ray", nodes[0]
    command = train(config_for(max_steps=10**9, summary_freq=500), *flags)
    command.wait_for(r"(?s)(Game \d+ connected.*){2}")
    build.unlink()
    children_with("ray::EnvbridgeActor")[0].kill()
    command.wait_for(rf"{build.name}.* Going on with 1 of 2 actors")
    summaries = command.output.count("Step: ")
    wait_until(lambda: command.output.count("Step: ") > summaries)
    command.process.terminate()
    assert command.wait() == 0
    assert command.output.count("Replacing it.") == 2


def test_nothing_on_the_nodes_outlives_a_killed_run(nodes, tmp_path):
    flags = "--env", mock_build(tmp_path, wrapped=True), "--ray", nodes[0]
    command = Command(tmp_path, config_for(max_steps=10**9), *flags)
    try:
        command.wait_for(r"Game \d+ connected")
        started = [children_with(word) for word in ("ray::Env", "--mlagents-port", "sleep 987")]
        assert list(map(len, started)) == [1, 1, 1]
    finally:
        command.close()
    wait_for_exit([process for (process,) in started])


def test_a_wrong_address_is_refused_at_once(live_trainer, tmp_path):
    config = {"env_settings": {"env_path": str(mock_build(tmp_path))}}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in f"127.0.0.1:{deaf.getsockname()[1]}", "local", "":
            with pytest.raises(EnvbridgeError, match="cannot join that cluster"):
                live_trainer(config, sync=False, port=None, ray=address)
