"""QLoRA, against bitsandbytes' own layers under transformers and peft."""

import json
import sys

import pytest
import torch

import tiltyard
from tests.running import column, make_plan, text_roles, train_text
from tests.toy_text import TINY, save_model
from tiltyard.core.payloads import TokenSequence
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import frozen_bytes
from tiltyard.policies.lm.quantisation import PRESETS, QuantisedLinear, import_bitsandbytes
from tiltyard.policies.lm.source import known_meta_model

IDS = torch.arange(10, 22)
PASSAGE = TokenSequence.of(IDS[:1].numpy(), IDS[1:].numpy())
SHORT = {"stop.updates": 2, "collect.steps": 2, "eval.episodes": 1}


def log_probs(model):
    return model(IDS[None]).logits[0, :-1].log_softmax(1)[range(11), IDS[1:]]


def in_transformers(folder, options):
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    import_bitsandbytes()
    config = BitsAndBytesConfig(**options)
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


def with_plain_layers(model):
    """In training mode, bitsandbytes on a CPU leaves the activations and the packing alone."""
    for layer in model.modules():
        layer.training = type(layer).__module__.startswith("bitsandbytes")
    return model


@pytest.mark.parametrize(("architecture", "quantize"), [("llama", "4bit"), ("gpt2", "8bit")])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_peft_and_a_merged_model_compute_what_was_trained(tmp_path, run, architecture, quantize):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = save_model(tmp_path / "base", architecture)
    keys = SHORT | {"policy.model": base, "policy.quantize": quantize}
    train_text(run, "sft", keys | {"stop.updates": 1})
    train_text(run, "sft", keys, resume=True)
    network = tiltyard.load(run)._generator.network
    ours = network.forward([PASSAGE], 1).log_probs
    out = tiltyard.export_model(run, tmp_path / "adapter")
    quantised = in_transformers(base, json.loads((out / "quantization_config.json").read_text()))
    assert (log_probs(quantised) - ours).abs().max() > 0.1
    theirs = with_plain_layers(PeftModel.from_pretrained(quantised, out, is_trainable=True))
    torch.testing.assert_close(log_probs(theirs), ours, atol=1e-4, rtol=0)

    # The first layer's gradient has come through all the others.
    (ours.sum() + log_probs(theirs).sum()).backward()
    wanted = next(weight.grad for weight in theirs.parameters() if weight.requires_grad)
    torch.testing.assert_close(next(network.parameters()).grad, wanted, atol=1e-3, rtol=1e-3)

    merged = tiltyard.export_model(run, tmp_path / "merged", merge=True)
    whole = AutoModelForCausalLM.from_pretrained(merged)
    torch.testing.assert_close(log_probs(whole), ours, atol=1e-4, rtol=0)
    again = make_plan(TINY | {"policy.name": "sft", "policy.model": str(out)})
    assert again.config.policy.quantize == quantize


@pytest.mark.parametrize("quantize", PRESETS)
def test_the_learner_agrees_with_the_collector_and_keeps_no_unpacked_weight(quantize):
    keys = {"policy.quantize": quantize, "policy.model_kwargs.architecture": "llama"}
    roles = text_roles("rlvr", keys | {"policy.kl_coef": 0.1, "collect.steps": 8})
    found = [roles.update() for _ in range(2)]
    assert max(one["log_prob_gap"] for one in found) < 1e-5
    assert found[0]["kl"] == 0 < found[1]["kl"]
    networks = roles.learner._network, roles.collector._generator.network
    first, second = (one.model.model.layers[1].mlp.up_proj.base for one in networks)
    assert isinstance(first, QuantisedLinear)
    assert first is second
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: sizes.append(kept.numel()), id):
        networks[0].forward([PASSAGE], 1)
    assert first.weight.numel() not in sizes


@pytest.mark.parametrize(
    "options", [{"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, {"load_in_8bit": True}]
)
def test_a_model_may_come_quantised_or_with_its_own_options(tmp_path, options):
    from transformers import AutoTokenizer, BitsAndBytesConfig

    base, saved = save_model(tmp_path / "base"), tmp_path / "saved"
    model = in_transformers(base, options)
    model.save_pretrained(saved)
    AutoTokenizer.from_pretrained(base).save_pretrained(saved)
    given = {"policy.model_kwargs.quantization_config": BitsAndBytesConfig(**options)}
    for keys in ({"policy.model": str(saved)}, {"policy.model": base} | given):
        roles = text_roles("sft", SHORT | keys)
        ours = roles.learner._network.forward([PASSAGE], 1).log_probs
        torch.testing.assert_close(ours, log_probs(with_plain_layers(model)), atol=1e-4, rtol=0)
        assert roles.update()["grad_norm"] > 0
        with pytest.raises(tiltyard.BadInput, match="quantised weights cannot be trained"):
            make_plan(TINY | keys | {"policy.name": "sft", "policy.lora_rank": None})


@pytest.mark.parametrize(
    ("key", "value"), [("quantize", "4bit"), ("model_kwargs.quantization_config", PRESETS["8bit"])]
)
def test_a_later_stage_stays_quantised(tmp_path, run, key, value):
    keys = {"policy.model": save_model(tmp_path / "base"), "stop.updates": 1}
    stages = {"stages": ["sft", "dpo"], f"stages.sft.policy.{key}": value}
    train_text(run, "sft", SHORT | stages | keys)
    layers = tiltyard.load(run)._generator.network.modules()
    assert any(isinstance(layer, QuantisedLinear) for layer in layers)
    assert column(run / "dpo", "train/loss")[0] == pytest.approx(0.6931, abs=1e-4)


@pytest.mark.parametrize(("quantize", "gigabytes"), [(None, 15.23), ("8bit", 8.85), ("4bit", 5.99)])
def test_the_estimate_by_worked_numbers(quantize, gigabytes):
    """Of 7.62 billion weights, 6.53 are in the decoder's linear layers, and 0.07 in the largest."""
    config, model = TextConfig(model="7b", quantize=quantize), known_meta_model("Qwen/Qwen2.5-7B")
    assert frozen_bytes(model, config, torch.bfloat16) / 1e9 == pytest.approx(gigabytes, abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quant_method": "gptq", "bits": 4}, "'gptq', and only that of bitsandbytes"),
        ({"load_in_8bit": True}, "says 8 bits but policy.quantize says 4 bits"),
        ("nf4", "should have either load_in_4bit"),
    ],
)
def test_options_that_cannot_work_are_named(tmp_path, options, cause):
    keys = {"policy.quantize": "4bit", "policy.model_kwargs.quantization_config": options}
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(TINY | keys | {"policy.name": "sft", "policy.model": save_model(tmp_path)})


def test_a_missing_library_gets_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(tiltyard.BadInput, match=r'pip install "\.\[quantize]"'):
        make_plan(TINY | {"policy.name": "sft", "policy.quantize": "4bit"})


def test_bitsandbytes_cannot_reach_the_package_that_fetches_kernels(tmp_path, monkeypatch):
    """The real one tries only on a CPU with AVX512-BF16."""
    (tmp_path / "kernels.py").write_text("")
    tries = "try:\n import kernels\nexcept ImportError:\n kernels = None\n"
    (tmp_path / "bitsandbytes.py").write_text(tries)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("kernels", "bitsandbytes"):
        monkeypatch.setitem(sys.modules, name, None)  # The test's end puts back what was there.
        del sys.modules[name]
    assert import_bitsandbytes().kernels is None
    assert __import__("kernels").__file__ == str(tmp_path / "kernels.py")
