"""After a change that takes nothing away, every network gives what it gave before."""

import pytest
import torch
from torch.testing import assert_close

from envbridge_protos.specs import ActionName, NamedActions
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.networks import Actions, Policy
from envbridge_trainer.networks.group_critic import GroupmateBatch
from envbridge_trainer.networks.growth import Growth, TransferError
from envbridge_trainer.networks.matching import Change
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.policies import behavior, disturbed, network, observations, sensor, used_policy

ROWS = 12
SELF, FOES, GRID = sensor(3, name="self"), sensor(4, 2, name="foes"), sensor(2, 5, 5, name="grid")
GOAL = sensor(2, goal=True, name="goal")
OLD = behavior(SELF, FOES, GRID)


def longer(each, by=2):
    return each._replace(shape=(each.shape[0] + by, *each.shape[1:]))


def as_old(obs, spec, old):
    """The earlier sensors' values, found by name. Added entities are left absent."""
    seen = {each.name: x for each, x in zip(spec.observation_specs, obs, strict=True)}
    return [seen[each.name][(..., *map(slice, each.shape))] for each in old.observation_specs]


def trained(spec, trainer_type, **settings):
    settings = {"hidden_units": 8, "normalize": True, "vis_encode_type": "match3"} | settings
    config = {"trainer_type": trainer_type, "hyperparameters": {"buffer_size": 2000}}
    settings["traces"] = trainer_type == "dsac"
    algorithm = make_algorithm(
        spec,
        BehaviorSettings.model_validate(config | {"network_settings": settings}),
        torch.device("cpu"),
    )
    for part in modules(algorithm).values():
        disturbed(part)
    algorithm.policy.normalizer.update([2 * x + 1 for x in observations(spec, 20)])
    if algorithm.policy.traces:
        algorithm.policy.traces.gate.fill_(1)
    return algorithm


def modules(algorithm):
    return {k: x for k, x in algorithm.networks.items() if isinstance(x, torch.nn.Module)}


def carried(old, spec, trainer_type, **settings):
    new = trained(spec, trainer_type, **settings)
    growth = Growth(old.policy, new.policy)
    for name, part in modules(new).items():
        growth.load(old.networks[name].state_dict(), part)
    return new


@torch.no_grad()
def outputs(algorithm, steps, actions):
    """Of the policy and each critic at the second step, so that memory counts."""
    policy, parts = algorithm.policy, algorithm.networks
    memory = policy.forward(steps[0])[1]
    inputs, distribution = (
        policy.inputs(steps[1], memory)[0],
        policy.forward(steps[1], None, memory)[0],
    )
    values = []
    if "critics" in parts:
        state = policy.body.sensors(inputs)[0]
        values = [parts[name](state, actions)[0] for name in ("critics", "critics_target")]
    elif "q" in parts:
        q = parts["q"](parts["q"].encode(inputs), actions.continuous)
        values = [q[..., 0, :3], parts["value"](inputs)[0], parts["value_target"](inputs)[0]]
    elif hasattr(parts["critic"], "doing"):
        mates = torch.arange(ROWS).roll(1).unsqueeze(1)
        values = [parts["critic"](inputs, GroupmateBatch(inputs, actions), mates)[0]]
    else:
        values = [parts["critic"](inputs)[0]]
    return distribution, values


