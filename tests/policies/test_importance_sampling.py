"""Truncated importance sampling, for completions that a server has sampled."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.running import text_roles
from tiltyard.learner.health import HealthMonitor
from tiltyard.policies.grpo import advantages_of
from tiltyard.policies.objectives import truncated_importance_weights


def test_a_weight_is_the_ratio_up_to_the_cap_and_has_no_gradient():
    learner = torch.tensor([0.2, 0.3, 0.1, 0.9], requires_grad=True)
    server = torch.tensor([0.2, 0.2, 0.4, 0.1])
    weights = truncated_importance_weights(learner.log() - server.log(), cap=2)
    assert weights.tolist() == pytest.approx([1, 1.5, 0.25, 2])
    assert not weights.requires_grad


def test_the_weight_stands_outside_the_clip_however_old_the_servers_weights_are():
    """The server is as if at another version, at which each token is r times less likely."""
    roles = text_roles("rlvr", {"policy.importance_cap": 3, "policy.micro_batch_tokens": 60})
    groups, config = roles.collect()[1], roles.plan.config.policy
    ratios = np.array([0.5, 1, 2, 8] * 2)

    def served(completion, ratio):
        (turn,) = completion.sequences
        turn = replace(turn, log_probs=turn.log_probs - np.log(ratio, dtype=np.float32))
        return replace(completion, sequences=[turn], weights_checksum=None, is_served=True)

    metrics = roles.learner.learn(
        roles.orders.learn, [list(map(served, g, ratios)) for g in groups]
    )
    lengths = np.array([[completion.length for completion in group] for group in groups])
    shares = lengths / lengths.sum()
    advantages = np.array([advantages_of(group, config) for group in groups])
    weights = np.array([0.5, 1, 2, 3] * 2)
    assert metrics["policy_loss"] == pytest.approx(-(shares * weights * advantages).sum(), abs=1e-4)
    assert metrics["clip_fraction"] == 0
    assert metrics["truncated_share"] == pytest.approx(shares[:, [3, 7]].sum())
    assert metrics["log_prob_gap"] == pytest.approx((shares * abs(np.log(ratios))).sum(), 1e-4)


def test_a_servers_gap_is_told_of_once_and_under_lag_too():
    def told(gap, lag):
        health = HealthMonitor(None)
        row = {"train/mean_return": 1, "train/episodes": 1, "eval/mean_return": None}
        row |= {"train/log_prob_gap": gap, "train/truncated_share": 0.0, "policy_lag": lag}
        return health.observe(row) + health.observe(row)

    for (message,) in (told(0.2, lag=0), told(0.6, lag=1)):
        assert message.startswith("The sampling server's")
    assert told(0.11, lag=0) == told(0.2, lag=1) == []
