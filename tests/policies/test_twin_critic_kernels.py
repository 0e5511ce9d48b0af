"""The fast path of SAC and TD3 against autograd, which defines its result."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.running import Roles, toy
from tiltyard.learner.learner import Learner

SMALL = {
    "env.id": "Pendulum-v1",
    "collect.steps": 8,
    "policy.warmup_steps": 0,
    "policy.replay_size": 1000,
    "policy.replay_ratio": 0.1,
    "policy.minibatch": 32,
    "policy.hidden": [24, 24],
    "policy.tau": 0.3,
    "policy.lr": 1e-3,
}
SAC, TD3 = SMALL | {"policy.name": "sac"}, SMALL | {"policy.name": "td3"}
MATRIX = toy("AnySpaces", action="matrix")
EVERY_OPTION = {
    "policy.normalise_observations": True,
    "policy.normalise_rewards": True,
    "policy.n_step": 3,
    "policy.bc_coef": 2,
    "policy.priority_alpha": 0.6,
}
CASES = {
    "sac": SAC,
    "sac-wide": SAC | MATRIX | {"policy.hidden": [128, 140], "policy.minibatch": 70},
    "sac-options": SAC | EVERY_OPTION | {"policy.target_entropy": 2, "policy.activation": "tanh"},
    "sac-fixed": SAC | MATRIX | {"policy.entropy_coef": 0.2, "policy.hidden": []},
    "td3": TD3 | MATRIX | {"policy.target_noise": 1, "policy.bc_coef": 1},
    "td3-options": TD3 | EVERY_OPTION | {"policy.policy_delay": 3},
}


def both_paths(keys):
    return Roles(keys), Roles(keys | {"policy.compiled": False})


def assert_same_update(roles, first, second):
    _, segment = roles.collect()
    (report, broadcast), (expected, wanted) = (
        one.update(roles.orders.learn, segment) for one in (first, second)
    )
    assert report.metrics == pytest.approx(expected.metrics, rel=1e-3, abs=2e-5)
    for name, weights in wanted.weights.items():
        np.testing.assert_allclose(broadcast.weights[name], weights, atol=5e-5, err_msg=name)
    targets = (one._mode.targets.state_dict() for one in (first, second))
    torch.testing.assert_close(*targets, atol=5e-5, rtol=0)


@pytest.mark.parametrize("case", CASES)
def test_updates_equal_autograd_s(case):
    fast, plain = both_paths(CASES[case])
    assert (bool(fast.learner._mode._kernel), plain.learner._mode._kernel) == (True, None)
    for _ in range(3):
        assert_same_update(fast, fast.learner, plain.learner)


@pytest.mark.parametrize("case", ["sac-wide", "td3"])
def test_two_threads_give_exactly_the_weights_of_one(case):
    roles, learners = Roles(CASES[case]), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        learners.append(
            Learner(roles.plan.blueprint, "cpu", 0, roles.learner.broadcast().weights, {})
        )
    assert [bool(one._mode._kernel._helper) for one in learners] == [True, False]
    for _ in range(3):
        _, segment = roles.collect()
        np.testing.assert_equal(*(one.learn(roles.orders.learn, segment) for one in learners))
    np.testing.assert_equal(*(one.broadcast().weights for one in learners))


def test_a_clipped_deviation_gets_no_gradient_on_either_path():
    fast, plain = both_paths(SAC | MATRIX)
    for roles in (fast, plain):
        roles.learner._network.model.linears[-1].bias.data[6:8] = torch.tensor([-30.0, 9])
    assert_same_update(fast, fast.learner, plain.learner)
    assert fast.learner._network.model.linears[-1].bias[6:8].tolist() == [-30, 9]


@pytest.mark.parametrize("case", ["sac", "td3"])
def test_either_path_resumes_the_other_s_state(case):
    fast, plain = both_paths(CASES[case])
    for source, other in ((fast, plain), (plain, fast)):
        source.update()
        weights, state = source.learner.broadcast().weights, source.learner.state(2**30)
        resumed = Learner(other.plan.blueprint, "cpu", 0, weights, state)
        assert_same_update(source, source.learner, resumed)


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([1, 17, 64, 128, 150, 256, 272]), max_size=3),
    st.sampled_from([1, 31, 64, 130]),
    st.sampled_from(["tanh", "relu"]),
    st.sampled_from(["matrix", "pixels"]),
)
def test_gradients_of_any_shape_equal_autograd_s(hidden, rows, activation, action):
    keys = {"hidden": hidden, "minibatch": rows, "activation": activation, "replay_ratio": 1 / 32}
    keys = SAC | toy("AnySpaces", action=action) | {f"policy.{key}": keys[key] for key in keys}
    fast, plain = both_paths(keys | {"policy.lr": 0})
    _, segment = fast.collect()
    moments = []
    for roles in (fast, plain):
        roles.learner.learn(roles.orders.learn, segment)
        state = roles.learner.state(0)["mode"]
        saved = [state[f"{part}_optimiser"]["moments"] for part in ("critic", "actor")]
        moments.append([each["exp_avg"] for part in saved for each in part.values()])
    # After one step, Adam's first moments are a tenth of the gradients.
    for ours, theirs in zip(*moments, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    assert any(gradient.any() for gradient in moments[1])
