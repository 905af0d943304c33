import argparse

import pytest

from envbridge_protos.errors import EnvbridgeError
from envbridge_trainer.run.naming import with_run_id
from envbridge_trainer.run.options import RunOptions
from envbridge_trainer.service.confinement import Allowances
from envbridge_trainer.service.service import Service, ServiceOptions
from envbridge_trainer.settings import add_flags, parse_config
from envbridge_trainer.storage.folder import RunFolder, RunLock
from tests.support import settings_from


def trained(results, name, max_steps=1):
    (results / name / "Ball").mkdir(parents=True)
    (results / name / "Ball.onnx").touch()
    (results / name / "configuration.yaml").write_text(
        f"default_settings: {{max_steps: {max_steps}}}"
    )


def chosen(results, *flags):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    args = parser.parse_args([*map(str, flags), "--results-dir", str(results)])
    return with_run_id(settings_from(args))


def name(results, *flags):
    return chosen(results, *flags).checkpoint_settings.run_id


def test_a_taken_default_name_gets_the_next_number(tmp_path):
    assert name(tmp_path) == "ppo"
    with RunLock(RunFolder(tmp_path / "ppo")):
        assert name(tmp_path) == "ppo-2"
    assert name(tmp_path) == "ppo"
    trained(tmp_path, "ppo-9")
    assert name(tmp_path) == "ppo-10"
    assert name(tmp_path, "--run-id", "ppo") == "ppo"


def test_force_replaces_only_a_run_that_is_named(tmp_path):
    trained(tmp_path, "ppo")
    bare = chosen(tmp_path, "--force").checkpoint_settings
    assert (bare.run_id, bare.force) == ("ppo-2", False)
    named = chosen(tmp_path, "--force", "--run-id", "ppo").checkpoint_settings
    assert (named.run_id, named.force) == ("ppo", True)


@pytest.mark.parametrize("flag", ["--resume", "--inference", "--set=checkpoint_settings.resume=on"])
def test_a_bare_resume_never_guesses(tmp_path, flag):
    trained(tmp_path, "ppo-2", max_steps=2)
    only = chosen(tmp_path, flag)
    assert (only.checkpoint_settings.run_id, only.default_settings.max_steps) == ("ppo-2", 2)
    trained(tmp_path, "ppo")
    for config in ([], [tmp_path / "ppo" / "configuration.yaml"]):
        with pytest.raises(EnvbridgeError, match=r"ppo-2, ppo\. .* --run-id ppo-2"):
            chosen(tmp_path, *config, flag)
    assert name(tmp_path, flag, "--run-id", "ppo") == "ppo"


def test_a_bare_resume_does_not_pass_over_a_run_that_was_killed_before_it_saved(tmp_path):
    trained(tmp_path, "ppo")
    (killed := RunFolder(tmp_path / "ppo-2").heartbeat).parent.mkdir(parents=True)
    killed.touch()
    with pytest.raises(EnvbridgeError, match="ppo-2, ppo"):
        chosen(tmp_path, "--resume")


def test_the_service_does_not_replace_a_run_that_was_not_named(tmp_path):
    trained(tmp_path, "ppo")
    service = Service(ServiceOptions(Allowances(tmp_path), RunOptions(), first_port=0))
    files = {path: path.read_bytes() for path in (tmp_path / "ppo").rglob("*") if path.is_file()}
    with service.running():
        assert service.submit(parse_config("", force=True)).record.run_id == "ppo-2"
        with pytest.raises(EnvbridgeError, match="--force --run-id ppo"):
            service.submit(parse_config("", force=True), trusted=True)
    assert files and all(path.read_bytes() == data for path, data in files.items())
