"""The keys of Dr. GRPO, DAPO, GSPO and RLOO, by worked numbers and on real roles."""

from dataclasses import replace
from itertools import chain
from math import exp, log

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import column, rows, text_roles, train_text
from tiltyard.core.payloads import Completion, TokenSequence
from tiltyard.policies import objectives
from tiltyard.policies.grpo import GRPOConfig, advantages_of
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.tasks.interface import Episode, Reply, Score

GSPO = {"importance_sampling_level": "sequence", "loss_aggregation": "sequence"}


def roles_with(policy="rlvr", others=(), **keys):
    keys = {"kl_coef": 0, "entropy_coef": 0, "temperature": 1, "loss_aggregation": "token"} | keys
    return text_roles(policy, {f"policy.{key}": keys[key] for key in keys} | dict(others))


def turn(roles, length, log_ratio=0.0, first=10):
    """A turn whose tokens have each become exp(log_ratio) times as likely as when sampled."""
    sequence = TokenSequence.of(np.array([0, first]), np.arange(first, first + length))
    now = roles.learner._network.forward([sequence], 1).log_probs.detach().numpy()
    return replace(sequence, log_probs=now - np.float32(log_ratio))


def learn(roles, groups):
    """Make an update, and return its metrics and the gradient of each of its steps."""
    mode, gradients = roles.learner._mode, []

    def record(lr):
        gradients.append(torch.cat([one.grad.flatten() for one in mode.network.parameters()]))
        return type(mode.optimiser).apply(mode.optimiser, lr)

    mode.optimiser.apply = record
    return roles.learner.learn(roles.orders.learn, groups), gradients


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [-1, -1, 1, 1]),
        ({"scale_rewards": False}, [-3, -3, 3, 3]),
        ({"scale_rewards": "None", "baseline": "leave_one_out"}, [-4, -4, 4, 4]),  # 1 - 15 / 3
        ({"scale_rewards": "group", "baseline": "leave_one_out"}, [-4 / 3, -4 / 3, 4 / 3, 4 / 3]),
    ],
)
def test_advantages_by_worked_numbers(keys, expected):
    config = GRPOConfig(model="any", **keys)
    group = [Completion([], 1), Completion([], 1.5, penalty=0.5), *[Completion([], 7)] * 2]
    assert advantages_of(group, config) == pytest.approx(expected)
    group[0] = replace(group[0], masked=True)
    assert advantages_of(group, config) == pytest.approx([0, *expected[1:]])
    for level in ([Completion([], 0.1)] * 3, [Completion([], 5)]):
        assert not advantages_of(level, config).any()


def test_the_upper_clip_by_worked_numbers():
    ratios, advantages = torch.tensor([1.25, 1.5, 0.5, 1.5]), torch.tensor([1.0, 1, -1, -1])
    losses = objectives.clipped_surrogate(ratios, advantages, 0.2, 0.28)
    assert losses.tolist() == pytest.approx([-1.25, -1.28, 0.8, 1.5])


@pytest.mark.parametrize(
    ("keys", "loss", "clipped"),
    [
        ({}, (-1.2 - 1 + 4 * 0.8) / 6, 5 / 6),
        ({"clip_high": 0.5}, (-1.44 - 1 + 4 * 0.8) / 6, 4 / 6),
        ({"scale_rewards": False}, 2 * (-1.2 - 1 + 4 * 0.8) / 6, 5 / 6),
        ({"loss_aggregation": "sequence"}, ((-1.2 - 1) / 2 + 0.8) / 2, 5 / 6),
        ({"loss_aggregation": "constant", "max_new_tokens": 5}, (-1.2 - 1 + 3.2) / 10, 5 / 6),
        (GSPO | {"clip_high": 0.3}, (-1.2 + 0.8) / 2, 4 / 6),  # 1.2 is the root of 1.44 * 1
        (GSPO | {"clip_high": 0.1, "micro_batch_tokens": 1}, (-1.1 + 0.8) / 2, 1),
    ],
)
def test_the_loss_of_two_turns_against_one_by_worked_numbers(keys, loss, clipped):
    roles = roles_with(**keys)
    better = Completion([turn(roles, 1, log(1.44)), turn(roles, 1, first=20)], reward=5)
    worse = Completion([turn(roles, 4, log(0.75))], reward=1)
    found, _ = learn(roles, [[better, worse]])
    assert found["policy_loss"] == found["loss"] == pytest.approx(loss, abs=1e-5)
    fractions = [found["clip_fraction"], found["sequence_clip_fraction"]]
    assert fractions[:: -1 if GSPO.keys() <= keys.keys() else 1] == [pytest.approx(clipped), None]


