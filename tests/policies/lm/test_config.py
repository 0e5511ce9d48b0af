"""The keys `top_p`, `weight_decay`, `lora_targets` and `chat_template_kwargs`, and a warm-up."""

import copy

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import column, make_plan, text_roles, train_text
from tests.toy_text import TINY, TOOL_TEMPLATE
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.training.keys import nest, read_overrides
from tiltyard.workloads.text.agent import make_problem


def test_top_p_samples_from_the_nucleus_with_its_probabilities():
    roles = text_roles("rlvr", {"policy.top_p": 0.3, "policy.temperature": 0.7})
    bare = roles.plan.blueprint.source.load(torch.float32)
    for completion in roles.collect()[1][0]:
        (one,) = completion.sequences
        logits = bare(torch.tensor([[*one.prompt, *one.tokens[:-1]]])).logits[0].detach()
        chances = (logits[len(one.prompt) - 1 :] / 0.7).softmax(1).numpy()
        for row, token, stored in zip(chances, one.tokens, one.log_probs, strict=True):
            assert row[row > row[token]].sum() < 0.3
            mass = next(total for total in np.sort(row)[::-1].cumsum() if total >= 0.3)
            assert np.exp(stored) == pytest.approx(row[token] / mass, rel=1e-3)


def test_with_top_p_the_learner_agrees_with_the_collector_and_outlasts_a_moved_nucleus():
    keys = {"policy.top_p": 0.3, "policy.kl_coef": 0.1, "policy.entropy_coef": 0.1}
    keys |= {"policy.min_reward_std": 0}  # So narrow a nucleus soon makes a group all alike.
    roles = text_roles("rlvr", keys | {"policy.minibatches": 2, "collect.steps": 8})
    old, found = roles.collect()[1], [roles.update() for _ in range(3)]
    assert max(one["log_prob_gap"] for one in found) < 1e-4
    assert found[0]["kl"] == 0 < found[2]["kl"]
    late = roles.learner.update(roles.orders.learn, old)[0].metrics
    assert late["log_prob_gap"] > 0.1
    assert np.isfinite([late[name] for name in ("loss", "kl", "entropy", "grad_norm")]).all()


@pytest.mark.parametrize(
    ("targets", "layers"),
    [
        (["c_fc", "h.0.attn.c_proj"], ["0.attn.c_proj", "0.mlp.c_fc", "1.mlp.c_fc"]),
        ("c_attn,c_fc", ["0.attn.c_attn", "0.mlp.c_fc", "1.attn.c_attn", "1.mlp.c_fc"]),
        ({"c_fc"}, ["0.mlp.c_fc", "1.mlp.c_fc"]),
        (r".*\.1\.mlp\..*", ["1.mlp.c_fc", "1.mlp.c_proj"]),
    ],
)
def test_lora_targets_choose_the_layers(targets, layers):
    keys = {"policy.name": "sft", "policy.lora_targets": targets}
    trained = make_plan(TINY | keys).blueprint.network().state_dict()
    assert list(trained) == [
        f"model.transformer.h.{layer}.lora_{half}" for layer in layers for half in "AB"
    ]


def test_weight_decay_is_adamws_and_spares_vectors():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs, inputs = copy.deepcopy(ours), torch.randn(4, 3)
    groups = [{"params": theirs.weight}, {"params": theirs.bias, "weight_decay": 0}]
    adam, adamw = ClippedAdam(ours, None), torch.optim.AdamW(groups, lr=0.1)
    for decay in (0, 0.5, 0.5):  # The first state is from before the decay was given.
        state, adam = adam.state_dict(), ClippedAdam(ours, None, weight_decay=decay)
        adam.load_state_dict(state)
        adam.step(ours(inputs).square().sum(), 0.1)
        adamw.param_groups[0]["weight_decay"] = decay
        adamw.zero_grad()
        theirs(inputs).square().sum().backward()
        adamw.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_weight_decay_shrinks_an_adapter():
    roles = text_roles("sft", {"policy.weight_decay": 10, "policy.lr": 0.01})
    name, weights = next(roles.learner._network.named_parameters())
    before = weights.detach().clone()
    roles.update()
    assert name.endswith("lora_A")  # It has no gradient while lora_B is 0.
    torch.testing.assert_close(weights.detach(), 0.9 * before)


