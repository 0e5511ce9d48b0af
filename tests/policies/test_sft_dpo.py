"""SFT and DPO."""

import math

import pytest
import torch

import tiltyard
from tests.running import column, text_roles, train_text
from tests.toy_text import SCHEMA, TOOL_TEMPLATE
from tiltyard.core.errors import BadInput
from tiltyard.policies import objectives


def log_likelihood(model, sequence):
    ids = torch.tensor([[*sequence.prompt, *sequence.tokens]])
    labels = torch.tensor([[-100] * len(sequence.prompt) + sequence.tokens.tolist()])
    return -model(ids, labels=labels).loss.item() * len(sequence.tokens)


def test_sfts_loss_is_the_models_own_on_the_completion_and_its_end():
    roles = text_roles("sft", {"collect.steps": 3})
    envelope, groups = roles.collect()
    sequences = [group[0].sequences[0] for group in groups]
    bare = roles.plan.blueprint.source.load(torch.float32)
    wanted = -sum(log_likelihood(bare, one) for one in sequences) / sum(envelope.lengths)
    assert roles.learner.update(roles.orders.learn, groups)[0].metrics["loss"] == pytest.approx(
        wanted, 1e-5
    )
    text = roles.plan.chat.tokenizer.decode(sequences[0].tokens)
    assert text.startswith("Take ")
    assert text.endswith("</turn>")


def test_sft_learns_every_assistant_turn_of_a_conversation_in_one_pass():
    def chats():
        turns = zip(["user", "assistant"] * 2, ["Q", "one", "more?", "two"], strict=True)
        said = [{"role": role, "content": content} for role, content in turns]
        return [{"messages": [{"role": "system", "content": name}, *said]} for name in "ab"]

    roles = text_roles("sft", {"task.data": chats})
    (sequence,) = roles.collect()[1][0][0].sequences
    assert (
        roles.plan.chat.tokenizer.decode(sequence.tokens[sequence.loss_mask])
        == "one</turn>two</turn>"
    )


WITH_TOOLS = {"policy.model_kwargs": {"template": TOOL_TEMPLATE}}


def calls():
    def adding(number):
        call = {"function": {"name": "add", "arguments": f'{{"a": {number}}}'}}
        return [{"role": "assistant", "content": None, "tool_calls": [call]}]

    sides = {"chosen": adding(1), "rejected": adding(2), "tools": [SCHEMA]}
    return [{"prompt": name, **sides} for name in "ab"]


def test_a_call_is_learned_and_a_pair_that_differs_only_in_it_has_a_gradient():
    roles = text_roles("dpo", {"task.data": calls} | WITH_TOOLS)
    pair = [one.sequences[0] for one in roles.collect()[1][0]]
    decode = roles.plan.chat.tokenizer.decode
    assert [decode(one.tokens) for one in pair] == [f'[add{{"a": {n}}}]</turn>' for n in (1, 2)]
    assert decode(pair[0].prompt).startswith("<s>add;<turn>u:")
    assert roles.update()["grad_norm"] > 0.01
    with pytest.raises(BadInput, match=r"row \d: The chat template .* does not write tool_calls"):
        text_roles("sft", {"task.data": calls, "policy.tool_fallback": False})


def test_what_the_template_hides_is_told_and_a_pair_with_nothing_else_is_refused():
    def thoughts():
        sides = [[{"role": "assistant", "content": "c", "reasoning_content": one}] for one in "de"]
        return [
            {"prompt": one, "chosen": sides[0], "rejected": sides[1], "tools": [SCHEMA]}
            for one in "ab"
        ]

    notes = text_roles("sft", {"task.data": thoughts, "policy.tool_fallback": False}).plan.notes
    assert "has tools, which no chat template in use shows" in notes[0]
    assert "has reasoning_content" in notes[1]
    with pytest.raises(BadInput, match="differ only in reasoning_content"):
        text_roles("dpo", {"task.data": thoughts})


def test_dpo_starts_at_ln_2_and_then_uses_the_references_log_ratio():
    roles = text_roles("dpo", {"policy.lora_rank": None, "collect.steps": 2, "policy.lr": 1e-3})
    assert roles.update()["loss"] == pytest.approx(math.log(2))
    start, now = (roles.plan.blueprint.source.load(torch.float32) for _ in range(2))
    weights = roles.learner.broadcast().weights
    for name, parameter in now.named_parameters():
        parameter.data = torch.tensor(weights[f"model.{name}"])
    groups = roles.collect()[1]
    chosen, rejected = (
        log_likelihood(now, one.sequences[0]) - log_likelihood(start, one.sequences[0])
        for one in groups[0]
    )
    found = roles.learner.update(roles.orders.learn, groups)[0].metrics
    assert found["margin"] == pytest.approx(0.1 * (chosen - rejected), abs=1e-4)
    assert found["loss"] == pytest.approx(math.log1p(math.exp(-found["margin"])))
    assert found["accuracy"] == 1


def test_held_out_accuracy_is_the_share_of_pairs_that_have_gained_on_the_reference(tmp_path):
    def pairs():
        return [
            {"prompt": one, "chosen": "a long, long answer", "rejected": "no"} for one in "abcd"
        ]

    keys = {"task.data": pairs, "task.reward": None, "policy.lr": 1e-3, "stop.updates": 1}
    first, later = tmp_path / "first", tmp_path / "later"
    train_text(first, "dpo", keys)
    trained = tiltyard.evaluate(first)
    assert trained.mean_return < -50  # The shorter answer is still by far the likelier.
    assert trained.success_rate == column(first, "eval/accuracy")[-1] == 1
    assert tiltyard.evaluate(first, checkpoint="untouched").success_rate == 0.5

    # The later run unlearns a little, so it is behind its own start but ahead of the base model.
    keys |= {"init": str(first), "policy.lr": 1e-5, "task.eval_data": pairs}
    keys["task.data"] = lambda: [
        row | {"chosen": row["rejected"], "rejected": row["chosen"]} for row in pairs()
    ]
    train_text(later, "dpo", keys)
    train_text(later, "dpo", keys | {"stop.updates": 2}, resume=True)
    assert column(later, "eval/accuracy") == [0, 0]
    assert tiltyard.evaluate(later).success_rate == 0


def test_the_preference_loss_by_worked_numbers():
    found = objectives.preference_loss(torch.tensor([0, math.log(3), -200]))
    torch.testing.assert_close(found, torch.tensor([math.log(2), math.log(4 / 3), 200]))
