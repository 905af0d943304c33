"""`train` with Godot and Gymnasium games, and with a guarded port."""

import argparse
import json
import logging
import os
import re
import shutil
import socket
import subprocess
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
import yaml

from envbridge_client import TLS, ConnectionLostError, Game, RefusedError
from envbridge_client.godot.godot_socket import GodotSocket
from envbridge_client.mock import play
from envbridge_protos.errors import EnvbridgeError
from envbridge_protos.limits import Limits
from envbridge_server import Bridge
from envbridge_server.builds import BuildOptions
from envbridge_trainer.cli import export as export_command
from envbridge_trainer.cli import main
from envbridge_trainer.cli import train as train_command
from envbridge_trainer.engines.adapted import GodotEngine, GymEngine
from envbridge_trainer.engines.builds import prepare_builds
from envbridge_trainer.run.opening import resolve
from envbridge_trainer.run.options import RunFlags
from envbridge_trainer.settings import RunSettings
from tests.client.godot.plugin import InEngine, Plugin, box, continuous, discrete, env_info, step
from tests.integration.support import wait_for_exit
from tests.support import ROOT, free_port, require_tool, wait_until
from tests.trainer.service.support import write_certificates

EXAMPLE = ROOT / "examples" / "godot"
PORT_FLAG = r"(?i)port[= ](\d+)\s"


def arguments(command, *flags):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return parser.parse_args(map(str, flags))


def parsed(*flags):
    given = vars(arguments(train_command, *flags))
    settings, options = resolve(given["config"], given, RunFlags(**given).options(False))
    return settings, options.engine


