"""A user's own advantage and loss, on real roles. The manual's examples are among them."""

import re
from dataclasses import replace
from functools import partial
from math import log

import cloudpickle
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import tiltyard
from examples.own_objective import brief_successes, cispo
from tests.policies.test_grpo_variants import GSPO, learn, roles_with, turn
from tests.running import ROOT, rows, train_text, untimed
from tiltyard.core import references
from tiltyard.core.payloads import Completion, Tally


def standardised(rewards):
    return (rewards - rewards.mean()) / (rewards.std() + 1e-8)


def clipped(ratios, advantages, clip, clip_high):
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip_high) * advantages)


def with_penalties(log_probs, old_log_probs, ref_log_probs, advantages, entropies, clip, **_):
    gap = ref_log_probs - log_probs
    surrogate = clipped((log_probs - old_log_probs).exp(), advantages, clip, clip)
    return surrogate + 0.5 * (gap.exp() - 1 - gap) - 0.1 * entropies


def of_the_whole(log_probs, entropies, advantages, reward, log_metric):
    """Each token's loss depends on all the others, and the arguments are changed in place."""
    log_metric("entropy", entropies)
    log_metric("tokens", len(log_probs))
    if reward > 20:
        log_metric("high reward", reward)
    advantages *= 2
    return advantages * log_probs.cumsum(0).sin() * entropies.flip(0)


def in_turns(roles):
    def completion(n):
        turns = [turn(roles, 1 + (n + k) % 4, 0.2 * (k - n % 3), 9 * n + k) for k in range(3)]
        return Completion(turns, reward=n * n)

    return [list(map(completion, range(6)))]


@pytest.mark.parametrize(
    ("shared", "ours", "theirs"),
    [
        ({"clip_high": 0.1}, {}, {"loss": clipped}),
        ({}, {"clip_high": 0.1}, {"loss": partial(clipped, clip_high=0.1)}),
        (GSPO | {"micro_batch_tokens": 1, "kl_coef": 0.5}, {}, {"loss": clipped}),
        ({}, {"kl_coef": 0.5, "entropy_coef": 0.1}, {"loss": with_penalties}),
    ],
)
def test_a_function_that_restates_our_loss_gives_our_gradients(shared, ours, theirs):
    def update(keys):
        roles = roles_with(minibatches=2, lr=1e-2, **shared, **keys)
        return learn(roles, in_turns(roles))

    (wanted, expected), (found, gradients) = update(ours), update(theirs)
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-3)
    assert found["loss"] == pytest.approx(wanted["loss"], abs=1e-5)
    assert wanted["clip_fraction"] or wanted["sequence_clip_fraction"]


def test_a_function_that_restates_our_advantage_gives_our_gradient():
    keys = {"overlong_penalty": 1, "mask_cut_off": True, "max_new_tokens": 30, "temperature": 20}
    both = roles_with(**keys), roles_with(advantage=standardised, **keys)
    expected, found = (learn(roles, roles.collect()[1])[1] for roles in both)
    assert expected[0].norm() > 0
    torch.testing.assert_close(found, expected)


def test_the_loss_sees_whole_completions_however_their_turns_are_split():
    def update(size):
        roles = roles_with(loss=of_the_whole, epochs=2, lr=1e-3, micro_batch_tokens=size)
        metrics, gradients = learn(roles, in_turns(roles))
        return {name: value or 0 for name, value in metrics.items()}, gradients

    whole, gradients = update(9999)
    assert (whole["loss/tokens"], whole["loss/high reward"]) == (whole["tokens"] / 6, 25)
    for metrics, split in map(update, (1, 20)):
        assert metrics == pytest.approx(whole, rel=1e-3, abs=1e-5)
        torch.testing.assert_close(split, gradients, atol=1e-4, rtol=1e-3)


def test_cispo_by_worked_numbers():
    roles = roles_with(loss=cispo, clip_high=0.5, max_grad_norm=None)
    better, worse = turn(roles, 1, log(2)), turn(roles, 3, log(0.5), first=20)
    network = roles.learner._network
    first, second = (network.forward([one], 1).log_probs.sum() for one in (better, worse))
    loss = (-1.5 * first + 0.5 * second) / 4  # The ratio of 2 is capped, and that of 0.5 is not.
    expected = torch.cat([one.flatten() for one in torch.autograd.grad(loss, network.parameters())])
    found, (gradient,) = learn(roles, [[Completion([better], 5), Completion([worse], 1)]])
    assert (found["loss"], found["loss/capped"]) == (pytest.approx(loss.item(), abs=1e-5), 0.25)
    torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-3)


def test_the_advantage_of_the_manual_by_worked_numbers():
    function = roles_with(advantage=brief_successes).plan.config.policy.user_advantage()
    arguments = {"rewards": np.array([1.0, 1, 0]), "lengths": np.array([10, 40, 30])}
    found = function(arguments, [10, 40, 30], tally := Tally())
    assert found == pytest.approx([0.4, 0.1, -0.5])  # 0.9, 0.6 and 0, less their mean
    assert tally.means() == {"advantage/charge": pytest.approx(0.5 / 3)}


def test_the_manual_shows_the_functions_that_are_tested():
    example = (ROOT / "examples/own_objective.py").read_text()
    manual = (ROOT / "docs/extending.md").read_text()
    functions = re.findall(r"^def .*?^    return .*?$", example, re.M | re.S)
    assert [function in manual for function in functions] == [True, True]


