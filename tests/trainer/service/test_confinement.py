import sys

import pytest
from grpc import StatusCode

from envbridge_client.mock.launcher import write_launcher
from envbridge_trainer.service.confinement import Allowances, check_run_id, confine
from envbridge_trainer.service.errors import ServiceError
from envbridge_trainer.settings import ConfigError, RunSettings

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")


@pytest.fixture
def allowed(tmp_path):
    root = tmp_path.resolve()
    for name in ("results/old/Ball", "files", "files-private", "builds", "outside"):
        (root / name).mkdir(parents=True)
    for name in ("files/a.demo", "files-private/a.demo", "outside/a.demo"):
        (root / name).touch()
    for name in ("builds", "outside"):
        write_launcher(root / name, "continuous")
    return Allowances(root / "results", [root / "files"], [root / "builds"])


def confined(allowed, config):
    return confine(RunSettings.model_validate(config), allowed)


def denial(allowed, config):
    with pytest.raises(ServiceError) as caught:
        confined(allowed, config)
    assert caught.value.code is StatusCode.PERMISSION_DENIED
    return str(caught.value)


def every_use(path):
    behaviors = [
        {"init_path": path},
        {"trainer_type": "auto", "demo_path": path},
        {"behavioral_cloning": {"demo_path": path}},
        {"reward_signals": {"gail": {"demo_path": path}}},
    ]
    yield from ({"behaviors": {"Ball": each}} for each in behaviors)
    yield from ({"default_settings": each} for each in behaviors)
    yield {"checkpoint_settings": {"initialize_from": path}}
    yield {"env_settings": {"env_path": path}}


@pytest.mark.parametrize(
    "path", ["../outside/a.demo", "{root}/outside/mock_game", "{root}/files-private/a.demo", ".."]
)
def test_no_path_leads_outside(allowed, path):
    for config in every_use(path.format(root=allowed.results.parent)):
        assert "outside the folders" in denial(allowed, config)


@needs_links
def test_no_link_leads_outside(allowed):
    outside = allowed.results.parent / "outside"
    for folder in (allowed.results, *allowed.files, *allowed.builds):
        (folder / "link").symlink_to(outside)
        (folder / "holder").mkdir()
        (folder / "holder" / "b.demo").symlink_to(outside / "a.demo")
    for path in ("link/a.demo", "link/mock_game", "holder"):
        for config in every_use(path):
            denial(allowed, config)
    for run_id in ("link", "holder"):
        denial(allowed, {"checkpoint_settings": {"run_id": run_id}})
    (allowed.builds[0] / "game.x86_64").symlink_to(outside / "mock_game")
    if sys.platform == "linux":
        denial(allowed, {"env_settings": {"env_path": "game"}})


def test_allowed_paths_become_absolute(allowed):
    settings = confined(
        allowed,
        {
            "behaviors": {
                "Ball": {"init_path": "a.pt", "behavioral_cloning": {"demo_path": "a.demo"}}
            },
            "checkpoint_settings": {"initialize_from": "old", "results_dir": "elsewhere"},
            "env_settings": {"env_path": next(allowed.builds[0].iterdir()).name, "base_port": 80},
        },
    )
    ball = settings.behaviors["Ball"]
    assert ball.init_path == str(allowed.results / "old" / "Ball" / "a.pt")
    assert ball.behavioral_cloning.demo_path == str(allowed.files[0] / "a.demo")
    assert settings.checkpoint_settings.results_dir == str(allowed.results)
    assert settings.checkpoint_settings.initialize_from == str(allowed.results / "old")
    assert settings.env_settings.env_path == str(next(allowed.builds[0].iterdir()))
    assert settings.env_settings.base_port == 0
    assert confine(settings, allowed) == settings


def test_auto_still_chooses_every_key_that_a_confined_config_leaves_out(allowed):
    given = {"trainer_type": "auto", "demo_path": "a.demo", "network_settings": {"hidden_units": 8}}
    before = RunSettings.model_validate({"default_settings": given})
    after = confine(before, allowed).default_settings.written()
    assert after == before.default_settings.written() | {
        "demo_path": str(allowed.files[0] / "a.demo")
    }


def test_a_refusal_tells_nothing_of_what_lies_behind_backslashes(allowed):
    config = {"env_settings": {"env_path": "..\\outside\\absent"}}
    assert "outside the folders" in denial(allowed, config)


def test_programs_arguments_and_higher_limits_need_the_operators_word(allowed):
    env = {"env_path": str(next(allowed.builds[0].iterdir()))}
    assert "--allow-builds" in denial(Allowances(allowed.results), {"env_settings": env})
    with_arguments = {"env_settings": env | {"env_args": ["-logFile", "anywhere"]}}
    assert "--allow-env-args" in denial(allowed, with_arguments)
    trusting = Allowances(allowed.results, builds=allowed.builds, env_args=True)
    assert confined(trusting, with_arguments).env_settings.env_args == ("-logFile", "anywhere")
    assert "num_envs" in denial(allowed, {"env_settings": env | {"num_envs": 10_000}})
    assert "limits.games" in denial(allowed, {"limits": {"games": 10_000}})
    assert confined(allowed, {"limits": {"games": 2}}).limits.games == 2


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", "a\\b", "C:x", ".hidden", "nul", "a\n", "a" * 200]
)
def test_a_run_id_is_a_plain_name(name):
    check_run_id("Ball 3D-v1.2_é")
    with pytest.raises(ConfigError):
        check_run_id(name)
