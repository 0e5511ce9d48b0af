"""Two learners in two processes, joined by gloo, against one learner on the same rollouts."""

import multiprocessing
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.running import Roles, make_plan, toy
from tests.toy_text import TINY, model
from tests.toy_worlds import world
from tiltyard import BadInput
from tiltyard.policies.team import Team

HERE = {"node": "here", "address": "127.0.0.1"}
AFAR = HERE | {"node": "afar"}
PPO = {"policy.compiled": False, "policy.minibatch": 25, "policy.epochs": 3}
DQN = {"policy.name": "dqn", "policy.compiled": False, "policy.warmup_steps": 0}
DQN |= {"policy.replay_ratio": 0.04, "policy.minibatch": 33, "policy.target_every": 4}
SAC = {"policy.name": "sac", "policy.compiled": False, "policy.warmup_steps": 0}
SAC |= {"env.id": "Pendulum-v1", "policy.replay_ratio": 0.04, "policy.hidden": [16]}
TEXT = TINY | {"policy.lr": 1e-3}
# With equal lengths the value's bias has a gradient of 0, and Adam would magnify the rounding.
RAGGED = {"policy.temperature": 20, "policy.max_new_tokens": 40}
GSPO = {"policy.importance_sampling_level": "sequence", "policy.loss_aggregation": "sequence"}
GSPO |= {"policy.minibatches": 4, "policy.mask_cut_off": True, "policy.kl_coef": 0.1}


def other_model():
    return model("llama")


def uneven_metrics(log_probs, advantages, reward, log_metric):
    """The two learners log different names."""
    log_metric(f"at {reward:g}", log_probs)
    return -advantages * log_probs


CASES = {
    "ppo": PPO | toy("AnySpaces") | {"policy.normalise_observations": True},
    "ppo-stops-early": PPO | {"policy.epochs": 50, "policy.lr": 0.01},
    "ppo-lstm-images": PPO | world("Cockpit") | {"policy.model": "lstm"},
    "dqn": DQN | toy("Masked"),
    "sac": SAC | {"policy.bc_coef": 1, "policy.priority_alpha": 0.6},
    "rlvr": TEXT | {"policy.name": "rlvr"},
    "rlvr-value": TEXT | RAGGED | {"policy.name": "rlvr", "policy.advantage": "value"},
    "gspo-masked": TEXT | RAGGED | GSPO | {"policy.name": "rlvr", "collect.steps": 16},
    "own-loss": TEXT | {"policy.name": "rlvr", "policy.loss": uneven_metrics},
    "distil": TEXT | {"policy.name": "distil", "policy.teacher": other_model, "collect.steps": 5},
    "sft-one-row": TEXT | {"policy.name": "sft", "collect.steps": 1},
    "dpo": TEXT | {"policy.name": "dpo", "collect.steps": 6},
}


def learn(keys, rank, place, results, updates):
    torch.set_num_threads(1)
    plan = make_plan(keys | {"learner.count": 2})
    torch.manual_seed(0)
    learner = plan.learners()[rank].build()
    learner.join_team(place, HERE)
    answers = [learner.update(settings, payload) for settings, payload in updates]
    sockets = psutil.Process().net_connections()
    results.put((answers, {one.laddr.ip for one in sockets if one.status == "LISTEN"}))


def known(metrics):
    return {name: value for name, value in metrics.items() if value is not None}


@pytest.mark.parametrize("case", CASES)
def test_two_learners_give_the_update_of_one(case):
    roles, updates, expected = Roles(CASES[case]), [], []
    torch.manual_seed(0)
    roles.learner = roles.plan.learners()[0].build()
    for _ in range(3):
        updates.append((roles.orders.learn, roles.collect()[1]))
        expected.append(roles.learner.update(*updates[-1]))

    forking = multiprocessing.get_context("fork")  # a new process would import torch again
    results = forking.Queue()
    # Across machines, the first learner listens for the others.
    place = roles.learner.host_rendezvous(HERE, AFAR if case == "dqn" else HERE)
    assert isinstance(place, tuple) == (case == "dqn")
    for rank in range(2):
        arguments = CASES[case], rank, place, results, updates
        forking.Process(target=learn, args=arguments, daemon=True).start()
    (first, listening), (second, _) = results.get(timeout=200), results.get(timeout=200)
    if isinstance(place, str):
        Path(place).unlink(missing_ok=True)

    assert listening == {"127.0.0.1"}
    np.testing.assert_equal(first[-1][1].weights, second[-1][1].weights)
    for (report, broadcast), (wanted, alone) in zip(first, expected, strict=True):
        assert wanted.metrics["loss" if case == "sac" else "grad_norm"] > 0
        assert known(report.metrics) == pytest.approx(known(wanted.metrics), rel=2e-3, abs=2e-5)
        for name, weights in alone.weights.items():
            np.testing.assert_allclose(broadcast.weights[name], weights, atol=5e-5, err_msg=name)
    if case == "ppo-stops-early":
        assert all(report.metrics["epochs"] < 50 for report, _ in first)


@pytest.mark.parametrize(("count", "size"), [(7, 2), (1, 3), (8, 4)])
def test_the_shares_cover_every_row_once(count, size):
    rows = list(range(count))
    assert [row for rank in range(size) for row in rows[Team(rank, size).share(count)]] == rows


def test_a_policy_that_shares_no_work_is_refused():
    keys = {"policy.name": "examples.a2c:A2C", "learner.count": 2}
    with pytest.raises(BadInput, match="does not share its work"):
        make_plan(keys)
