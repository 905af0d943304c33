import logging

import numpy as np
import pytest
import torch
from pytest import approx

from envbridge_trainer.algorithms import descent, experience_replay
from envbridge_trainer.algorithms import dsac as module
from envbridge_trainer.algorithms.factory import make_algorithm
from envbridge_trainer.graphs.tape.replay import Tape
from envbridge_trainer.networks import Actions
from envbridge_trainer.settings import BehaviorSettings
from tests.trainer.algorithms.segments import finish, make_segments
from tests.trainer.policies import behavior, sensor

CPU = torch.device("cpu")
SPEC = behavior(sensor(3))


def dsac(spec=SPEC, traces=False, boards=False, gamma=0.99, **hyperparameters):
    torch.manual_seed(0)
    settings = {
        "trainer_type": "dsac",
        "hyperparameters": {"batch_size": 32, "buffer_size": 2000, "buffer_init_steps": 100}
        | hyperparameters,
        "reward_signals": {"extrinsic": {"gamma": gamma}},
        "network_settings": {
            "hidden_units": 32,
            "normalize": True,
            "traces": traces,
            "boards": boards,
        },
    }
    return make_algorithm(spec, BehaviorSettings.model_validate(settings), CPU)


def learn(algorithm, updates):
    return [finish(algorithm.update(0))[1] for _ in range(updates)][-1]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [0.001, 1000])
def test_it_finds_the_best_allowed_action_whatever_the_rewards_size(unit):
    rng, rows = np.random.default_rng(0), 2000
    continuous = rng.normal(size=(rows, 2)).astype("f")
    discrete = rng.integers(0, (3, 2), (rows, 2)).astype(np.int32)
    reward = discrete[:, 0] - discrete[:, 1] + np.tanh(continuous) @ (1, -1)
    columns = {
        "continuous": continuous,
        "discrete": discrete,
        "reward": (unit * reward).astype("f"),
    }
    algorithm = dsac()
    algorithm.add(make_segments(SPEC, [1] * rows, **columns))
    for _ in range(12):
        finish(algorithm.update(0))
    forbidden = torch.tensor([[False] * 5, [False, False, True, False, False]])
    actions, _ = algorithm.policy.act([torch.zeros(2, 3)], forbidden, deterministic=True)
    assert actions.discrete[0].tolist() == [2, 0]
    assert actions.discrete[1, 0] != 2
    assert actions.continuous[0, 0] > 0.5 > -0.5 > actions.continuous[0, 1]


@pytest.mark.parametrize(
    ("shape", "actions"),
    [((3,), (2, ())), ((3,), (1, (3, 2))), ((3, 30, 30), (0, (40,))), ((5, 3), (0, (4,)))],
)
@pytest.mark.parametrize("every_part", [False, True])
def test_both_gradients_are_replayed_from_a_tape(shape, actions, every_part, caplog):
    spec = behavior(sensor(*shape), sensor(2), continuous=actions[0], branches=actions[1])
    algorithm = dsac(spec, traces=True)
    segments = make_segments(spec, [60, 60], algorithm.policy.memory_size)
    if every_part:  # traces, groups and the anchor
        algorithm.policy.traces.gate.fill_(1)
        segments.group[:], segments.group_reward[:], segments.exchange[60:] = 1, 1, range(60)
        algorithm.networks["return_scale"].update(segments)
        algorithm.networks["reward_events"].scarcity = 0.0
        algorithm.compete()
    algorithm.add(segments)
    with caplog.at_level(logging.WARNING):
        _, report = finish(algorithm.update(0))
    assert isinstance(algorithm._differentiate_critics, Tape)
    assert isinstance(algorithm._differentiate_policy.work, Tape)
    assert not caplog.records  # a tape that cannot be replayed warns
    assert np.isfinite(list(report.metrics.values())).all()


def test_a_choices_value_is_that_of_the_action_with_that_choice():
    critics = dsac().critics
    torch.nn.init.normal_(critics.head.weight)
    obs, taken = torch.randn(1, 3), Actions(torch.randn(1, 2), torch.tensor([[1, 0]]))
    with torch.no_grad():
        values = critics.choice_values(obs, taken, torch.tensor([[[2, 0], [0, 1]]])).flatten()
        for value, changed in zip(values, [(2, 0), (0, 0), (1, 0), (1, 1)], strict=True):
            logits = critics(obs, taken._replace(discrete=torch.tensor([changed])))
            assert value == approx(critics.value(logits).mean().item(), abs=1e-4)


