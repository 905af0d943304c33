import math

import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from envbridge_protos.specs import ActionSpec
from envbridge_trainer.networks import ActionModel, Actions


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def constant_model(mean=(), sigma=(), logits=(), **options):
    """An action model that gives these parameters for an encoding of zeros."""
    model = ActionModel(1, ActionSpec(len(mean), tuple(map(len, logits))), **options)
    with torch.no_grad():
        if mean:
            model.gaussian.mean.bias.copy_(torch.tensor(mean))
        if sigma:
            model.gaussian.log_sigma.copy_(torch.tensor(sigma).log())
        if logits:
            model.branches.linear.bias.copy_(torch.tensor([x for row in logits for x in row]))
    return model


def test_log_probabilities_and_entropy_meet_hand_worked_numbers():
    model = constant_model([1.0, 0.0], [2.0, 1.0], [[0.0, math.log(3)], [0.0, 0.0, 9.0]])
    distribution = model(torch.zeros(1, 1), torch.tensor([[0, 0, 0, 0, 1]]).bool())
    log_probs = distribution.log_prob(Actions(torch.tensor([[3.0, 0.0]]), torch.tensor([[1, 0]])))
    assert log_probs.continuous[0].tolist() == approx([-2.112086, -0.918939], abs=1e-5)
    assert log_probs.discrete[0].tolist() == approx([math.log(0.75), math.log(0.5)], abs=1e-5)
    gaussian = 1.418939 + math.log(2) / 2
    assert distribution.entropy().tolist() == approx([gaussian + 0.562335 + 0.693147], abs=1e-5)
    assert [p.shape[1] for p in distribution.branch_log_probs()] == [2, 3]
    assert distribution.mode().continuous.tolist() == [[1, 0]]
    assert distribution.mode().discrete.tolist() == [[1, 0]]


def test_samples_follow_the_distribution():
    model = constant_model([1.0], [2.0], [[0.0, math.log(3)], [0.0, math.log(2), math.log(7)]])
    actions = model(torch.zeros(40_000, 1), None).sample()
    assert actions.continuous.mean().item() == approx(1, abs=0.04)
    assert actions.continuous.std().item() == approx(2, abs=0.04)
    shares = [(branch.bincount() / 40_000).tolist() for branch in actions.discrete.T]
    assert shares == [approx([0.25, 0.75], abs=0.01), approx([0.1, 0.2, 0.7], abs=0.01)]
    assert actions.continuous.requires_grad


@pytest.mark.parametrize("size", [1.0, 1e9, 1e30])
def test_a_forbidden_choice_has_probability_zero_whatever_the_logits(size):
    model = constant_model(logits=[[size, -size, -size], [size, -size]])
    forbidden = torch.tensor([[1, 0, 0, 1, 0]]).bool().expand(5000, -1)
    distribution = model(torch.zeros(5000, 1), forbidden)
    actions = distribution.sample()
    assert [p[0].tolist() for p in distribution.branch_probs()] == [[0, 0.5, 0.5], [0, 1]]
    assert actions.discrete.all() and distribution.mode().discrete.all()
    loss = distribution.entropy().sum() + distribution.log_prob(actions).discrete.sum()
    loss.backward()
    assert loss.isfinite() and all(p.grad.isfinite().all() for p in model.parameters())


def test_a_fully_forbidden_branch_still_gives_one_of_its_choices():
    model = constant_model(logits=[[0.0, 5.0], [0.0] * 6])
    distribution = model(torch.zeros(500, 1), torch.ones(500, 8, dtype=torch.bool))
    assert distribution.sample().discrete[:, 0].unique().tolist() == [0, 1]
    assert (distribution.mode().discrete[:, 0] < 2).all()
    assert distribution.entropy().isfinite().all()


@pytest.mark.parametrize("spec", [ActionSpec(2, ()), ActionSpec(0, (3,)), ActionSpec(0, ())])
def test_an_absent_kind_has_width_zero(spec):
    distribution = ActionModel(4, spec)(torch.zeros(3, 4), None)
    actions = distribution.sample()
    shapes = [(3, spec.continuous_size), (3, len(spec.discrete_branches))]
    assert [part.shape for part in actions] == shapes
    assert [part.shape for part in distribution.log_prob(actions)] == shapes
    assert (actions.continuous.dtype, actions.discrete.dtype) == (torch.float32, torch.int64)
    assert distribution.entropy().shape == (3,)


def test_squashed_log_probabilities_match_torch():
    model = constant_model([0.5, -1.0], conditional_sigma=True, squash=True)
    distribution = model(torch.zeros(50, 1), None)
    actions = distribution.sample()
    reference = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(torch.tensor([0.5, -1.0]), 1.0),
        torch.distributions.TanhTransform(),
    ).log_prob(actions.continuous)
    stored = actions._replace(continuous=actions.continuous.clone())
    for each in (actions, stored):
        assert_close(distribution.log_prob(each).continuous, reference, rtol=1e-3, atol=1e-3)


def test_a_saturated_squash_still_pulls_the_mean_back():
    model = constant_model([30.0], squash=True)
    distribution = model(torch.zeros(1, 1), None)
    distribution.log_prob(distribution.sample()).continuous.sum().backward()
    assert model.gaussian.mean.bias.grad.item() == approx(2)


def test_game_units():
    raw = torch.tensor([[-9.0, 0.75]])
    assert constant_model([0.0]).to_game(raw).tolist() == [[-1, 0.25]]
    assert constant_model([0.0], squash=True).to_game(raw) is raw
