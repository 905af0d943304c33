import json

import pytest

from envbridge_client import ConnectionLostError
from envbridge_client.mock.replay import replay
from envbridge_protos import ActionBuffers, ProtocolError
from envbridge_protos.game_codec import encode_hello, encode_ready
from envbridge_protos.generated import communicator_objects_pb2 as pb
from envbridge_protos.recording import Exchange, RecordingError, RecordingWriter, read_recording
from envbridge_trainer.cli import main
from tests.client.scripted import ScriptedTrainer, reply
from tests.protos.test_transcripts import FLOATS, PICTURES
from tests.support import free_port

TINY = {
    "hyperparameters": {"batch_size": 4, "buffer_size": 8, "num_epoch": 1},
    "network_settings": {"hidden_units": 8, "num_layers": 1, "vis_encode_type": "fully_connected"},
    "time_horizon": 2,
}


@pytest.mark.parametrize("name", FLOATS + PICTURES)
def test_unitys_conversations_train_a_live_trainer(shared, live_trainer, name):
    folder = shared / "real" / "transcripts"
    assert len(list(folder.glob("*.jsonl"))) == len(FLOATS + PICTURES)
    expected = json.loads((folder / f"{name}.expected.json").read_text(encoding="utf-8"))
    decisions = [
        len(behavior["decision"]["ids"])
        for exchange in expected["exchanges"]
        for behavior in exchange.get("behaviors", {}).values()
    ]
    trainer = live_trainer({"default_settings": TINY})
    report = replay(folder / f"{name}.jsonl", trainer.port)
    assert (report.ended, report.exchanges) == ("recording", len(expected["exchanges"]))
    assert report.steps == sum(decisions)
    learned = trainer.status().behaviors
    assert {each.name for each in learned} == {full.split("?")[0] for full in expected["specs"]}
    assert any(each.updates for each in learned)
    trainer.stop()
    assert all(trainer.model(each.name).exists() for each in learned)


@pytest.fixture
def recording(tmp_path):
    """Two agents ask twice, with choice 1 of 3 masked. A third behavior never has an entry."""
    step = pb.UnityMessageProto(header=pb.HeaderProto(status=200))
    step.unity_output.rl_output.agentInfos["Idle"].SetInParent()
    for agent in range(2):
        entries = step.unity_output.rl_output.agentInfos["A"].value
        entry = entries.add(id=agent, action_mask=[False, True, False])
        entry.observations.add(shape=[1]).float_data.data.append(0.5)
    later = step.SerializeToString()
    brain = step.unity_output.rl_initialization_output.brain_parameters.add(brain_name="A")
    brain.action_spec.num_continuous_actions = 1
    brain.action_spec.discrete_branch_sizes.append(3)
    writer = RecordingWriter(tmp_path / "game.jsonl")
    for request in (encode_hello(), encode_ready(), step.SerializeToString(), later):
        writer.add(Exchange(request))
    writer.close()
    return tmp_path / "game.jsonl"


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (reply(actions={"A": [([0], [0])]}), "1 actions for the 2 agents"),
        (reply(actions={"Idle": []}), "never asked"),
        (reply(actions={"A": [([0], [0]), ([0], [1])]}), "Agent 1 .* masked"),
        (reply(actions={"A": [([0], [3])] * 2}), "of size 3"),
        (reply(actions={"A": [([float("nan")], [0])] * 2}), "not finite"),
        (pb.UnityMessageProto(header=pb.HeaderProto(status=200)), "no rl_input"),
        (reply(side_channel=b"torn"), "Side-channel"),
        (reply(side_channel=bytes(2**22)), "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_that_would_break_the_game_is_caught(recording, answer, words):
    trainer = ScriptedTrainer({1: answer})
    try:
        with pytest.raises(ProtocolError, match=f"Exchange 3 .*{words}"):
            replay(recording, trainer.port)
    finally:
        trainer.stop()


def test_a_replay_ends_with_its_trainer(recording, scripted_trainer):
    leaving, quitting = scripted_trainer(), scripted_trainer()
    quitting.quit()
    assert replay(recording, quitting.port).ended == "trainer"
    assert replay(recording, leaving.port, on_exchange=lambda _: leaving.stop()).exchanges == 1
    with pytest.raises(ConnectionLostError):
        replay(recording, free_port(), wait=0)


def test_the_command(recording, scripted_trainer, capsys):
    trainer = scripted_trainer(ActionBuffers([[0]], [[2]]))
    assert main(["mock", "--replay", str(recording), "--port", str(trainer.port), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 4
    for flags in ([], ["hybrid", "--replay", "x"], ["--replay", "x", "--steps", "1"]):
        assert main(["mock", *flags]) == 2
        assert "--replay" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recording_survives_mail_and_a_crash(recording, encoding, caplog):
    exchanges, text = read_recording(recording), recording.read_text(encoding="utf-8")
    recording.write_bytes(text.replace("\n", "\r\n\r\n").encode(encoding))
    assert read_recording(recording) == exchanges
    recording.write_bytes(text[:-9].encode(encoding))
    assert read_recording(recording) == exchanges[:-1]
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no exchange"),
        ("behaviors:\n", "line 1"),
        ('{"request": ""}\n{"request": "?"}\n', "line 2"),
        ('{"request": ""}\n7\n', "line 2"),
        ('{"format": "envbridge-recording", "version": 2}\n', "Upgrade"),
    ],
)
def test_a_bad_recording_is_explained(tmp_path, text, words):
    (tmp_path / "bad").write_text(text, encoding="utf-8")
    with pytest.raises(RecordingError, match=words):
        read_recording(tmp_path / "bad")
