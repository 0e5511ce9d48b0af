"""Runs that start from an adapter that peft has saved."""

import json
import shutil
from pkgutil import resolve_name

import pytest
import torch

import tiltyard
from tests.running import column, make_plan, text_roles, train_text
from tests.toy_text import TEMPLATE, TINY, save_model, tokenizer
from tiltyard.core.payloads import TokenSequence
from tiltyard.policies.lm.quantisation import import_bitsandbytes

IDS = torch.arange(10, 22)
SHORT = {"stop.updates": 1, "collect.steps": 8, "eval.episodes": 2, "policy.kl_coef": 0.1}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    import_bitsandbytes()  # peft would import it, and let it fetch a kernel.
    return save_model(tmp_path_factory.mktemp("base"))


def save_adapter(base, folder, **options):
    """Return peft's own log-probabilities of `IDS`."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    options = {"r": 4, "lora_alpha": 6, "lora_dropout": 0.1, "init_lora_weights": False} | options
    config = LoraConfig(task_type="CAUSAL_LM", **options)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    model.save_pretrained(folder, save_embedding_layers=False)
    return model(IDS[None]).logits[0, :-1].log_softmax(1)[range(11), IDS[1:]]


def assert_computes(network, wanted):
    passage = TokenSequence.of(IDS[:1].numpy(), IDS[1:].numpy())
    torch.testing.assert_close(network.forward([passage], 1).log_probs, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({}, ("q_proj", "v_proj")),
        ({"target_modules": "all-linear", "use_rslora": True}, None),
        ({"target_modules": r".*\.1\.mlp\.up_proj"}, ("model.layers.1.mlp.up_proj",)),
    ],
)
def test_it_starts_as_peft_computes_it_and_is_the_reference(base, tmp_path, options, targets):
    wanted = save_adapter(base, tmp_path, **options)
    roles = text_roles("rlvr", SHORT | {"policy.model": str(tmp_path)})
    policy = roles.plan.config.policy
    assert (policy.model, policy.lora_rank, policy.lora_targets) == (base, 4, targets)
    assert_computes(roles.learner._network, wanted)
    first, second = roles.update(), roles.update()
    assert first["log_prob_gap"] < 1e-4
    assert first["kl"] == 0 < second["kl"]


def test_a_run_in_stages_outlives_the_adapter_and_keeps_its_template(base, tmp_path, run):
    from peft import AutoPeftModelForCausalLM

    wanted = save_adapter(base, folder := tmp_path / "adapter")
    tokenizer("Hi:" + TEMPLATE).save_pretrained(folder)
    keys = {name: value for name, value in (TINY | SHORT).items() if name != "policy.model"}
    keys |= {"init": str(folder), "stages": ["rlvr", "srl"], "stages.rlvr.policy.lr": 0}
    options, first = {"local": True, "quiet": True}, run / "rlvr"
    tiltyard.train("rlvr", keys, out=run, **options)
    assert_computes(tiltyard.load(first)._generator.network, wanted)
    untouched = tiltyard.evaluate(first, checkpoint="untouched")
    assert untouched == tiltyard.evaluate(first)

    moved = str(folder.rename(tmp_path / "moved"))
    with pytest.raises(tiltyard.BadInput, match="no longer has the weights"):
        tiltyard.evaluate(first, checkpoint="untouched")
    found = tiltyard.evaluate(first, {"policy.adapter.source": moved}, checkpoint="untouched")
    assert found == untouched
    tiltyard.train("rlvr", keys | {"stop.updates": 2}, out=run, resume=True, **options)
    assert len(column(run / "srl", "train/kl")) == 2
    later = TINY | {"policy.model": str(folder), "init": str(first), "policy.lr": 0}
    train_text(tmp_path / "later", "sft", later | {"stop.updates": 1, "eval.episodes": 1})
    assert_computes(tiltyard.load(tmp_path / "later")._generator.network, wanted)
    out = tiltyard.export_model(run, tmp_path / "out")
    assert (out / "chat_template.jinja").read_text().startswith("Hi:")
    logits = AutoPeftModelForCausalLM.from_pretrained(out)(IDS[None]).logits[0, :-1]
    trained = logits.log_softmax(1)[range(11), IDS[1:]]
    assert (trained - wanted).abs().max() > 0.01
    assert_computes(tiltyard.load(run)._generator.network, trained)
    assert_computes(text_roles("sft", {"policy.model": str(out)}).learner._network, trained)


def test_its_base_comes_before_a_shipped_recipes_model_in_every_stage(base, tmp_path, run):
    save_adapter(base, folder := tmp_path / "adapter")
    keys = {name: value for name, value in TINY.items() if name != "policy.model"}
    keys |= {"init": str(folder), "stop.updates": 1, "collect.steps": 8, "eval.episodes": 1}
    tiltyard.train("gsm8k-7b", keys, out=run, local=True, quiet=True)
    assert tiltyard.load(run)._generator.config.model == base


@pytest.mark.parametrize("library", ["peft.AutoPeft", "transformers.Auto"])
def test_a_functions_model_with_an_adapter_is_exported_whole(base, tmp_path, run, library):
    from transformers import AutoModelForCausalLM

    def with_adapter():
        loader = resolve_name(f"{library}ModelForCausalLM")
        return loader.from_pretrained(tmp_path / "adapter"), tokenizer()

    save_adapter(base, tmp_path / "adapter")
    keys = {"policy.model": with_adapter, "stop.updates": 1, "collect.steps": 2, "eval.episodes": 1}
    train_text(run, "sft", keys)
    out = tiltyard.export_model(run, tmp_path / "out", merge=True)
    logits = AutoModelForCausalLM.from_pretrained(out)(IDS[None]).logits[0, :-1]
    wanted = logits.log_softmax(1)[range(11), IDS[1:]]
    assert_computes(tiltyard.load(run)._generator.network, wanted)


def test_an_adapter_on_the_hub_is_pinned_and_so_is_its_base(base, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folders = {name: tmp_path / f"models--somebody--{name}" for name in ("tiny", "tuned")}
    shutil.copytree(base, folders["tiny"] / "snapshots" / ("a" * 40))
    wanted = save_adapter(base, snapshot := folders["tuned"] / "snapshots" / ("b" * 40))
    edit(snapshot, base_model_name_or_path="somebody/tiny", revision="a" * 40)
    (folders["tuned"] / "refs").mkdir()
    (folders["tuned"] / "refs/v2").write_text("b" * 40)
    kwargs = {"cache_dir": str(tmp_path), "local_files_only": True, "revision": "v2"}
    roles = text_roles("sft", {"policy.model": "somebody/tuned", "policy.model_kwargs": kwargs})
    policy = roles.plan.config.policy
    assert (policy.model, policy.model_kwargs["revision"]) == ("somebody/tiny", "a" * 40)
    assert policy.adapter.revision == "b" * 40
    assert_computes(roles.learner._network, wanted)


def test_a_tokenizer_of_its_own_is_used_and_checked(base, tmp_path, run):
    save_adapter(base, folder := tmp_path / "adapter")
    own = tokenizer()
    own.eos_token = "</think>"
    own.save_pretrained(folder)
    train_text(run, "rlvr", SHORT | {"policy.model": str(folder)})
    train_text(run, "rlvr", SHORT | {"policy.model": str(folder), "stop.updates": 2}, resume=True)
    assert 5 in tiltyard.load(run)._generator.chat.end_ids
    tokenizer().save_pretrained(folder)
    with pytest.raises(tiltyard.BadInput, match="no longer has the tokenizer"):
        tiltyard.load(run)


def edit(folder, **options):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


def test_what_cannot_be_continued_is_named(base, tmp_path):
    def refuses(cause, keys=(), **options):
        shutil.copytree(tmp_path / "saved", tmp_path / "given", dirs_exist_ok=True)
        edit(tmp_path / "given", **options)
        keys = {"policy.name": "sft", "policy.model": str(tmp_path / "given")} | dict(keys)
        with pytest.raises(tiltyard.BadInput, match=cause):
            make_plan(TINY | keys)

    save_adapter(base, tmp_path / "saved")
    for name, value in [
        *[("use_dora", True), ("modules_to_save", ["lm_head"]), ("rank_pattern", {"q_proj": 2})],
        *[("alpha_pattern", {"q_proj": 2}), ("bias", "all"), ("init_lora_weights", "pissa")],
        *[("peft_type", "IA3"), ("task_type", "SEQ_CLS"), ("option_of_a_later_peft", 1)],
    ]:
        refuses(f"has '{name}'.*only plain LoRA", **{name: value})
    refuses("names no base model", base_model_name_or_path="tests.toy_text:model")
    refuses("needs its base model", base_model_name_or_path=str(tmp_path / "gone"))
    refuses("does not fit the layer .* at rank 5", r=5)
    refuses("has policy.lora_rank=4", {"policy.lora_rank": 8})
    refuses("merge_and_unload", {"policy.lora_rank": None})
    refuses("has policy.lora_alpha=6", {"policy.lora_alpha": 32})
    refuses("has policy.lora_targets", {"policy.lora_targets": "all-linear"})
    save_adapter(base, tmp_path / "saved", target_modules=["lm_head", "q_proj"])
    refuses("has the weights .*lm_head")
    (tmp_path / "saved/adapter_model.safetensors").write_text("cut short")
    refuses("damaged adapter_model.safetensors")
    shutil.rmtree(tmp_path / "given")
    (tmp_path / "saved/adapter_model.safetensors").rename(tmp_path / "saved/adapter_model.bin")
    refuses("could run code")