def test_each_token_may_have_its_own_advantage_and_every_argument_fits_its_completion():
    calls = []

    def last_token(
        advantages, scores, lengths, cut_off, completions, completion_ids, log_probs, row
    ):
        calls.append((scores, completions, row))
        assert [len(one) for one in completion_ids] == [len(one) for one in log_probs] == [*lengths]
        assert cut_off.shape == lengths.shape
        return [each * (np.arange(n) == n - 1) for each, n in zip(advantages, lengths, strict=True)]

    others = {"task.reply": "tests.toy_text:again"}
    roles = roles_with(advantage=last_token, others=others, max_new_tokens=20, temperature=20)
    envelope, groups = roles.collect()
    (scores, completions, row), saved = calls[0], envelope.samples[0]
    between = "\n\nuser: Again!\n\nassistant: "  # A saved completion shows what answered it.
    assert [one.completion.replace(between, "\n") for one in saved.samples] == completions
    assert [one.reward for one in saved.samples] == scores["reward/length"].tolist()
    assert {one.advantage for one in saved.samples} == {None}
    assert row["question"] == saved.prompt
    groups[0][0] = replace(groups[0][0], masked=True)
    update, _ = roles.learner._mode._prepare(groups[:1], uses_kl=False)
    lasts = update.lengths[1:].cumsum() - 1
    assert update.advantages.nonzero()[:, 0].tolist() == lasts.tolist()
    assert update.advantages[lasts] == pytest.approx(standardised(scores["reward/length"])[1:])


def test_functions_that_no_import_finds_reach_the_roles_of_another_process(monkeypatch):
    roles = roles_with(advantage=lambda rewards: rewards, loss=lambda log_probs: -log_probs)
    sent = [cloudpickle.dumps(one[0]) for one in (roles.plan.collectors(), roles.plan.learners())]
    monkeypatch.setattr(references, "_registered", {})
    roles.collector = cloudpickle.loads(sent[0]).build(cancelled=lambda: False)
    groups = roles.collect()[1]
    monkeypatch.setattr(references, "_registered", {})
    roles.learner = cloudpickle.loads(sent[1]).build()
    assert groups[0][0].advantage == groups[0][0].reward
    assert learn(roles, groups)[0]["loss"] > 1


def test_a_group_of_one_is_kept_for_a_users_advantage():
    roles = roles_with(advantage=lambda rewards: rewards - 5, group_size=1)
    groups = roles.collect()[1]
    assert [one.advantage for (one,) in groups] == [one.reward - 5 for (one,) in groups]
    assert len(groups) == 16


def test_a_run_saves_their_advantages_logs_their_metrics_and_resumes(run):
    keys = {"policy.advantage": "examples.own_objective:brief_successes", "policy.loss": cispo}
    train_text(run, "rlvr", keys | {"stop.updates": 1, "policy.epochs": 2})
    train_text(run, "rlvr", {"stop.updates": 2}, resume=True)
    assert [row["train/advantage/charge"] > 0 for row in untimed(run)] == [True, True]
    assert all(0 < row["train/loss/capped"] < 1 for row in rows(run))
    saved = pq.read_table(run / "samples.parquet").to_pandas().query("not dropped")
    for _, group in saved.groupby(["update", "group"]):
        shaped = group["reward"] - 0.01 * group["tokens"]
        assert group["advantage"].tolist() == pytest.approx(list(shaped - shaped.mean()), abs=1e-5)
    assert set(saved["update"]) == {1, 2}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"loss": "cispo"}, "policy.loss='cispo': should be a function of yours"),
        ({"advantage": "gae"}, "should be group, value, or a function"),
        ({"loss": "examples.own_objective:CISPO"}, "has no CISPO. Did you mean cispo"),
        ({"loss": "math:pi"}, "policy.loss=math:pi should be a function"),
        ({"loss": lambda logprobs: 0}, "the parameter logprobs.*Did you mean log_probs"),
        ({"advantage": lambda **_: 0}, "should name its arguments, from: rewards"),
    ],
)
def test_a_function_that_cannot_be_called_is_refused(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        roles_with(**keys).update()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"loss": lambda log_probs: log_probs.mean()}, r"a tensor of shape \[\] for a completion"),
        ({"loss": lambda log_probs: None}, "returned None for a completion"),
        ({"loss": lambda advantages: advantages}, "a loss with no gradient"),
        ({"loss": lambda log_probs: log_probs.log()}, "a loss that is NaN"),
        ({"loss": lambda ratios: (ratios - 1).abs().sqrt()}, "whose gradient is NaN"),
        ({"loss": lambda ratios: 1 / 0}, r"(?s)raised an exception.*ZeroDivisionError"),
        ({"loss": lambda log_metric: log_metric("\x1b[2J", 1)}, r"a metric as '\\x1b"),
        ({"loss": lambda log_metric: log_metric("a", "b")}, "logged 'b' as a"),
        ({"advantage": lambda rewards: rewards.mean()}, "for a group of 2 completions"),
        ({"advantage": lambda rewards: rewards[:, None]}, r"shape \[1\] for a completion of 6"),
        ({"advantage": lambda rewards: rewards * np.nan}, r"NaN or infinity for the rewards \["),
    ],
)
def test_a_result_that_cannot_be_used_is_named(keys, cause):
    roles = roles_with(group_size=2, others={"collect.steps": 2}, **keys)
    with pytest.raises(tiltyard.RunFailed, match=cause) as raised:
        roles.update()
    assert str(raised.value).startswith(f"The function policy.{min(keys)}=")
