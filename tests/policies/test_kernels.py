"""The fast path against autograd, which defines its result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.running import Roles, toy
from tiltyard.learner.learner import Learner
from tiltyard.policies.kernels.mlp import FlatNetwork
from tiltyard.policies.networks.models import Mlp

OFF_POLICY = {
    "policy.name": "dqn",
    "policy.warmup_steps": 0,
    "policy.replay_ratio": 0.04,
    "policy.target_every": 4,
}
CASES = {
    "ppo": {},
    "ppo-continuous": {
        "env.id": "Pendulum-v1",
        "policy.normalise_observations": True,
        "policy.normalise_rewards": True,
    },
    "ppo-mixed": toy("AnySpaces") | {"policy.hidden": [70, 9, 33], "policy.minibatch": 100},
    "ppo-masked": toy("Masked") | {"policy.activation": "relu", "policy.entropy_coef": 0.5},
    "ppo-clipped": {"policy.value_clip": 0.05, "policy.clip": 0.01, "policy.kl_coef": 0.7},
    "ppo-linear": {"policy.hidden": [], "policy.max_grad_norm": None},
    "ppo-epsilon": {"policy.adam_epsilon": 0.01},
    "dqn": OFF_POLICY,
    "dqn-plain": OFF_POLICY
    | {"policy.double": False, "policy.duelling": False, "policy.minibatch": 75},
    "dqn-masked": OFF_POLICY | toy("Masked") | {"policy.target_tau": 0.3},
    "dqn-joint": OFF_POLICY
    | toy("AnySpaces", action="multi_discrete")
    | {"policy.activation": "tanh"},
}


def both_paths(keys):
    keys = {"policy.lr": 1e-3} | keys
    if "policy.name" not in keys:
        keys |= {"policy.epochs": 2, "policy.target_kl": None}
    return Roles(keys), Roles(keys | {"policy.compiled": False})


def assert_same_update(roles, first, second):
    _, segment = roles.collect()
    (report, broadcast), (expected, wanted) = (
        one.update(roles.orders.learn, segment) for one in (first, second)
    )
    assert report.metrics == pytest.approx(expected.metrics, rel=2e-3, abs=2e-5)
    for name, weights in wanted.weights.items():
        np.testing.assert_allclose(broadcast.weights[name], weights, atol=5e-5, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_updates_equal_autograd_s(case):
    fast, plain = both_paths(CASES[case])
    assert (fast.learner._network.compiled, plain.learner._network.compiled) == (True, False)
    for _ in range(3):
        assert_same_update(fast, fast.learner, plain.learner)


@pytest.mark.parametrize("case", ["ppo", "ppo-continuous", "dqn"])
def test_either_path_resumes_the_other_s_state(case):
    fast, plain = both_paths(CASES[case])
    for source, other in ((fast, plain), (plain, fast)):
        source.update()
        weights, state = source.learner.broadcast().weights, source.learner.state(2**30)
        resumed = [Learner(one.plan.blueprint, "cpu", 0, weights, state) for one in (source, other)]
        assert_same_update(source, *resumed)


@given(
    st.lists(st.integers(1, 150), min_size=2, max_size=4),
    st.integers(0, 140),
    st.sampled_from(["tanh", "relu"]),
)
def test_a_forward_pass_of_any_shape_equals_torch_s(widths, rows, activation):
    torch.manual_seed(rows)
    network, features = Mlp(widths, activation), torch.randn(rows, widths[0]) * 3
    expected = network(features).detach().numpy()
    np.testing.assert_allclose(
        FlatNetwork(network).outputs(network, features.numpy()), expected, atol=2e-5
    )


def test_tanh_is_within_a_millionth_and_keeps_nan():
    network = Mlp([1, 1, 1], "tanh")
    for layer in network.linears:
        torch.nn.init.ones_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    inputs = np.float32([*np.linspace(-12, 12, 9999), 1e30, np.nan])[:, None]
    np.testing.assert_allclose(
        FlatNetwork(network).outputs(network, inputs), np.tanh(inputs), atol=1e-6
    )