def assert_same_outputs(old, new):
    before, now = old.policy.spec, new.policy.spec
    steps = [observations(now, ROWS) for _ in range(2)]
    for obs in steps:
        for each, x in zip(now.observation_specs, obs, strict=True):
            if each.name == "foes":
                x[:, 4:] = 0
                x[:, :, 0] += x[:, :, 0].sign()  # so that no row is small enough to be padding
    size, branches = before.action_spec
    continuous = torch.rand(ROWS, now.action_spec.continuous_size)
    discrete = torch.randint(2, (ROWS, now.action_spec.discrete_size))
    kept = Actions(continuous[:, :size], discrete[:, : len(branches)])
    was, old_values = outputs(old, [as_old(obs, now, before) for obs in steps], kept)
    acts, values = outputs(new, steps, Actions(continuous, discrete))
    assert_close(values, old_values, atol=1e-4, rtol=1e-4)
    assert_close(acts.mode().continuous[:, :size], was.mode().continuous, atol=1e-4, rtol=1e-4)
    assert not acts.mode().continuous[:, size:].any()
    for i, probs in enumerate(acts.branch_probs()):
        earlier = was.branch_probs()[i] if i < len(branches) else torch.ones(ROWS, 1)
        assert_close(probs[:, : earlier.shape[1]], earlier, atol=2e-3, rtol=0)


GROWN = {
    "values": behavior(longer(SELF), FOES, GRID),
    "a sensor in front": behavior(sensor(2, name="fuel"), SELF, FOES, GRID),
    "another order": behavior(GRID, FOES, SELF),
    "a camera": behavior(SELF, sensor(3, 30, 30, name="eye"), FOES, GRID),
    "entities": behavior(SELF, sensor(6, 3, name="foes"), GRID),
    "channels": behavior(SELF, FOES, longer(GRID)),
    "actions": behavior(SELF, FOES, GRID, continuous=3, branches=(5, 2, 2)),
}


@pytest.mark.parametrize("trainer_type", ["dsac", "ppo", "sac", "poca"])
@pytest.mark.parametrize("change", GROWN)
def test_the_policy_and_every_critic_start_as_they_were(trainer_type, change):
    torch.manual_seed(0)
    old = trained(OLD, trainer_type)
    assert_same_outputs(old, carried(old, GROWN[change], trainer_type))


@pytest.mark.parametrize("trainer_type", ["dsac", "ppo", "sac", "poca"])
@pytest.mark.parametrize(
    ("before", "now"),
    [
        (behavior(SELF, continuous=0), behavior(SELF, FOES, continuous=1)),
        (behavior(GRID, continuous=0, branches=[3]), behavior(SELF, GRID, branches=[3, 4])),
        (behavior(FOES), behavior(FOES, SELF)),
        (behavior(SELF, GOAL), behavior(longer(SELF), longer(GOAL))),
    ],
    ids=["entities and continuous", "first vector", "context", "goal"],
)
def test_the_first_of_a_kind_is_added(trainer_type, before, now):
    torch.manual_seed(0)
    old = trained(before, trainer_type)
    new = carried(old, now, trainer_type)
    assert_same_outputs(old, new)


@pytest.mark.parametrize("settings", [{"num_layers": 1}, {"memory": {"memory_size": 8}}])
def test_a_goal_sensor_comes_and_goes(settings):
    old = trained(behavior(SELF), "ppo", **settings)
    with_goal = carried(old, behavior(GOAL, longer(SELF)), "ppo", **settings)
    assert_same_outputs(old, with_goal)
    assert_same_outputs(old, carried(with_goal, behavior(SELF), "ppo", **settings))


@pytest.mark.parametrize("trainer_type", ["dsac", "ppo", "sac", "poca"])
@pytest.mark.parametrize("change", GROWN)
def test_removing_what_was_added_gives_the_first_networks_back(trainer_type, change):
    old = trained(OLD, trainer_type)
    assert_same_outputs(old, carried(carried(old, GROWN[change], trainer_type), OLD, trainer_type))


@pytest.mark.parametrize("trainer_type", ["dsac", "ppo", "sac", "poca"])
def test_every_kind_of_sensor_and_action_can_go(trainer_type):
    old = trained(OLD, trainer_type)
    for spec in behavior(SELF, branches=()), behavior(GRID, continuous=0), behavior(FOES):
        policy = carried(old, spec, trainer_type).policy
        assert policy.forward(observations(spec, 2))[0].entropy().isfinite().all()


ROW = sensor(42, name="row")


