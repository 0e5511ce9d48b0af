"""GRPO, the update that RLVR and SRL share, on real roles."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.running import text_roles
from tiltyard.core.payloads import Completion
from tiltyard.policies import objectives
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.registry import find_policy
from tiltyard.policies.rlvr import RLVRConfig


def gradient(roles, groups):
    """Of one update, which is then not applied."""
    mode, found = roles.learner._mode, []

    def keep(lr):
        found.append(torch.cat([one.grad.flatten() for one in mode.network.parameters()]))
        mode.network.zero_grad()
        return found[-1].norm()

    mode.optimiser.apply = keep
    mode.update([groups], roles.orders.learn | {"kl_coef": 0.1})
    return found[0]


def test_group_advantages_by_worked_numbers():
    np.testing.assert_allclose(
        objectives.group_advantages(np.array([1.0, 0, 0, 0])),
        np.array([3, -1, -1, -1]) / 3**0.5,
        1e-6,
    )
    assert objectives.group_advantages(np.array([0.1] * 3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("policy", ["srl", "rlvr"])
@pytest.mark.parametrize("keys", [{}, {"policy.lora_rank": None}, {"policy.advantage": "value"}])
def test_the_ratio_starts_at_1_at_every_version_and_the_kl_at_0(policy, keys):
    roles = text_roles(policy, keys | {"policy.min_reward_std": 0, "policy.kl_coef": 0.1})
    found = [roles.update() for _ in range(3)]
    assert max(one["log_prob_gap"] for one in found) < 1e-4
    assert found[0]["kl"] == pytest.approx(0, abs=1e-9)
    assert found[2]["kl"] > 1e-4
    assert (found[2]["value_loss"] is not None) == ("policy.advantage" in keys)


def test_at_lag_0_bfloat16_leaves_the_ratio_at_exactly_1_and_older_samples_keep_theirs():
    keys = {"policy.dtype": "bf16", "policy.model_kwargs.architecture": "llama", "policy.clip": 0}
    roles = text_roles("rlvr", keys | {"policy.lora_rank": None})
    for _ in range(2):
        groups = roles.collect()[1]
        found = roles.learner.update(roles.orders.learn, groups)[0].metrics
        assert found["clip_fraction"] == 0 < found["log_prob_gap"]  # a clip of 0 counts any noise
    assert roles.learner.update(roles.orders.learn, groups)[0].metrics["clip_fraction"] > 0.9


@pytest.mark.parametrize(("lr", "clipped"), [(0, 0), (1e-2, 1)])
def test_later_epochs_compare_with_the_first_and_a_real_mismatch_stays_in_sight(lr, clipped):
    roles = text_roles("rlvr", {"policy.epochs": 2, "policy.clip": 0, "policy.lr": lr})
    groups = roles.collect()[1]
    for completion in groups[0] + groups[1]:
        completion.sequences[0].log_probs[:] -= 0.5
    found = roles.learner.update(roles.orders.learn, groups)[0].metrics
    assert found["clip_fraction"] == pytest.approx(clipped, abs=0.02)
    assert found["log_prob_gap"] == pytest.approx(0.5, abs=1e-4)


def test_the_loss_by_worked_numbers():
    roles = text_roles("rlvr", {"policy.kl_coef": 0, "policy.entropy_coef": 0.5})
    first, second = (completion.sequences[0] for completion in roles.collect()[1][0][:2])
    # The first has become e times as likely as it was, and is clipped; the second is as it was.
    stale = replace(first, log_probs=first.log_probs - 1)
    group = [Completion([stale], reward=5), Completion([second], reward=3)]
    found = roles.learner.update(roles.orders.learn, [group])[0].metrics
    a, b = len(first.tokens), len(second.tokens)
    assert found["policy_loss"] == pytest.approx((-1.2 * a + b) / (a + b), abs=1e-4)
    assert found["clip_fraction"] == pytest.approx(a / (a + b))
    assert found["loss"] == pytest.approx(found["policy_loss"] - 0.5 * found["entropy"], abs=1e-5)
    assert found["tokens"] == a + b


@pytest.mark.parametrize(
    ("policy", "keys"),
    [("rlvr", {}), ("rlvr", {"policy.advantage": "value"}), ("sft", {}), ("dpo", {})],
)
def test_the_gradient_does_not_depend_on_the_micro_batches(policy, keys):
    whole, split = (text_roles(policy, keys | {"policy.micro_batch_tokens": n}) for n in (9999, 1))
    whole.update()  # so that the reference differs
    write_weights(split.learner._network, whole.learner.broadcast().weights)
    split.learner._restore(whole.learner.state(0))
    groups = whole.collect()[1]
    torch.testing.assert_close(
        gradient(split, groups), gradient(whole, groups), atol=1e-5, rtol=1e-3
    )


def test_with_the_penalty_off_no_reference_pass_is_run():
    def passes(kl_coef):
        roles, calls = text_roles("rlvr", {"policy.kl_coef": kl_coef}), []
        roles.learner._network.model.register_forward_hook(lambda *_: calls.append(1))
        return roles.update()["kl"] is None, len(calls)

    assert (passes(0), passes(0.1)) == ((True, 1), (False, 2))


@pytest.mark.parametrize(("policy", "target"), [("srl", 0.03), ("rlvr", 0.05)])
def test_the_command_actor_steers_the_kl_coefficient(policy, target):
    roles = text_roles(policy, {"policy.min_reward_std": 0, "policy.kl_coef": 0.1})
    envelope, groups = roles.collect()
    report = roles.learner.update(roles.orders.learn, groups)[0]

    def after(kl):
        told = replace(report, metrics=report.metrics | {"kl": kl})
        return roles.command.observe([envelope], told).learn["kl_coef"]

    assert roles.orders.learn["kl_coef"] == 0.1
    steered = [after(share * target) for share in (2.01, 1.99, 0.51, 0.49)]
    assert steered == pytest.approx([0.15, 0.15, 0.15, 0.135])
    assert [after(9) for _ in range(9)][-1] == 1
    assert [after(0) for _ in range(50)][-1] == 0.01


def test_a_value_heads_rewards_are_normalised_and_clipped_at_5():
    roles = text_roles("rlvr", {"policy.advantage": "value", "policy.gae_lambda": 1})
    sequence = roles.collect()[1][0][0].sequences[0]
    group = [Completion([sequence], reward) for reward in [1000.0] + [0.0] * 49]
    returns = roles.learner._mode._prepare([group], uses_kl=False)[0].returns.view(50, -1)
    torch.testing.assert_close(returns[0], torch.full_like(returns[0], 5))  # 7 deviations
    torch.testing.assert_close(returns[1:], torch.full_like(returns[1:], -1 / 7))


def test_the_tasks_own_turns_are_read_but_never_trained_on():
    keys = {"task.reply": "tests.toy_text:again", "policy.max_new_tokens": 70, "collect.steps": 32}
    roles = text_roles("rlvr", keys | {"policy.temperature": 20})
    envelope, groups = roles.collect()
    decode = roles.plan.chat.tokenizer.decode
    sequences = [one for group in groups for completion in group for one in completion.sequences]
    joined = [one for one in sequences if not one.loss_mask.all()]
    assert joined
    assert all("Again!" in decode(one.tokens[~one.loss_mask]) for one in joined)
    assert not any("Again!" in decode(one.tokens[one.loss_mask]) for one in sequences)
    found = roles.learner.update(roles.orders.learn, groups)[0].metrics
    assert found["tokens"] == sum(envelope.lengths)
    assert found["log_prob_gap"] < 1e-4


def test_credit_may_go_to_the_actions_tokens_alone():
    keys = {"task.step_prefill": "<think>", "policy.max_new_tokens": 60, "policy.temperature": 20}
    roles = text_roles("srl", keys | {"policy.credit": "action", "collect.steps": 64})
    decode = roles.plan.chat.tokenizer.decode
    completions = [completion for group in roles.collect()[1] for completion in group]
    for completion in completions:
        (one,) = completion.sequences
        thought = decode(one.tokens[~one.reward_mask])
        assert thought.rstrip().endswith("</think>") if completion.reward >= 0 else thought == ""
    assert {completion.reward >= 0 for completion in completions} == {True, False}
    update, _ = roles.learner._mode._prepare([completions], uses_kl=False)
    credited = np.concatenate([completion.sequences[0].reward_mask for completion in completions])
    assert ((update.advantages != 0).numpy() == credited).all()


def test_a_reward_of_none_is_left_out_and_counted():
    def every_other(completions):
        return [None if place % 2 else float(place) for place in range(len(completions))]

    roles = text_roles("rlvr", {"task.reward": every_other, "task.step_weight": 0})
    envelope, groups = roles.collect()
    assert [[one.reward for one in group] for group in groups] == [[0, 2, 4, 6], [8, 10, 12, 14]]
    assert (envelope.steps, envelope.tally.means()["unscored"]) == (16, 0.5)


def test_a_dropped_group_gives_its_place_to_another():
    calls = []

    def level_at_first(completions):
        calls.append(len(completions))
        return [
            place * (1e-4 if len(calls) == 1 and place < 8 else 1) for place in range(calls[-1])
        ]

    roles = text_roles("rlvr", {"task.reward": level_at_first, "task.step_weight": 0})
    envelope, groups = roles.collect()
    assert (calls, len(groups), envelope.steps) == ([16, 8], 2, 24)
    assert envelope.tally.means()["dropped_groups"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("keys", "lr"),
    [({}, 3e-4), ({"lora_rank": None}, 1e-5), ({"lora_rank": None, "lr": 1e-3}, 1e-3)],
)
def test_the_default_rate_is_lower_for_all_weights_than_for_lora(keys, lr):
    assert RLVRConfig.read({"name": "rlvr", "model": "any"} | keys, "policy").lr == lr


@pytest.mark.parametrize(("policy", "long_share"), [("rlvr", 1 / 2), ("srl", 9 / 10)])
def test_a_long_completion_outweighs_a_short_one_by_default_only_in_srl(policy, long_share):
    config = find_policy(policy).config_type(model="any")
    weights = objectives.token_weights(np.array([1, 9]), config.loss_aggregation, 16)
    assert weights[1:].sum() == pytest.approx(long_share)


@pytest.mark.parametrize(
    ("keys", "kl_coef"),
    [({}, 0), ({"kl_penalty_target": 0.02}, 0.1), ({"kl_penalty_target": 0.02, "kl_coef": 0}, 0)],
)
def test_a_kl_target_turns_the_penalty_on(keys, kl_coef):
    assert RLVRConfig.read({"name": "rlvr", "model": "any"} | keys, "policy").kl_coef == kl_coef
