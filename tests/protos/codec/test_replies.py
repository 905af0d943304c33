"""Replies, read back with the generated classes."""

import numpy as np
import pytest

from envbridge_protos import ActionBuffers, ActionSpec, EnvbridgeError
from envbridge_protos.codec import encode_actions, encode_quit, encode_reset, encode_welcome
from envbridge_protos.generated import communicator_objects_pb2 as pb


def rl_input(reply):
    message = pb.UnityMessageProto.FromString(reply)
    assert message.header.status == 200
    assert message.unity_input.HasField("rl_input")
    return message.unity_input.rl_input


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(("agents", "size", "branches"), [(1, 2, 0), (3, 0, 1), (200, 40, 3)])
@pytest.mark.parametrize("largest", [0, 127, 128, 20_000, -1])
def test_actions_read_back(agents, size, branches, largest, legacy):
    rng = np.random.default_rng(0)
    discrete = rng.integers(abs(largest) + 1, size=(branches, agents)).T
    discrete[-1, -1:] = largest
    actions = ActionBuffers(rng.normal(size=(size, agents)).T, discrete)
    reply = rl_input(encode_actions({"Ä?team=0": actions, "B": actions}, b"side", legacy))
    assert (reply.command, reply.side_channel) == (pb.STEP, b"side")
    for name in ("Ä?team=0", "B"):
        rows = reply.agent_actions[name].value
        assert [row.continuous_actions[:] for row in rows] == actions.continuous.tolist()
        assert [row.discrete_actions[:] for row in rows] == discrete.tolist()
        old = np.hstack([actions.continuous, discrete]).tolist() if legacy else [[]] * agents
        assert [row.vector_actions_deprecated[:] for row in rows] == old


def test_agents_without_actions_still_take_their_slots():
    reply = rl_input(encode_actions({"A": ActionSpec(0, ()).empty_action(2)}))
    assert len(reply.agent_actions["A"].value) == 2


@pytest.mark.parametrize("actions", [{}, {"A": ActionSpec(2, (3,)).empty_action(0)}])
def test_nobody_waiting_gives_no_key_but_still_an_rl_input(actions):
    assert not rl_input(encode_actions(actions)).agent_actions


def test_both_parts_need_the_same_agents():
    with pytest.raises(EnvbridgeError, match=r"'A'.*one row for each agent"):
        encode_actions({"A": ActionBuffers(np.zeros((2, 1)), np.zeros((1, 1)))})


def test_reset_and_quit():
    reset = rl_input(encode_reset(b"side"))
    assert (reset.command, reset.side_channel) == (pb.RESET, b"side")
    assert pb.UnityMessageProto.FromString(encode_quit()).header.status == 400


@pytest.mark.parametrize(("seed", "sent"), [(7, 7), (-1, -1), (2**31, -(2**31))])
def test_welcome(seed, sent):
    message = pb.UnityMessageProto.FromString(encode_welcome(seed, 3, "0.1.0"))
    welcome = message.unity_input.rl_initialization_input
    assert message.header.status == 200
    assert (welcome.seed, welcome.num_areas, welcome.package_version) == (sent, 3, "0.1.0")
    assert welcome.communication_version == "1.5.0"
    assert len(welcome.capabilities.ListFields()) == 7
