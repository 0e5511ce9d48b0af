import numpy as np
import pytest
import torch

from tests.running import Roles, toy
from tiltyard.policies.networks.normalisers import RewardNormaliser, RunningMoments
from tiltyard.policies.ppo import PPOConfig


def test_the_defaults():
    defaults = {
        "gamma": 0.99, "gae_lambda": 0.95, "lr": 3e-4, "clip": 0.2, "entropy_coef": 0.01,
        "value_coef": 0.5, "max_grad_norm": 0.5, "epochs": 10, "minibatch": 64, "target_kl": 0.01,
        "value_clip": None, "kl_coef": 0,
    }  # fmt: skip
    assert PPOConfig().model_dump(include=set(defaults)) == defaults


def test_a_first_step_with_a_large_epsilon_follows_the_gradient():
    keys = {"policy.lr": 1, "policy.epochs": 1, "policy.minibatch": 10**6}
    roles = Roles(keys | {"policy.adam_epsilon": 1, "policy.max_grad_norm": 0.01})
    before = roles.learner.broadcast().weights
    roles.update()
    after = roles.learner.broadcast().weights
    squares = sum(((after[name] - before[name]) ** 2).sum() for name in before)
    assert squares**0.5 == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(("terminal", "value"), [(False, 5), (True, 1)])
def test_a_time_limit_is_not_a_terminal_state(terminal, value):
    roles = Roles(
        toy("Steady", terminal=terminal)
        | {"policy.gamma": 0.8, "policy.lr": 3e-3, "policy.target_kl": None}
    )
    for _ in range(40):
        roles.update()
    assert roles.learner._network(torch.ones(1, 1))[1].item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize(
    "keys", [{}, {"env.id": "Pendulum-v1"}, toy("Masked"), {"policy.compiled": False}]
)
def test_the_ratio_begins_at_one_while_the_normaliser_moves(keys):
    roles = Roles(keys | {"policy.normalise_observations": True})
    for _ in range(3):
        roles.update()
    roles.orders = roles.command.request([{"lr": 0}])
    assert roles.update()["kl"] < 1e-9


def test_the_ratio_is_to_the_policy_that_acted():
    roles = Roles({"policy.lr": 1e-2})
    _, stale = roles.collect()
    roles.update()
    report, _ = roles.learner.update(roles.orders.learn | {"lr": 0}, stale)
    assert report.metrics["kl"] > 1e-3


def test_the_early_stop():
    stopped = Roles({"policy.lr": 1e-2, "policy.target_kl": 1e-3}).update()
    assert stopped["epochs"] < 10
    assert stopped["kl"] > 1e-3
    assert Roles({"policy.lr": 1e-2, "policy.target_kl": None}).update()["epochs"] == 10


def test_the_penalty_holds_the_policy_back():
    free, held = (
        Roles({"policy.lr": 3e-3, "policy.target_kl": None, "policy.kl_coef": coef}).update()
        for coef in (0, 20)
    )
    assert held["kl"] < free["kl"] / 4


def test_the_entropy_is_over_the_allowed_actions():
    assert Roles(toy("Masked") | {"policy.lr": 0}).update()["entropy"] == pytest.approx(
        np.log(2), abs=1e-3
    )


@pytest.mark.parametrize("compiled", [True, False])
def test_one_row_at_a_time_stays_finite(compiled):
    roles = Roles(
        {
            "env.count": 1,
            "collect.steps": 1,
            "policy.compiled": compiled,
            "policy.normalise_rewards": True,
        }
    )
    losses = [roles.update()["loss"] for _ in range(60)]
    assert None in losses  # a step that only reset the environment
    assert np.isfinite([loss for loss in losses if loss is not None]).all()


def test_moments_merge_exactly():
    rows = np.random.default_rng(0).normal(1e3, 5, (100, 2))
    moments = RunningMoments(2)
    for part in np.split(rows, [1, 1, 40]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)])


def test_each_observation_is_counted_once():
    roles = Roles(toy("Counting") | {"collect.steps": 3, "policy.normalise_observations": True})
    roles.update()
    roles.update()
    weights = roles.learner.broadcast().weights
    assert weights["normaliser.moments.count"] == 24
    assert weights["normaliser.moments.mean"].tolist() == [0.5, 1]


def test_rewards_are_divided_by_the_spread_of_the_discounted_return():
    _, segment = Roles(toy("Counting") | {"env.count": 1, "collect.steps": 4}).collect()
    scaled = RewardNormaliser(gamma=0.5).normalise(segment)
    assert scaled[:, 0] == pytest.approx(np.array([1, 2, 3, 1]) / np.std([1, 2.5, 4.25, 1]))