def test_a_warmup_in_steps_is_stretched_with_its_schedule(run):
    rate = {"start": 0.004, "end": 0, "steps": 4, "warmup": 2}
    recipe = {"extend": "sft", "policy": {"lr": rate}, "stop": {"steps": 4}}
    keys = {name: value for name, value in TINY.items() if name != "policy.lr"}
    keys |= {"collect.steps": 2, "eval.episodes": 1, "stop.steps": 8, "stop.updates": None}
    tiltyard.train(recipe, keys, out=run, local=True, quiet=True)
    assert column(run, "settings/lr") == pytest.approx([0, 0.002, 0.004, 0.002])


def test_a_warmup_goes_on_after_a_resume(run):
    keys = {"policy.lr": {"start": 0.004, "warmup": 4}, "collect.steps": 2, "eval.episodes": 1}
    train_text(run, "sft", keys | {"stop.updates": 2})
    train_text(run, "sft", keys | {"stop.updates": 6}, resume=True)
    assert column(run, "settings/lr") == pytest.approx([0, 0.001, 0.002, 0.003, 0.004, 0.004])


def test_template_arguments_are_defaults_in_the_run_and_in_its_export(tmp_path, run):
    from transformers import AutoTokenizer

    template = TOOL_TEMPLATE.replace("{{ mood }}", "{{ mood }}{{ Extra | tojson }}")
    defaults = {"mood": "a/b.c", "Extra": {"On": [False, None, "it's\n%}"]}}
    keys = {"policy.model_kwargs.template": template, "policy.chat_template_kwargs": defaults}
    train_text(run, "sft", keys | {"stop.updates": 1, "collect.steps": 2, "eval.episodes": 1})
    agent, asked = tiltyard.load(run), [{"role": "user", "content": "?"}]
    exported = AutoTokenizer.from_pretrained(tiltyard.export_model(run, tmp_path / "a", merge=True))
    for own, mood in (({}, "a/b.c"), ({"mood": "glad"}, "glad")):
        prompt = agent._prompts.prompt(make_problem(asked, None, own))
        text = agent._generator.chat.template.render_prompt(prompt)
        assert text.startswith(f'<s>{mood}{{"On": [false, null, "it\'s\\n%}}"]}}<turn>')
        options = {"add_generation_prompt": True, "tokenize": False}
        assert exported.apply_chat_template(asked, **options, **own) == text


def test_template_arguments_merge_one_by_one():
    first = read_overrides("policy.chat_template_kwargs={a: 1, B: 2}")
    merged = nest(first, read_overrides("policy.chat_template_kwargs.B=false"))
    assert merged == {"policy": {"chat_template_kwargs": {"a": 1, "B": False}}}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy.lora_targets": ["c_fc", "c_atn"]}, "'c_atn'.*Did you mean c_attn"),
        ({"policy.lora_targets": "(c_fc"}, "no regular expression"),
        ({"policy.lora_targets": []}, "should be a list of layers' names"),
        ({"policy.lora_targets": "c_fc", "policy.lora_rank": None}, "leave out lora_targets"),
        ({"policy.warmup": 2}, "Here that is the warmup of a schedule"),
        ({"policy.top_p": 0}, "policy.top_p=0: should be greater than 0"),
        ({"policy.chat_template_kwargs": {"a %}": 1}}, "cannot be the name"),
        ({"policy.chat_template_kwargs": {"tokenize": True}}, "cannot give tokenize"),
        ({"policy.chat_template_kwargs": {"a": 1}, "policy.chat_template": False}, "no effect"),
    ],
)
def test_bad_values_are_named(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(TINY | {"policy.name": "rlvr"} | keys)