@pytest.mark.parametrize(
    "now",
    [
        behavior(sensor(30, name="hand"), longer(SELF), GRID, ROW),
        behavior(ROW, SELF, longer(GRID), continuous=3, branches=(5, 2, 2)),
    ],
    ids=["sensors", "channels and actions"],
)
def test_a_policy_that_reads_boards_starts_as_it_was(now):
    torch.manual_seed(0)
    old = trained(behavior(ROW, SELF, GRID), "dsac", boards=True)
    assert_same_outputs(old, carried(old, now, "dsac", boards=True))


def test_a_longer_board_keeps_its_cells_and_one_that_is_no_board_any_more_is_told():
    old = used_policy(behavior(ROW, SELF), compact=True, boards=True)

    def grown(by):
        new = used_policy(behavior(longer(ROW, by), SELF), compact=True, boards=True)
        (growth := Growth(old, new)).load(old.state_dict(), new)
        return new, growth.change.notes[-1]

    (new, note), (row, own) = grown(7), observations(old.spec, ROWS)
    assert_close(
        new([torch.cat([row, torch.zeros(ROWS, 7)], 1), own])[0].encoding,
        old([row, own])[0].encoding,
    )
    assert "its new values count as cells at once" in note
    assert grown(300)[1].startswith("'row' is no longer read as a game board")


def test_a_grid_that_widens_keeps_its_cells_around_the_center():
    before, now = behavior(GRID), behavior(sensor(2, 9, 7, name="grid"))
    old = used_policy(before, vis_encode_type="match3")
    Growth(old, new := Policy(now, old.settings)).load(old.state_dict(), new)
    (wide,) = observations(now, ROWS)
    assert_close(new([wide])[0].encoding, old([wide[:, :, 2:7, 1:6]])[0].encoding)


def test_a_sharper_camera_shows_a_compact_policy_the_same():
    before, now = (behavior(sensor(3, side, side, name="eye")) for side in (20, 40))
    old, new = (used_policy(spec, compact=True) for spec in (before, now))
    Growth(old, new).load(old.state_dict(), new)
    (image,) = observations(before, ROWS)
    sharper = image.repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert_close(new([sharper])[0].encoding, old([image])[0].encoding, atol=1e-4, rtol=0)


def test_new_inputs_are_normalized_after_one_batch_however_old_the_rest():
    old = used_policy(behavior(sensor(1)), normalize=True)
    old.state_dict()["normalizer.0.count"].fill_(10**9)
    Growth(old, new := Policy(behavior(sensor(2)), old.settings)).load(old.state_dict(), new)
    batch = 40 + 20 * torch.randn(2000, 2)
    new.normalizer.update([batch])
    assert new.normalizer([batch])[0][:, 1].std().item() == pytest.approx(1, abs=0.02)
    means = (each.state_dict()["normalizer.0.mean"][0] for each in (old, new))
    assert_close(*means, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        (behavior(SELF), {"hidden_units": 8}, r"was \[16, 3\] and is now \[8, 3\]"),
        (behavior(SELF), {"num_layers": 1}, r"was \[16, 16\] and is now absent"),
        (behavior(SELF), {"normalize": True}, r"was absent and is now \[3\]"),
        (behavior(longer(SELF)), {"normalize": True}, r"was absent and is now \[5\]"),
        (behavior(FOES), {}, r"none of those sensors"),
    ],
)
def test_another_network_is_refused_and_left_as_it_was(spec, settings, message):
    old, new = used_policy(behavior(SELF)), Policy(spec, network(**settings))
    before = {key: x.clone() for key, x in new.state_dict().items()}
    with pytest.raises(TransferError, match=message):
        Growth(old, new).load(old.state_dict(), new)
    assert_close(new.state_dict(), before)


def named(spec, *names):
    """Each name is (name, is a choice, column)."""
    actions = NamedActions.of(spec.action_spec, (ActionName(*each) for each in names))
    return spec._replace(action_spec=actions)