def test_a_sequences_ratio_has_the_gradient_of_the_papers_plain_form():
    log_ratios = torch.tensor([0.3, -0.1, 0.4], requires_grad=True)
    ratios = objectives.sequence_ratios(log_ratios, log_ratios.mean().expand(3))
    ratios.mean().backward()
    assert ratios.tolist() == pytest.approx([exp(0.2)] * 3)
    assert log_ratios.grad.tolist() == pytest.approx([exp(0.2) / 3] * 3)


@pytest.mark.parametrize("advantage", ["group", "value"])
def test_no_step_depends_on_how_a_completions_turns_are_split(advantage):
    def update(size):
        keys = {"minibatches": 2, "epochs": 2, "clip": 0.5, "lr": 1e-3, "kl_coef": 0.1}
        roles = roles_with(**GSPO, **keys, advantage=advantage, micro_batch_tokens=size)
        checksums = [None, roles.learner._network.checksum()]  # Half are from older weights.
        group = [
            Completion(
                [turn(roles, 1 + (n + k) % 4, 0.2 * (k - n % 3), 9 * n + k) for k in range(3)],
                reward=n * n,
                weights_checksum=checksums[n % 2],
            )
            for n in range(6)
        ]
        metrics, gradients = learn(roles, [group])
        return {name: value or 0 for name, value in metrics.items()}, gradients

    whole, gradients = update(9999)
    for metrics, split in map(update, (1, 20)):
        assert metrics == pytest.approx(whole, rel=1e-3, abs=1e-5)
        torch.testing.assert_close(split, gradients, atol=1e-5, rtol=1e-3)


def test_every_minibatch_is_measured_from_the_weights_that_the_update_began_with():
    whole, split = (roles_with(minibatches=count, clip=0, kl_coef=0.1) for count in (1, 4))
    groups = whole.collect()[1]
    for completion in chain(*groups):  # At lag 0 the learner must not take these as the old ones.
        completion.sequences[0].log_probs[:] -= 0.5
    (one, _), (four, gradients) = learn(whole, groups), learn(split, groups)
    assert len(gradients) == 4
    assert one["clip_fraction"] == 0
    assert four["clip_fraction"] == pytest.approx(0.75, abs=0.05)  # all but the first minibatch
    for name in ("entropy", "kl", "log_prob_gap", "tokens"):
        assert four[name] == pytest.approx(one[name], abs=1e-6)


def test_minibatches_average_to_the_whole_gradient_and_are_never_empty():
    keys = {"lr": 0, "max_grad_norm": None, "entropy_coef": 0.1}
    whole, split = (roles_with(minibatches=count, **keys) for count in (1, 99))
    groups = whole.collect()[1]
    (expected,), parts = learn(whole, groups)[1], learn(split, groups)[1]
    assert len(parts) == 16
    torch.testing.assert_close(torch.stack(parts).mean(0), expected, atol=1e-5, rtol=1e-3)


def test_masked_completions_count_in_the_baseline_and_take_no_step():
    roles = roles_with(minibatches=2, scale_rewards=False, loss_aggregation="sequence")
    masked = [Completion([turn(roles, 6)], reward=0, masked=True)] * 2
    trained = [Completion([turn(roles, length)], reward=4) for length in (2, 3)]
    found, gradients = learn(roles, [masked + trained])
    assert (len(gradients), found["tokens"]) == (1, 5)
    assert found["policy_loss"] == pytest.approx(-(2 + 2) / 4, abs=1e-5)
    found, gradients = learn(roles, [masked])
    assert (gradients, found["tokens"], found["loss"]) == ([], 0, None)


def test_a_value_head_learns_the_penalised_rewards_of_what_is_not_masked():
    roles = roles_with(advantage="value", gae_lambda=1)
    group = [
        Completion([turn(roles, 2)], reward=100, masked=True),
        Completion([turn(roles, 2)], reward=1, penalty=1),
        Completion([turn(roles, 1)], reward=1),
    ]
    update, _ = roles.learner._mode._prepare([group], uses_kl=False)
    assert update.returns.tolist() == pytest.approx([-1, -1, 1], abs=1e-3)


def test_with_credit_for_the_action_the_thought_is_in_the_ratio_but_gets_no_gradient():
    roles = roles_with("srl", credit="action", clip=1, **GSPO)
    network, reply = roles.learner._network, turn(roles, 4, np.array([0.4, 0.4, 0.4, 0]))
    parts = torch.autograd.grad(network.forward([reply], 1).log_probs[3], [*network.parameters()])
    of_the_action = torch.cat([part.flatten() for part in parts])
    credited = Completion([replace(reply, reward_mask=np.arange(4) == 3)], reward=1)
    _, (found,) = learn(roles, [[credited, Completion([reply], reward=0, masked=True)]])
    torch.testing.assert_close(found, -exp(0.3) / (2 * 4) * of_the_action)


