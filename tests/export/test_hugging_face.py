import json

import pytest
import torch

import tiltyard
from tests.running import cli, cli_here, train, train_text
from tests.toy_text import save_model, sums, write_jsonl
from tiltyard.core.payloads import TokenSequence
from tiltyard.monsters.pipeline.families import FamilyStore
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.text.agent import make_problem

SYSTEM = 'Say "{{ 1 }}" %} \\n and\nstop.'


def logits(model, tokenizer):
    asked = [{"role": "user", "content": "1+2?"}]
    ids = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    return model(**ids).logits[0, -1], ids


@pytest.mark.parametrize(
    ("architecture", "rank", "merge"),
    [("llama", 4, False), ("gpt2", 4, False), ("gpt2", 4, True), ("llama", None, False)],
)
@pytest.mark.filterwarnings("error")
def test_plain_transformers_and_peft_load_what_was_trained(
    tmp_path, run, architecture, rank, merge
):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base = save_model(tmp_path / "base", architecture)
    keys = {"policy.model": base, "policy.lora_rank": rank, "policy.advantage": "value"}
    train_text(run, "rlvr", keys | {"task.system": SYSTEM, "policy.chat_template": not merge})
    out = tiltyard.export_model(run, tmp_path / "out", merge=merge)
    is_adapter = bool(rank) and not merge
    assert (out / "adapter_config.json").exists() == is_adapter
    model = (AutoPeftModelForCausalLM if is_adapter else AutoModelForCausalLM).from_pretrained(out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    found, ids = logits(model, tokenizer)
    untouched, _ = logits(AutoModelForCausalLM.from_pretrained(base), tokenizer)
    assert (found - untouched).abs().max() > 0.1

    agent = tiltyard.load(run)
    asked = [{"role": "user", "content": "1+2?"}]
    for messages in (asked, [{"role": "system", "content": "Its own"}, *asked]):
        (trained,) = agent._generator.chat.encode_prompts(
            [agent._prompts.prompt(make_problem(messages))]
        )
        exported = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert exported["input_ids"] == trained.tolist()
    assert SYSTEM in tokenizer.decode(ids["input_ids"][0])
    plain = {"do_sample": False, "repetition_penalty": 1.0, "top_k": None, "top_p": None}
    written = model.generate(**ids, max_new_tokens=6, **plain)[0, ids["input_ids"].shape[1] :]
    assert agent.generate("1+2?") == agent._generator.chat.decode(asked, written.tolist())
    passage = TokenSequence.of(ids["input_ids"][0].numpy(), written[:1].numpy())
    ours = agent._generator.network.forward([passage], 1).log_probs[0]
    torch.testing.assert_close(ours, found.log_softmax(0)[written[0]], atol=1e-4, rtol=0)


def test_an_export_ends_a_turn_where_the_base_model_would_write_on(tmp_path, run):
    from transformers import GenerationConfig

    base = save_model(tmp_path / "base")
    options = {"eos_token_id": 1, "temperature": 0.9}  # transformers will not save this.
    (tmp_path / "base/generation_config.json").write_text(json.dumps(options))
    train_text(run, "sft", {"policy.model": base, "stop.updates": 1})
    with pytest.warns(UserWarning, match=r"ends a turn with </turn>.*eos_token_id=\[1, 3]"):
        adapter = tiltyard.export_model(run, tmp_path / "adapter")
    for out in (adapter, tiltyard.export_model(run, tmp_path / "whole", merge=True)):
        found = GenerationConfig.from_pretrained(out)
        assert (found.eos_token_id, found.temperature) == ([1, 3], 0.9)


def publish(cache, commit, seed):
    """Put a model in a Hub cache, as the newest commit of its main branch."""
    repository = cache / "models--somebody--tiny"
    save_model(repository / "snapshots" / commit, seed=seed)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs/main").write_text(commit)


def test_an_adapter_keeps_to_the_commit_that_it_was_trained_on(tmp_path, run, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    first, cache = "a" * 40, tmp_path / "hub"
    publish(cache, first, seed=0)
    kwargs = {"cache_dir": str(cache), "local_files_only": True}
    keys = {"policy.model": "somebody/tiny", "policy.model_kwargs": kwargs, "stop.updates": 1}
    branch = {"policy.model_kwargs.revision": "main"}
    train_text(run, "sft", keys | branch)
    before = tiltyard.evaluate(run)
    publish(cache, "b" * 40, seed=1)
    assert tiltyard.evaluate(run) == before
    train_text(run, "sft", keys | branch | {"stop.updates": 2}, resume=True)
    train_text(tmp_path / "later", "sft", keys | {"init": str(run)})
    for name in ("run", "later"):
        out = tiltyard.export_model(tmp_path / name, tmp_path / f"{name}-adapter")
        assert json.loads((out / "adapter_config.json").read_text())["revision"] == first
    store, trained = FamilyStore(tmp_path / "families"), RunFolder.existing(run)
    family = store.add("hound", trained, {})
    store.check(trained.read_config()["policy"] | {"model_kwargs": kwargs}, start="hound")
    assert tiltyard.load(family).generate("1+2?") == tiltyard.load(run).generate("1+2?")


def test_an_adapter_refuses_a_folder_whose_weights_were_replaced(tmp_path, run):
    keys = {"policy.model": save_model(tmp_path / "base"), "stop.updates": 1}
    train_text(run, "sft", keys)
    said = tiltyard.load(run).generate("1+2?")
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    save_model(tmp_path / "base", seed=1)
    for opening in (
        tiltyard.load,
        lambda run: train_text(tmp_path / "b", "sft", keys | {"init": str(run)}),
    ):
        with pytest.raises(tiltyard.BadInput, match="not those that this adapter was trained on"):
            opening(run)
    assert tiltyard.load(run, {"policy.model": str(moved)}).generate("1+2?") == said
    assert tiltyard.load(run, {"policy.fingerprint": None}).generate("1+2?") != said


def test_an_export_that_is_refused_leaves_nothing(tmp_path, run):
    train_text(run, "sft", {"stop.updates": 1})
    train(tmp_path / "ppo", {"stop.updates": 1})
    for source, out, cause in [
        (run, tmp_path / "out", "Add merge=True"),
        (run, run, "holds something already"),
        (tmp_path / "ppo", tmp_path / "out", "Only language models"),
    ]:
        with pytest.raises(tiltyard.BadInput, match=cause):
            tiltyard.export_model(source, out, format="huggingface")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ppo", "run"]


def test_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "base")
    write_jsonl(tmp_path / "d.jsonl", sums())
    checked = cli_here("data", "check", "d.jsonl", "task.answer=#### (.*)", "--json")
    assert json.loads(checked)["policies"] == ["sft", "srl", "rlvr", "dpo"]
    keys = "policy.model=base", "task.data=d.jsonl", "stop.updates=1", "policy.max_new_tokens=4"
    trained = cli_here("train", "srl-rlvr", *keys, "task.system=Rule: be brief", "--local")
    assert trained.endswith("Report: runs/srl-rlvr/report.html\n")
    score = json.loads(cli("eval", tmp_path / "runs/srl-rlvr", "--json").stdout)  # from elsewhere
    assert {"mean_return", "success_rate", "pass@1", "pass@4", "reward/math"} <= score.keys()
    assert "an adapter" in cli_here("export", "runs/srl-rlvr", "--out", "out")