def places(before, now, gradation=None):
    specs = (
        named(behavior(each, branches=(), continuous=1), ("a", False, 0)) for each in (before, now)
    )
    change = Change(*specs, gradation)
    return change.sensors[0][1].where.tolist(), " ".join(change.notes)


def test_unitys_vector_is_found_although_its_name_has_its_size():
    before = sensor(4, name="StackingSensor_size2_VectorSensor_size2")
    where, notes = places(before, sensor(9, name="StackingSensor_size3_VectorSensor_size3"))
    assert where == [3, 4, 6, 7]
    assert "'VectorSensor' has 3 values, not 2. The last is taken to be new." in notes
    assert places(before, sensor(1, name="VectorSensor_size1"))[0] == [0, -1, 0, -1]


def test_more_rays_keep_their_angles():
    before, now = (sensor(3 * rays, name="RayPerceptionSensor") for rays in (5, 9))
    where, notes = places(before, now)
    assert where[::3] == [3 * ray for ray in (0, 3, 4, 7, 8)]
    assert "4 Rays Per Direction, not 2" in notes
    assert places(sensor(3, name="wall_rays"), sensor(9, name="wall_rays"))[0] == [1, 4, 7]
    assert places(sensor(3, name="array"), sensor(9, name="array"))[0] == [0, 1, 2]


def test_the_earlier_values_tell_new_tags_from_new_rays():
    """21 values are 7 rays of 3 or 3 of 7, and 35 are 7 of 5 or 5 of 7."""
    before, now = (sensor(size, name="RayPerceptionSensor") for size in (21, 35))
    where, notes = places(before, now, {0: torch.tensor([0, 0, 0.15] * 7)})
    assert where[:6] == [0, 3, 4, 5, 8, 9]
    assert "7 rays. It has 3 tags, not 1." in notes
    assert "2 Rays Per" in places(before, now, {0: torch.tensor(([0] * 6 + [0.15]) * 3)})[1]


def test_actions_are_matched_by_name():
    moves = ("move", False, 0), ("move", False, 1)
    before = named(behavior(SELF), *moves, ("jump", True, 1), ("gear", True, 0))
    now = named(
        behavior(SELF, continuous=3, branches=(2, 4, 2)),
        *[("move", False, 1), ("move", False, 2), ("aim", False, 0)],
        *[("jump", True, 2), ("gear", True, 1), ("dash", True, 0)],
    )
    change = Change(before, now)
    assert change.continuous.where.tolist() == [1, 2]
    assert change.choices.where.tolist() == [2, 3, 4, 6, 7]
    assert change.new_choices() == [([0], [1]), ([2, 3, 4], [5])]
    assert change.notes == [
        "'aim' is new. A value of 0 is taken to do nothing.",
        "'gear' has 4 choices, not 3. The last is taken to be new.",
        "'dash' is new. Its choice 0 is taken to do nothing.",
    ]
    assert not change.takes_away and Change(now, before).takes_away


def test_what_has_no_name_is_matched_by_size_and_order_and_the_guess_is_told():
    before = behavior(sensor(3), sensor(5), branches=(3, 2))
    change = Change(before, behavior(sensor(3), sensor(1), sensor(5), branches=(3, 4, 2)))
    assert [j for j, _ in change.sensors.values()] == [0, 2]
    assert change.kept_branches == {0: 0, 1: 2}
    assert "sensor 2 'sensor' is taken to be the earlier sensor 1 'sensor'." in change.notes
    assert any(note.startswith("discrete branch 1 is taken to be new") for note in change.notes)


def test_a_new_name_alone_changes_nothing_but_a_new_order_does():
    a, b, c = (sensor(3, name=name) for name in "abc")
    assert Change(behavior(a, b), behavior(a, c)).is_identity
    assert not Change(behavior(a, b), behavior(b, c)).is_identity