@pytest.mark.parametrize(
    ("turns", "cut_off", "penalty"),
    [
        ([(5, 16)], False, 0),
        ([(5, 17)], False, 0.5),
        ([(5, 20)], False, 2),
        ([(5, 18), (30, 15), (50, 3)], False, 1),  # The limit is for each turn.
        ([(90, 9)], False, 1),  # This prompt leaves room for only 10 tokens.
        ([(5, 3)], True, 2),  # The next turn's prompt did not fit.
    ],
)
def test_the_soft_penalty_by_worked_numbers(turns, cut_off, penalty, soft_collect_mode):
    sequences = [TokenSequence.of(np.zeros(before), np.ones(length)) for before, length in turns]
    episode = Episode(None, "?", [Reply("", [], False)] * len(turns))
    sample = SampledEpisode(episode, 1, sequences, out_of_room=cut_off)
    made = soft_collect_mode._completion(sample, Score(0.25, {}), 0)
    assert (made.reward, made.penalty, made.masked) == (0.25, pytest.approx(penalty), False)


@pytest.fixture(scope="module")
def soft_collect_mode():
    return roles_with(overlong_penalty=2, max_new_tokens=20, max_tokens=100).collector._mode


def test_with_no_buffer_only_a_cut_is_penalised():
    assert objectives.overlong_penalty(20, 20, 0) == 0


def test_returns_and_dynamic_sampling_go_by_the_tasks_own_reward():
    keys = {"overlong_penalty": 1, "overlong_buffer": 1, "max_new_tokens": 40, "temperature": 20}
    level = {"task.reward": "tests.toy_text:one"}
    envelope, groups = roles_with(others=level, min_reward_std=0, **keys).collect()
    assert set(envelope.returns) == {1}
    assert all(np.std([one.penalty for one in group]) > 0.1 for group in groups)
    assert roles_with(others=level, **keys).collect()[1] == []


def test_a_run_whose_completions_are_all_masked_says_so(run):
    keys = {"policy.mask_cut_off": True, "policy.max_new_tokens": 1, "policy.temperature": 0.01}
    keys |= {"policy.min_reward_std": 0, "stop.updates": 20}
    with pytest.raises(tiltyard.RunFailed, match=r"cut off and masked.*policy\.max_new_tokens"):
        train_text(run, "rlvr", keys)


def test_the_upper_clip_follows_the_lower_until_it_is_given():
    def clips(command, *requests):
        settings = command.request(requests).learn
        return settings["clip"], settings["clip_high"]

    command = roles_with(clip=0.1).command
    assert clips(command) == (0.1, 0.1)
    assert clips(command, {"clip": 0.3}) == (0.3, 0.3)
    assert clips(command, {"clip_high": 2}) == (0.3, 2)
    assert clips(command, {"clip_high": None}) == (0.3, 0.3)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"advantage": "value", "baseline": "leave_one_out"}, "baseline=leave_one_out changes"),
        ({"advantage": "value", "scale_rewards": False}, "scale_rewards=false changes"),
        ({"ignore_end": True, "mask_cut_off": True}, "so mask_cut_off would apply"),
        ({"ignore_end": True, "overlong_penalty": 1}, "so overlong_penalty would apply"),
        ({"clip_high": -1}, r"policy\.clip_high=-1: should be 0 or more"),
        ({"overlong_buffer": 4096}, r"policy\.overlong_buffer=4096: should be less than or equal"),
    ],
)
def test_keys_that_make_no_sense_are_named(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        roles_with(**keys)


@pytest.mark.parametrize(
    ("recipe", "metric"), [("dapo", "clip_fraction"), ("gspo", "sequence_clip_fraction")]
)
def test_a_recipe_with_minibatches_fills_each_and_reaches_the_clip(run, recipe, metric):
    train_text(run, recipe, {"stop.updates": 1})
    assert rows(run)[0]["steps"] == 4 * 16
    assert rows(run)[0][f"train/{metric}"] > 0


def test_the_upper_clip_can_follow_a_schedule(run):
    schedule = {"start": 0.4, "end": 0.2, "updates": 2}
    train_text(run, "dr-grpo", {"policy.clip_high": schedule, "stop.updates": 2})
    assert column(run, "settings/clip_high") == pytest.approx([0.4, 0.3])


def test_each_update_is_shuffled_anew_and_a_restored_learner_shuffles_alike():
    keys = {"minibatches": 2, "group_size": 2, "lr": 0, "min_reward_std": 0}
    first, restored = roles_with(**keys), roles_with(**keys)
    groups = first.collect()[1]
    before = learn(first, groups)[1]
    restored.learner._restore(first.learner.state(0))
    after = learn(first, groups)[1]
    assert not torch.allclose(after[0], before[0], atol=1e-4)
    torch.testing.assert_close(learn(restored, groups)[1], after)
