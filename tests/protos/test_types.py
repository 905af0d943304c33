"""Specs, actions, steps and names, as users' scripts handle them."""

import pickle

import numpy as np
import pytest

from envbridge_protos import ActionBuffers, ActionSpec, DecisionSteps, EnvbridgeError, rpc
from envbridge_protos.generated import communicator_objects_pb2, envbridge_bridge_pb2
from envbridge_protos.names import full_behavior_name, split_behavior_name
from tests.protos.wire import entry, floats, steps


def test_action_spec_kinds():
    specs = ActionSpec.create_continuous(2), ActionSpec.create_discrete([3]), ActionSpec(2, (3,))
    assert [spec.is_continuous() for spec in specs] == [True, False, False]
    assert [spec.is_discrete() for spec in specs] == [False, True, False]
    assert str(ActionSpec.create_hybrid(2, [3])) == "Continuous: 2, Discrete: (3,)"


def test_random_actions_cover_their_ranges():
    np.random.seed(0)
    actions = ActionSpec(1, (2, 4)).random_action(200)
    assert [set(column) for column in actions.discrete.T.tolist()] == [{0, 1}, {0, 1, 2, 3}]
    assert -1 <= actions.continuous.min() < -0.9 < 0.9 < actions.continuous.max() <= 1


def test_a_missing_part_has_width_zero_and_shapes_are_checked():
    actions = ActionBuffers(discrete=np.ones((2, 1)))
    assert (actions.continuous.shape, actions.discrete.dtype) == ((2, 0), np.int32)
    assert ActionSpec(0, (3,)).validate(actions, 2) is actions
    with pytest.raises(EnvbridgeError, match=r"continuous.*\(2, 0\).*\(2, 1\)"):
        ActionSpec(1, (3,)).validate(actions, 2)
    with pytest.raises(EnvbridgeError, match="two axes"):
        actions.add_continuous(np.zeros(2))


def test_steps_are_a_mapping_by_agent_id():
    decisions, terminals, _ = steps(
        entry(9, floats([1]), reward=3, action_mask=[1, 0, 0, 0, 1]),
        entry(4, floats([2]), done=True, max_step_reached=True),
    )
    assert (9 in decisions, 0 in decisions, decisions.get(4)) == (True, False, None)
    assert (decisions[9].reward, decisions[9].obs[0].tolist()) == (3, [1])
    assert [mask.tolist() for mask in decisions[9].action_mask] == [[1, 0], [0, 0, 1]]
    assert terminals[4].interrupted


def test_obs_is_writable_float32_whatever_the_storage():
    decisions = steps(entry(1, floats([2]), floats(np.ones((1, 1, 1))))).decisions
    assert decisions.compact_obs[1].tolist() == [[[[255]]]]
    for array, value in zip(decisions.obs, (2, 1), strict=True):
        assert (array.dtype, array.item(), array.flags.writeable) == (np.float32, value, True)


def test_masks_given_per_branch_are_joined():
    masks = [np.array([[True]]), np.array([[False, True]])]
    batch = DecisionSteps([], np.zeros(1), np.array([5]), masks, [0], np.zeros(1))
    assert batch.forbidden.tolist() == [[True, False, True]]


@pytest.mark.parametrize("name", ["My Behavior", "a?b#c/../\n", "x?team=1", ""])
def test_names_are_never_unescaped(name):
    assert split_behavior_name(full_behavior_name(name, -2)) == (name, -2)


def test_a_bare_name_is_in_team_zero():
    assert split_behavior_name("Old?team=x") == ("Old?team=x", 0)


def test_method_paths_are_those_of_the_proto_files():
    paths = [
        f"/{service.full_name}/{method.name}"
        for module in (communicator_objects_pb2, envbridge_bridge_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]
    assert paths == [rpc.EXCHANGE_METHOD, rpc.PLAY_METHOD]


def test_generated_messages_can_cross_processes():
    assert pickle.loads(pickle.dumps(entry(3))).id == 3