def play_as_the_plugin(godot, model, steps):
    """The example's episode rewards, with the model deciding as it would inside the engine."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        flags = ["--path", EXAMPLE, "--fixed-fps", "60", f"--port={server.getsockname()[1]}"]
        with (
            subprocess.Popen([godot, "--headless", *flags, "--env_seed=99"]),
            closing(GodotSocket(server.accept()[0], "Godot", Limits())) as godot,
        ):
            plugin = InEngine(model, godot.ask("env_info", "env_info")["action_space"][0])
            message = godot.ask("reset", "reset")
            running, rewards = np.zeros(len(message["obs"])), []
            for _ in range(steps):
                message = godot.ask("action", "step", action=list(map(plugin.act, message["obs"])))
                running += message["reward"]
                rewards += running[message["done"]].tolist()
                running[message["done"]] = 0
    return rewards


def test_the_example_learns_in_the_real_engine_and_its_model_plays_there(train, capfd, tmp_path):
    godot = require_tool("godot")
    config = yaml.safe_load((EXAMPLE / "docking.yaml").read_text(encoding="utf-8"))
    flags = ["--engine", "godot", "--sync", "--seed", 1, "--no-graphics"]
    flags += ["--base-port", port := free_port()]
    command = train(config, *flags, "--env", "godot", "--env-args", "--path", EXAMPLE)
    command.wait_for("Connected new behavior Docking")
    children = command.children()
    assert f"on port {port}." in command.output
    assert any(f"--port={port}" in each.cmdline() for each in children)
    assert command.wait() == 0
    assert "reached its target_reward" in command.output
    wait_for_exit(children)
    rewards = play_as_the_plugin(godot, command.results / "Docking.onnx", steps=100)
    assert len(rewards) > 50
    assert np.mean(rewards) > 0.85

    build = [
        "--engine",
        "godot",
        "--no-graphics",
        "--env",
        godot,
        "--env-args",
        "--path",
        str(EXAMPLE),
    ]
    capfd.readouterr()
    assert main(["eval", str(command.results), "--json", "--seed", "1", *build]) == 0
    report = json.loads(capfd.readouterr().out)
    assert [entry["behavior"] for entry in report["behaviors"]] == ["Docking"]

    project = shutil.copytree(EXAMPLE, tmp_path / "shipped")
    assert main(["export", str(command.results), "--format", "gdscript", "-o", str(project)]) == 0
    flags = ["--headless", "--fixed-fps", "60", f"--port={free_port()}", "--episodes=300"]
    output = subprocess.check_output([godot, "--path", project, *flags], text=True, timeout=120)
    expected = report["behaviors"][0]["reward"]["mean"]
    assert float(output.split("Mean reward:")[1]) == pytest.approx(expected, abs=0.06)
    assert expected > 0.85

    capfd.readouterr()
    model = str(command.results / "Docking.onnx")
    assert main(["eval", model, "--json", "--deterministic", "--seed", "1", *build]) == 0
    assert json.loads(capfd.readouterr().out)["behaviors"][0]["reward"]["mean"] > 0.85


def test_the_model_keeps_the_declared_order_with_no_game_to_ask(live_trainer, tmp_path):
    """Served and exported, the same weights must give each name the same action."""
    config = {"default_settings": {"network_settings": {"deterministic": True, "hidden_units": 8}}}
    trainer = live_trainer(config, engine=GodotEngine(RunSettings()))
    actions = {"turn": continuous(1), "gear": discrete(7), "aim": continuous(2)}
    info = env_info(1, {"obs": box(2), "mode": {"space": "discrete", "size": 3}}, actions)
    seen = {"obs": [0.5, -2], "mode": 2}
    with closing(Plugin(trainer.port)) as game:
        game.start(info, [seen])
        unsound = json.dumps(step([seen])).replace("0.5", "nan")
        assert np.isfinite(game.answer(unsound)["action"][0]["aim"]).all()
        (served,) = game.answer(step([seen]))["action"]
        trainer.stop()
        assert game.receive() == {"type": "close"}
    again = tmp_path / "again.onnx"
    assert export_command.run(arguments(export_command, trainer.folder, "--output", again)) == 0
    for model in (trainer.model("shared_policy"), again):
        played = InEngine(model, actions).act(seen)
        assert played == {name: pytest.approx(served[name], abs=1e-6) for name in actions}


@pytest.mark.parametrize(
    ("network", "space", "value", "obstacle"),
    [
        ({"memory": {"memory_size": 4}}, box(1), [0], "does not carry memory"),
        ({}, box(3, 20, 20), "00" * 1200, "cannot feed an image"),
        ({}, {"space": "repeated", "size": 2, "max_length": 3}, [], "cannot feed a repeated"),
    ],
    ids=["memory", "image", "repeated"],
)
def test_what_the_plugin_cannot_run_trains_with_a_warning(
    network, space, value, obstacle, live_trainer, caplog
):
    config = {"default_settings": {"network_settings": network | {"hidden_units": 8}}}
    trainer = live_trainer(config, engine=GodotEngine(RunSettings()))
    with closing(Plugin(trainer.port)) as game:
        assert game.start(env_info(1, {"x_2d": space}), [{"x_2d": value}])["type"] == "action"
    assert obstacle in caplog.text


@pytest.mark.parametrize(("name", "warned"), [("obs", False), ("rays", True)])
def test_observations_that_old_plugins_cannot_feed_are_named(name, warned, live_trainer, caplog):
    config = {"default_settings": {"network_settings": {"hidden_units": 8}}}
    trainer = live_trainer(config, engine=GodotEngine(RunSettings()))
    with closing(Plugin(trainer.port)) as game:
        game.start(env_info(1, {name: box(1)}), [{name: [0]}])
    assert (f"observes {name!r}. Versions of the plugin" in caplog.text) == warned


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "--fixed-fps 60"),
        (["--time-scale", "8"], "--fixed-fps 60 --speedup=8"),
        (["--time-scale", "8", "--realtime"], ""),
    ],
)
def test_a_godot_build_gets_the_plugins_arguments(flags, expected):
    _, engine = parsed("--engine", "godot", *flags)
    options = BuildOptions("game", ["--level=2"], no_graphics=True, seed=10)
    with closing(engine):
        first, other, restarted = (engine.arguments(options, k, 7000 + k) for k in (1, 2, 1))
    headless = ["--headless", "--disable-render-loop"]
    assert first[1:] == ["--env_seed=11", *headless, *expected.split(), "--level=2"]
    assert re.fullmatch(r"--port=\d+", first[0])
    assert first[0] == restarted[0] != other[0]


@pytest.mark.parametrize("chosen", [True, False])
@pytest.mark.parametrize("name", ["unity", "godot", "unreal"])
def test_a_launched_game_is_given_the_port_that_is_printed(name, chosen, tmp_path, caplog):
    build = tmp_path / ("game.bat" if os.name == "nt" else "game")
    told = tmp_path / "told"
    script = f'@echo %* > "{told}"' if os.name == "nt" else f'#!/bin/sh\necho "$@" > "{told}"\n'
    build.write_text(script, encoding="utf-8")
    build.chmod(0o755)
    wanted = free_port() * chosen
    settings, engine = parsed("--engine", name, "--env", build, "--base-port", wanted)
    caplog.set_level(logging.INFO, "envbridge_trainer")
    with closing(Bridge(Mock())) as bridge, closing(engine):
        with closing(prepare_builds(bridge, settings, engine, range(1), seed=0)) as builds:
            builds.start()
            given = wait_until(
                lambda: told.exists() and re.search(PORT_FLAG, told.read_text("utf-8"))
            )[1]
        assert f"1 in all, on port {given}." in caplog.text
        assert int(given) == wanted or not chosen
        if name != "unreal":  # whose games are the servers
            socket.create_connection(("127.0.0.1", int(given))).close()
        with socket.create_server(("127.0.0.1", 0)) as holder:
            flags = "--engine", name, "--env", build, "--base-port", holder.getsockname()[1]
            with pytest.raises(EnvbridgeError, match="choose another with --base-port"):
                prepare_builds(bridge, parsed(*flags)[0], engine, range(1), seed=0)


def test_gym_environments_are_launched_beside_a_host_with_tls_and_a_token(train, tmp_path):
    (tmp_path / "token").write_text("s3cret\n", encoding="utf-8")
    flags = ["--gym", "CartPole-v1", "--gym-envs", 4, "--num-envs", 2, "--token-file", "token"]
    ca, certificate, key = write_certificates(tmp_path)
    flags += ["--host", "0.0.0.0", "--tls-cert", certificate, "--tls-key", key]
    command = train({"default_settings": {"summary_freq": 200}}, *flags, "--sync")
    for token in (None, "wrong"):
        with pytest.raises(RefusedError, match="token"):
            Game(command.port, tls=TLS(ca), token=token)
    with pytest.raises(ConnectionLostError):
        Game(command.port, token="s3cret", wait=0)  # in plain text
    command.wait_for("Game 2 connected")
    command.wait_for(r"CartPole-v1\. Step: 200\.")
    assert play("continuous", command.port, steps=100, tls=TLS(ca), token="s3cret").steps >= 100
    children = command.children()
    command.process.terminate()
    command.wait()
    wait_for_exit(children)
    assert "Restarting" not in command.output and "s3cret" not in command.output


def test_a_failing_environment_shows_its_error(live_trainer):
    config = {"env_settings": {"base_port": 0, "max_lifetime_restarts": 0}}
    trainer = live_trainer(config, engine=GymEngine("CartPole-v99", 1))
    with pytest.raises(EnvbridgeError, match=r"failed\.log, and ends with .*Cannot make"):
        trainer.wait()


def test_the_doctor_shows_what_a_failing_build_printed_apart_from_its_report(capfd):
    assert main(["doctor", "--json", "--gym", "CartPole-v1", "--env-args", "--typo"]) == 2
    out, err = capfd.readouterr()
    assert not out
    assert "unrecognized arguments" in err and "exited with status 2" in err
    assert "restart" not in err


def test_launched_games_take_free_ports_unless_told_otherwise():
    assert parsed("--gym", "CartPole-v1")[0].env_settings.base_port == 0
    assert parsed("--gym", "CartPole-v1", "--base-port", "7000")[0].env_settings.base_port == 7000
    assert parsed("--engine", "godot")[0].env_settings.base_port == 0
    assert parsed("--engine", "unity")[0].env_settings.base_port == 5005


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--gym CartPole-v99", "Cannot make"),
        ("--gym CartPole-v1 --env game", "one of them"),
        ("--gym CartPole-v1 --gym-envs 0", "1 or more"),
        ("--gym-envs 2", "with --gym"),
        ("--engine godot --host localhost", "envbridge_client.godot"),
        ("--engine unreal --host localhost", "envbridge_client.unreal"),
        ("--godot godot", "folder with project.godot"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, advice):
    with pytest.raises(EnvbridgeError, match=advice):
        parsed(*flags.split())