@pytest.mark.slow
def test_it_finds_the_best_of_many_choices():
    spec, rows = behavior(sensor(1), continuous=0, branches=(200, 2)), 2000
    discrete = np.random.default_rng(0).integers((200, 2), size=(rows, 2), dtype=np.int32)
    algorithm = dsac(spec, batch_size=128)
    reward = (discrete[:, 0] == 137).astype("f")
    algorithm.add(make_segments(spec, [1] * rows, discrete=discrete, reward=reward))
    learn(algorithm, 20)
    actions, _ = algorithm.policy.act([torch.zeros(1, 1)], deterministic=True)
    assert actions.discrete[0, 0] == 137


def test_memory_grows_only_linearly_with_the_choices():
    spec = behavior(sensor(3), continuous=0, branches=(60_000,))
    algorithm = dsac(spec, batch_size=2, buffer_size=100)
    algorithm.add(make_segments(spec, [100]))
    update = algorithm.update(0)
    with torch.profiler.profile(profile_memory=True) as profile:
        next(update), next(update)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < 60_000 * 32 * 4 * 4  # a few times its largest layer


def test_a_spare_core_changes_no_result(monkeypatch):
    weights = []
    for spare in False, True:
        monkeypatch.setattr(descent, "has_spare_core", lambda _, spare=spare: spare)
        algorithm = dsac()
        algorithm.add(make_segments(SPEC, [200]))
        learn(algorithm, 2)
        weights.append(algorithm.policy.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_sparse_reward_in_an_endless_episode_is_sought_from_afar():
    """A random walk along eight cells, seen in world units. The last pays, and leads back."""
    spec, rng = behavior(sensor(2), continuous=0, branches=(2,)), np.random.default_rng(0)
    moves, cells = rng.integers(2, size=(1600, 1), dtype=np.int32), [0]
    for move in moves[:, 0]:
        cells.append(0 if cells[-1] == 7 else max(0, cells[-1] + 2 * move - 1))
    obs = np.column_stack([500 * np.array(cells), np.full(len(cells), 9)]).astype("f")
    never = np.zeros(100, bool)
    columns = {"obs": (obs[:-1],), "last_obs": (obs[16::16],), "discrete": moves}
    columns |= {"terminated": never, "episode_over": never, "episode": np.zeros(100, int)}
    algorithm = dsac(spec, batch_size=128)
    algorithm.add(
        make_segments(spec, [16] * 100, reward=np.equal(cells[:-1], 7).astype("f"), **columns)
    )
    for _ in range(25):
        finish(algorithm.update(0))
    seen = torch.tensor([[500.0 * cell, 9] for cell in range(7)])
    actions, _ = algorithm.policy.act([seen], None, deterministic=True)
    assert actions.discrete[:, 0].tolist() == [1] * 7


@pytest.mark.slow
def test_a_branch_that_is_mostly_forced_is_still_decisive_where_it_is_free():
    spec, rows = behavior(sensor(3), continuous=0, branches=(2,)), 2000
    free = np.arange(rows) % 10 == 0
    choice = (free & (np.arange(rows) % 20 == 0)).astype(np.int32)
    algorithm = dsac(spec, learning_rate=0.01, batch_size=128)
    forbidden = np.column_stack([np.zeros(rows, bool), ~free])
    columns = {"forbidden": forbidden, "reward": choice.astype("f")}
    algorithm.add(make_segments(spec, [1] * rows, discrete=choice[:, None], **columns))
    for _ in range(50):
        finish(algorithm.update(0))
    with torch.no_grad():
        probs = algorithm.policy([torch.zeros(1, 3)])[0].branch_probs()
    assert probs[0][0, 1] > 0.9


def test_temperatures_stay_finite_when_their_target_is_out_of_reach():
    algorithm = dsac()
    algorithm.add(make_segments(SPEC, [200]))
    algorithm.networks["temperatures"].log_alpha.data[:] = torch.tensor([13.0, -13.9, -30])
    _, report = finish(algorithm.update(0))
    assert report.metrics["Policy/Continuous Entropy Coeff"] <= 0.101
    assert report.metrics["Policy/Discrete Entropy Coeff"] >= 0.99e-6


def test_gradient_steps_that_there_was_no_time_for_are_dropped():
    algorithm, updates = dsac(), 0
    algorithm.add(make_segments(SPEC, [99]))
    assert algorithm.room >= 0
    algorithm.add(make_segments(SPEC, [1500]))
    while algorithm.room < 0:
        finish(algorithm.update(0))
        updates += 1
    assert updates == 2


@pytest.mark.parametrize("found_rewards", [False, True])
def test_a_start_without_its_buffer_searches_on_or_else_collects_more_steps(found_rewards):
    first, resumed = dsac(), dsac()
    nothing = make_segments(SPEC, [999], reward=np.zeros(999, "f"))
    first.add(make_segments(SPEC, [500]) if found_rewards else nothing)
    learn(first, 1)
    for name, part in resumed.networks.items():
        part.load_state_dict(first.networks[name].state_dict())
    resumed.add(nothing)
    assert (resumed.room == 0) if found_rewards else (resumed.room < 0)
    learn(resumed, 1)
    assert resumed.networks["reward_events"].scarcity == (not found_rewards)


@pytest.mark.parametrize("group_reward", [0, 1])
def test_steps_may_arrive_during_an_update(group_reward, monkeypatch):
    monkeypatch.setattr(experience_replay, "_VALUES_AT_ONCE", 1)  # each minibatch by itself
    algorithm = dsac(traces=True, buffer_size=500)
    columns = {"reward": np.zeros(100, "f"), "group": np.ones(100, int)}
    segments = make_segments(SPEC, [100], algorithm.policy.memory_size, **columns)
    segments.group_reward[-1] = group_reward
    algorithm.add(segments)
    for _ in algorithm.update(0):
        algorithm.add(segments)
    assert np.isfinite(list(learn(algorithm, 1).metrics.values())).all()


@pytest.mark.slow
@pytest.mark.parametrize("actions", [(1, ()), (0, (3,))])
def test_a_trained_policy_keeps_its_skill_when_new_steps_teach_nothing(actions, monkeypatch):
    """As with a solved game: every new step pays the same, whatever was done in it."""
    monkeypatch.setattr(module, "_SETTLING_STEPS", 200)
    spec, rng = (
        behavior(sensor(3), continuous=actions[0], branches=actions[1]),
        np.random.default_rng(0),
    )

    def steps(seed):
        segments = make_segments(spec, [1] * 2000, seed=seed)
        segments.continuous[:] = np.tanh(segments.continuous)
        segments.discrete[:] = rng.integers(3, size=segments.discrete.shape)
        return segments

    def pays(obs, continuous, discrete):
        return continuous[:, 0] * obs[:, 0] > 0 if actions[0] else discrete[:, 0] == obs.argmax(1)

    def skill(algorithm):
        obs = torch.randn(1000, 3)
        return pays(obs, *algorithm.policy.act([obs], deterministic=True)[0]).float().mean()

    first, second, old, new = dsac(spec), dsac(spec), steps(0), steps(1)
    old.reward[:], new.reward[:] = pays(old.obs[0], old.continuous, old.discrete), 1
    first.add(old)
    learn(first, 30)
    assert skill(first) > 0.9
    for name in (
        "policy",
        "temperatures",
        "return_scale",
        "reward_events",
    ):  # as when a sensor has grown
        second.networks[name].load_state_dict(first.networks[name].state_dict())
    second.add(new)
    learn(second, 50)
    assert skill(second) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("cue_stays", [False, True])
def test_traces_are_read_only_if_the_past_matters(cue_stays):
    """The second of two steps pays for naming the cue that the first one showed."""
    spec, rng = behavior(sensor(3), continuous=0, branches=(2,)), np.random.default_rng(0)
    algorithm = dsac(spec, traces=True, buffer_size=10_000)
    for _ in range(24):
        cue, choices = rng.integers(2, size=128), rng.integers(2, size=(256, 1), dtype=np.int32)
        obs, memory = np.zeros((256, 3), "f"), np.zeros((256, 7), "f")
        obs[0::2, :2], obs[1::2, :2], obs[1::2, 2] = np.eye(2)[cue], np.eye(2)[cue] * cue_stays, 1
        memory[1::2] = algorithm.policy.inputs([torch.from_numpy(obs[0::2])])[1]
        reward = np.column_stack([0 * cue, choices[1::2, 0] == cue]).ravel().astype("f")
        columns = {"obs": (obs,), "memory": memory, "discrete": choices, "reward": reward}
        algorithm.add(make_segments(spec, [2] * 128, **columns))
        learn(algorithm, 1)
    assert algorithm.policy.traces.gate.item() == (not cue_stays)
    seen = [torch.from_numpy(obs[1::2])], None, torch.from_numpy(memory[1::2])
    actions, _ = algorithm.policy.act(*seen, deterministic=True)
    assert actions.discrete[:, 0].tolist() == cue.tolist()


@pytest.mark.slow
def test_a_group_reward_is_credited_to_the_member_that_earned_it():
    """Of two members, only the one that sees a 1 matters. So only its choices differ in value."""
    spec, rng = behavior(sensor(1), continuous=0, branches=(2,)), np.random.default_rng(0)
    choices, obs = rng.integers(2, size=(1000, 1), dtype=np.int32), np.tile([[1], [0]], (500, 1))
    columns = {"obs": (obs.astype("f"),), "discrete": choices, "reward": np.zeros(1000, "f")}
    columns |= {"group": np.ones(1000, int), "exchange": np.arange(1000) // 2}
    algorithm, paid = dsac(spec), choices[0::2, 0].repeat(2).astype("f")
    algorithm.add(make_segments(spec, [1] * 1000, group_reward=paid, **columns))
    # Valued alone, the second member could only guess its return. The loss could not get this low.
    assert learn(algorithm, 15).metrics["Losses/Value Loss"] < 1.3
    actions, _ = algorithm.policy.act([torch.ones(1, 1)], deterministic=True)
    assert actions.discrete[0, 0] == 1


@pytest.mark.parametrize(
    ("grow", "usual", "event", "gamma"),
    [(True, 0, 1, 0.95), (False, 0, 1, 0.99), (True, -1, -1, 0.99), (True, None, 1, 0.99)],
)
def test_the_horizon_starts_short_only_where_events_are_what_pays(grow, usual, event, gamma):
    algorithm, segments = dsac(grow_horizon=grow), make_segments(SPEC, [500])
    if usual is not None:
        segments.reward[:] = usual
    segments.reward[::10] = event
    segments.terminated[:] = True
    algorithm.add(segments)
    assert learn(algorithm, 1).metrics["Policy/Discount"] == approx(gamma)


@pytest.mark.parametrize(
    ("lengths", "fails", "horizon"),
    [
        ([5] * 300, True, 20),
        ([30] * 50, True, 60),
        ([150] * 10, True, 100),
        ([500] * 3, True, 250),  # a fall must not lie beyond the horizon
        ([500] * 3, False, 100),
        ([5] * 300, False, 100),  # cut by a time limit
    ],
)
def test_with_frequent_rewards_the_horizon_follows_the_episodes(lengths, fails, horizon):
    algorithm, segments = dsac(gamma=0.997, grow_horizon=True), make_segments(SPEC, lengths)
    segments.reward[:] += 5
    segments.terminated[:] = fails
    algorithm.add(segments)
    assert learn(algorithm, 1).metrics["Policy/Discount"] == approx(1 - 1 / horizon)


@pytest.mark.parametrize(("length", "horizon"), [(15, 30), (500, 75)])
def test_the_horizon_does_not_grow_far_beyond_the_episodes(length, horizon, monkeypatch):
    monkeypatch.setattr(experience_replay, "_STEPS_PER_HORIZON", 20)
    algorithm = dsac(grow_horizon=True)
    rewards = (np.arange(1500) % 5 == 0).astype("f")
    algorithm.add(make_segments(SPEC, [length] * (1500 // length), reward=rewards))
    assert learn(algorithm, 1).metrics["Policy/Discount"] == approx(1 - 1 / horizon)


def test_weight_decay_cannot_silence_an_entity_list():
    policy = dsac(behavior(sensor(5, 4))).policy
    encoder, rows = policy.body.sensors, policy.inputs([torch.randn(9, 5, 4)])[0]
    before = encoder(rows)[0].detach()
    for parameter in encoder.parameters():
        parameter.data *= 0.3
    assert before.std(0).mean() > 0.3
    torch.testing.assert_close(encoder(rows)[0], before, atol=0.02, rtol=0)


def test_the_newest_steps_are_saved_by_default_within_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(experience_replay, "_MOST_SAVED_BYTES", 20_000)
    first, second, path = dsac(), dsac(), tmp_path / "buffer.safetensors"
    first.add(segments := make_segments(SPEC, [7] * 200))
    first.save_experience(path)
    second.load_experience(path)
    assert 15_000 < path.stat().st_size < 22_000
    kept = len(second.replay)
    assert 200 < kept < 400
    np.testing.assert_array_equal(second.replay.columns["reward"][:kept], segments.reward[-kept:])


@pytest.mark.parametrize("shape", [(42,), (2, 6, 7)])
def test_a_boards_gradient_is_replayed_from_a_tape(shape, caplog):
    spec = behavior(sensor(*shape), continuous=0, branches=(7,))
    algorithm = dsac(spec, boards=True)
    algorithm.add(make_segments(spec, [120]))
    learn(algorithm, 1)
    assert "body.sensors.encoders.0.patterns.weight" in algorithm.policy.state_dict()
    assert isinstance(algorithm._differentiate_critics, Tape)
    assert "slower" not in caplog.text  # as a tape warns, if its gradient is not torch's


def test_the_learning_rate_and_the_critics_weights_decay_only_if_asked(monkeypatch):
    monkeypatch.setattr(module, "_STEPS_AT_FULL_RATE", 32 / 3)
    found = []
    for keys in {}, {"learning_rate_schedule": "inverse_sqrt", "weight_decay": 20}:
        algorithm = dsac(**keys)
        algorithm.add(make_segments(SPEC, [200]))
        rate = learn(algorithm, 2).metrics["Policy/Learning Rate"]
        found.append((rate, algorithm.critics.layers[1].weight.norm().item()))
    assert [rate for rate, _ in found] == approx([1e-3, 5e-4])
    assert found[1][1] / found[0][1] == approx(np.exp(-32 * 20 * 1.25e-3), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("competes", [False, True])
def test_self_play_stays_random_where_it_must(competes):
    """Rock, paper, scissors, after a first stretch in which rock always won."""
    spec, rng = behavior(sensor(1), continuous=0, branches=(3,)), np.random.default_rng(0)
    algorithm, seen, largest = dsac(spec, buffer_size=20_000), torch.zeros(1, 1), []
    for turn in range(60):
        with torch.no_grad():
            probs = algorithm.policy([seen])[0].branch_probs()[0][0].double().numpy()
        own, other = rng.choice(3, (2, 200), p=probs / probs.sum())
        reward = (own == 0) if turn < 8 else (own - other + 1) % 3 - 1
        columns = {"obs": (np.zeros((200, 1), "f"),), "discrete": own[:, None].astype(np.int32)}
        algorithm.add(make_segments(spec, [1] * 200, reward=reward.astype("f"), **columns))
        if competes and turn == 8:
            algorithm.compete()
        learn(algorithm, 1)
        largest.append(probs.max())
    assert (max(largest[-30:]) < 0.6) == competes


@pytest.mark.slow
def test_self_play_does_not_rush_to_the_best_continuous_reply():
    spec, seen, moved = behavior(sensor(1), branches=()), torch.zeros(200, 1), []
    for competes in False, True:
        algorithm = dsac(spec, buffer_size=20_000)
        if competes:
            algorithm.compete()
        for _ in range(25):
            with torch.no_grad():
                own = algorithm.policy.act([seen])[0].continuous
            reward = (own[:, 0].tanh() + 2 * torch.randn(200)).sign().numpy()
            columns = {"obs": (seen.numpy(),), "continuous": own.numpy(), "reward": reward}
            algorithm.add(make_segments(spec, [1] * 200, **columns))
            learn(algorithm, 1)
        moved.append(algorithm.policy([seen])[0].gaussian.mode()[0, 0].item())
    assert 0 < moved[1] < moved[0] / 2


def test_a_wide_sensors_statistics_come_from_a_sample_of_its_steps():
    spec = behavior(sensor(2000))
    algorithm = dsac(spec)
    for seed in range(30):
        segments = make_segments(spec, [7, 93], seed=seed)
        segments.obs[0][:] = np.random.default_rng(seed).normal(3, 2, (100, 2000))
        algorithm.add(segments)
    state = algorithm.policy.normalizer.state_dict()
    assert 600 < state["0.count"].max() < 1500
    assert (state["0.mean"] - 3).abs().max() < 0.4 and (1 / state["0.scale"] - 2).abs().max() < 0.4
