"""Conversations recorded between Unity's C# package and ML-Agents."""

import base64
import json

import numpy as np
import pytest

from envbridge_protos.codec import GameDecoder, Goodbye, Hello, Ready, decoder

FLOATS = [
    *("behaviors", "buffer_goal", "camera_raw", "camera_raw_v2", "continuous", "continuous_v2"),
    *("groups", "hybrid", "hybrid_v2", "on_demand", "quit_by_game", "quit_by_trainer"),
    "side_channels",
]
PICTURES = ["camera_png", "camera_png_v2", "camera_stacked_wide"]


def load(shared, name):
    folder = shared / "real" / "transcripts"
    lines = (folder / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    expected = json.loads((folder / f"{name}.expected.json").read_text(encoding="utf-8"))
    return [base64.b64decode(json.loads(line)["request"]) for line in lines], expected


def check_batch(batch, expected):
    assert batch.agent_id.tolist() == expected["ids"]
    assert batch.group_id.tolist() == expected["group_ids"]
    assert batch.reward.tolist() == pytest.approx(expected["rewards"])
    assert batch.group_reward.tolist() == pytest.approx(expected["group_rewards"])
    if not len(batch):
        return
    for array, wanted in zip(batch.obs, expected["observations"], strict=True):
        wanted = wanted.get("scene", wanted)
        values = array.astype(np.float64).ravel()
        assert list(array.shape) == wanted["shape"]
        assert values.sum() == pytest.approx(wanted["sum"], rel=1e-6)
        if array.ndim > 2:
            weights = 1 + np.arange(values.size) ** 2 % 251
            assert weights @ values == pytest.approx(wanted["weighted_sum"], rel=1e-6)


@pytest.mark.parametrize("name", FLOATS + PICTURES)
def test_transcript_decodes_to_its_expected_values(shared, name):
    requests, expected = load(shared, name)
    game = GameDecoder()
    assert isinstance(game.decode(requests[0]), Hello)
    assert isinstance(game.decode(requests[1]), Ready)
    announced = {}
    for number in range(2, len(requests)):
        step, wanted = game.decode(requests[number]), expected["exchanges"][number]
        if wanted["status"] != 200:
            assert isinstance(step, Goodbye)
            continue
        announced |= dict.fromkeys(step.announced, number)
        busy = {
            behavior: batches
            for behavior, batches in wanted["behaviors"].items()
            if batches["decision"]["ids"] or batches["terminal"]["ids"]
        }
        assert step.behaviors.keys() == busy.keys()
        for behavior, (decisions, terminals, _) in step.behaviors.items():
            check_batch(decisions, busy[behavior]["decision"])
            check_batch(terminals, busy[behavior]["terminal"])
            assert terminals.interrupted.tolist() == busy[behavior]["terminal"]["interrupted"]
            if len(decisions):
                masks = decisions.action_mask and np.hstack(decisions.action_mask).tolist()
                assert masks == busy[behavior]["decision"]["masks"]
    assert announced.keys() == expected["specs"].keys()
    for behavior, wanted in expected["specs"].items():
        sensors, actions = game.specs[behavior]
        assert announced[behavior] == wanted["announced_in"]
        assert actions == (wanted["continuous"], tuple(wanted["branches"]))
        assert [(sensor.name, sensor.observation_type.value) for sensor in sensors] == [
            (sensor["name"], sensor["observation_type"]) for sensor in wanted["observations"]
        ]


@pytest.mark.parametrize("name", FLOATS)
def test_unitys_own_floats_take_the_fast_path(shared, name, monkeypatch):
    monkeypatch.setattr(decoder, "decode_entries", lambda *_: pytest.fail("took the plain path"))
    game = GameDecoder()
    for request in load(shared, name)[0]:
        game.decode(request)
    assert game.specs
