"""Unity's and users' own configs resolve as they do in ML-Agents."""

import copy
import json

import pytest
import yaml

from envbridge_trainer.settings import ConfigError, dump_config, parse_config, read_config
from tests.support import SHARED, needs_shared

pytestmark = needs_shared

REAL = SHARED / "real"
EXPECTED = (
    json.loads((REAL / "expected.json").read_text(encoding="utf-8"))["configs"]
    if REAL.is_dir()
    else {}
)
# These give num_epoch two values, of which ML-Agents silently takes the last.
REPEAT_A_KEY = {"thesis_gail_bc_curiosity_rnd_memory.yaml", "thesis_rnd_threaded.yaml"}
# Runs saved these with `force: true`, with which ML-Agents would overwrite the run.
SAVED_WITH_FORCE = {"colony_dump_poca_crlf.yaml", "shooter_dump_curriculum_samplers.yaml"}


@pytest.mark.parametrize("name", [name for name in EXPECTED if EXPECTED[name]["cli_accepted"]])
@pytest.mark.slow
def test_resolves_as_in_ml_agents(name, caplog, tmp_path):
    path = REAL / name
    if path.name in REPEAT_A_KEY:
        with pytest.raises(ConfigError, match=r"num_epoch: repeated key\. Line 12 and line 14 "):
            read_config(path)
        lines = path.read_bytes().splitlines(keepends=True)
        path = tmp_path / path.name
        path.write_bytes(b"".join(lines[:11] + lines[12:]))
    settings = read_config(path)
    dumped = dump_config(settings)
    expected = copy.deepcopy(EXPECTED[name]["resolved"])
    if path.name in SAVED_WITH_FORCE:
        assert expected["checkpoint_settings"]["force"] and "force: is ignored" in caplog.text
        expected["checkpoint_settings"]["force"] = False
    assert yaml.safe_load(dumped) == expected
    ignored = [line.split(": ")[1] for line in caplog.messages if "unknown key, ignored" in line]
    assert ignored == EXPECTED[name]["keys_silently_ignored"]
    assert parse_config(dumped) == settings


@pytest.mark.parametrize("name", [name for name in EXPECTED if not EXPECTED[name]["cli_accepted"]])
def test_is_refused_as_in_ml_agents(name):
    with pytest.raises(ConfigError, match=r"\.yaml:\d+: behaviors\."):
        read_config(REAL / name)
