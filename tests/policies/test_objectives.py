import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from tiltyard.core.spaces import ActionLayout
from tiltyard.policies import objectives
from tiltyard.policies.kernels.sampling import ActionSampler
from tiltyard.policies.networks.distributions import log_probs_and_entropies, most_likely

MIXED = ActionLayout(spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([3, 2])]))


def advantages(rewards, values, next_values, terminated, ended, gamma, gae_lambda):
    numbers = [np.array(one, float)[:, None] for one in (rewards, values, next_values)]
    flags = [np.array(one, bool)[:, None] for one in (terminated, ended)]
    return objectives.generalised_advantages(*numbers, *flags, gamma, gae_lambda)[:, 0].tolist()


@pytest.mark.parametrize(
    ("terminated", "ended", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], [2.4375, 5.75, 3.0]),  # errors 1, 5, 3
        (
            [0, 0, 0],
            [0, 1, 0],
            [2.25, 5.0, 3.0],
        ),  # a time limit still bootstraps, and cuts the trace
        ([0, 1, 0], [0, 1, 0], [1.0, 0.0, 3.0]),
    ],
)
def test_worked_advantages(terminated, ended, expected):
    assert advantages([1, 2, 3], [1, 2, 4], [2, 10, 8], terminated, ended, 0.5, 0.5) == expected


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-9, 9)), min_size=1, max_size=9))
def test_gae_at_lambda_one_is_the_monte_carlo_return(steps):
    rewards, values = map(np.array, zip(*steps, strict=True))
    last = np.arange(len(steps)) == len(steps) - 1
    found = advantages(rewards, values, np.roll(values, -1), last, last, 0.9, 1)
    returns = [rewards[t:] @ 0.9 ** np.arange(len(steps) - t) for t in range(len(steps))]
    assert (found + values).tolist() == pytest.approx(returns, abs=1e-9)


@pytest.mark.parametrize("values", [[3.0], [0.1] * 7])
def test_one_row_or_equal_advantages_give_zeros(values):
    assert objectives.standardise(np.float32(values)).tolist() == [0] * len(values)


def test_worked_losses():
    ratios, gains = tensor([1.5, 1.5, 0.5, 0.5]), tensor([1.0, -1, 1, -1])
    assert objectives.clipped_surrogate(ratios, gains, 0.2).tolist() == pytest.approx(
        [-1.2, 1.5, -0.5, 0.8]
    )
    assert objectives.kl_estimate(tensor([2.0, 1, 0.5]).log()).tolist() == pytest.approx(
        [0.30685, 0, 0.19315], abs=1e-5
    )
    assert objectives.huber(tensor([0.5, -3])).tolist() == [0.125, 2.5]
    assert objectives.explained_variance(np.array([0.0, 1]), np.array([0.0, 2])) == 0.75
    assert objectives.explained_variance(np.array([0.0, 1]), np.array([2.0, 2])) is None


def test_value_clipping_takes_the_larger_loss_of_each_sample():
    values, returns, old = tensor([3.0, 3]), tensor([4.0, -1]), tensor([0.0, 0])
    assert objectives.value_loss(values, returns, old, None).tolist() == [1, 16]
    assert objectives.value_loss(values, returns, old, 1).tolist() == [9, 16]


def test_worked_q_targets():
    rewards, discounts = tensor([1.0]), tensor([0.5])
    online, target = tensor([[9.0, 5, 1]]), tensor([[2.0, 4, 6]])
    assert objectives.q_targets(rewards, discounts, target, target, None) == 4
    assert objectives.q_targets(rewards, discounts, online, target, None) == 2
    assert (
        objectives.q_targets(rewards, discounts, online, target, tensor([[False, True, True]])) == 3
    )


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        objectives.value_loss(torch.zeros(3, 1), torch.zeros(3), torch.zeros(3), None)


def test_the_distribution_equals_torch_s_and_leaves_out_masked_options():
    outputs, log_std = torch.randn(1, 7), tensor([0.3, -1])
    masks, actions = tensor([[True, False, True, True, True]]), tensor([[2, 0, 0.4, -0.2]])
    first = torch.distributions.Categorical(logits=outputs[0, [0, 2]])
    second = torch.distributions.Categorical(logits=outputs[0, 3:5])
    normal = torch.distributions.Normal(outputs[0, 5:], log_std.exp())
    log_prob = (
        first.log_prob(tensor(1))
        + second.log_prob(tensor(0))
        + normal.log_prob(actions[0, 2:]).sum()
    )
    entropy = first.entropy() + second.entropy() + normal.entropy().sum()
    found = log_probs_and_entropies(MIXED, outputs, log_std, actions, masks)
    torch.testing.assert_close(torch.cat(found), torch.stack([log_prob, entropy]))


def test_samples_follow_the_distribution():
    outputs = np.tile(np.float32([0, 9, np.log(3), 0, 0, 1, -2]), (20_000, 1))
    masks, log_std = np.tile(np.bool_([1, 0, 1, 1, 1]), (20_000, 1)), np.log(np.float32([0.5, 2]))
    actions, log_probs = ActionSampler(MIXED, np.random.default_rng(0)).sample(
        outputs, log_std, masks
    )
    assert np.bincount(actions[:, 0].astype(int)) / 20_000 == pytest.approx(
        [0.25, 0, 0.75], abs=0.01
    )
    assert actions[:, 1:].mean(0) == pytest.approx([0.5, 1, -2], abs=0.04)
    assert actions[:, 2:].std(0) == pytest.approx([0.5, 2], rel=0.02)
    expected, _ = log_probs_and_entropies(MIXED, *map(tensor, (outputs, log_std, actions, masks)))
    assert log_probs == pytest.approx(expected.numpy(), abs=1e-4)
    assert most_likely(MIXED, outputs[:1], masks[:1]).tolist() == [[2, 0, 1, -2]]
