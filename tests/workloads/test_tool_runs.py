"""Whole runs with tools and with an environment, on tiny models in real chat templates."""

import json

import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import tiltyard
from tests import toy_tools
from tests.running import column, text_roles, train_text, untimed
from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.sampler import LocalSampler
from tiltyard.workloads.text.config import TextRun
from tiltyard.workloads.text.data_check import check_data

TOOLS = {
    "policy.model": "tests.toy_tools:model",
    "policy.model_kwargs": {"kind": "smollm2", "eager": True},
    "task.data": "tests.toy_tools:questions",
    "task.tools": [toy_tools.add],
    "task.reward": "exact",
    "task.max_turns": 3,
}
ENV = TOOLS | {
    "task.data": "tests.toy_tools:levels",
    "task.tools": None,
    "task.env": "tests.toy_tools:Fives",
    "task.reward": None,
}


@pytest.mark.parametrize("kind", ["qwen2_5", "llama3_1"])
def test_the_learner_sees_the_sampled_tokens_at_their_probabilities_and_no_others(kind):
    keys = {"policy.model_kwargs": {"kind": kind, "eager": True}, "policy.min_reward_std": 0}
    roles = text_roles("rlvr", TOOLS | keys)
    envelope, groups = roles.collect()
    sequences = [one for group in groups for completion in group for one in completion.sequences]
    assert len(sequences) == 16
    assert not all(one.loss_mask.all() for one in sequences)
    found = roles.learner.update(roles.orders.learn, groups)[0].metrics
    assert (found["tokens"], found["log_prob_gap"] < 1e-4) == (sum(envelope.lengths), True)


def test_a_run_with_tools_shows_them_in_its_samples_its_agent_and_its_export(tmp_path, monkeypatch):
    run, keys = tmp_path / "run", {"task.system": "Be brief.", "stop.updates": 1}
    train_text(run, "rlvr", TOOLS | keys)
    assert column(run, "train/tool_calls")[0] > 0
    saved = pq.read_table(run / "samples.parquet")["completion"].to_pylist()
    assert any("</tool_call>\n\ntool: 5\n\nassistant: " in text for text in saved)

    asked, complete = [], LocalSampler.complete

    def watched(self, requests, end_ids):
        asked.append(requests[0].prompt.tolist())
        return complete(self, requests, end_ids)

    monkeypatch.setattr(LocalSampler, "complete", watched)
    agent, conversation = tiltyard.load(run), [{"role": "user", "content": "Hi"}]
    for seed in range(4):
        agent.generate(conversation, temperature=1, seed=seed)
    agent.generate(conversation, tools=[])
    tiltyard.export_model(run, tmp_path / "model", merge=True)
    words = AutoTokenizer.from_pretrained(tmp_path / "model")

    def exported(**arguments):
        return words.apply_chat_template(conversation, add_generation_prompt=True, **arguments)

    assert (exported()["input_ids"], exported(tools=[])["input_ids"]) == (asked[0], asked[-1])
    assert "Be brief.\n\nYou can call these tools:" in words.decode(asked[0])
    assert "tools" not in words.decode(asked[-1])
    assert any("<|im_start|>tool\n5<|im_end|>" in words.decode(ids) for ids in asked)
    again = {"policy.model": str(tmp_path / "model"), "policy.model_kwargs": {}}
    assert not any("has tools" in note for note in text_roles("rlvr", TOOLS | again).plan.notes)


def test_sft_rows_with_calls_are_learned_in_a_template_that_knows_no_tools():
    def rows():
        call = {"function": {"name": "add", "arguments": {"a": 2, "b": 3}}}
        turns = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": "5"},
            {"role": "assistant", "content": "Five"},
        ]
        return [{"messages": [{"role": "user", "content": one}, *turns]} for one in "ab"]

    keys = {"policy.model": "tests.toy_tools:model", "policy.model_kwargs": {"kind": "smollm2"}}
    roles = text_roles("sft", keys | {"task.data": rows})
    (one,) = roles.collect()[1][0][0].sequences
    trained = roles.plan.chat.tokenizer.decode(one.tokens[one.loss_mask])
    assert trained == toy_tools.KINDS["smollm2"][1] + "<|im_end|>Five<|im_end|>"
    with pytest.raises(BadInput, match="uses no chat template"):
        text_roles("rlvr", TOOLS | {"policy.chat_template": False})


def test_an_environment_is_learned_from_rows_with_no_prompt_and_a_seed_repeats(tmp_path):
    run, again, keys = tmp_path / "run", tmp_path / "again", ENV | {"policy.lr": 3e-3}
    train_text(run, "rlvr", keys | {"stop.updates": 2})
    train_text(again, "rlvr", keys | {"stop.updates": 2})
    assert untimed(run) == untimed(again)
    tiltyard.train(None, {"stop.updates": 12}, out=run, resume=True, local=True, quiet=True)
    rewards = column(run, "train/reward/env")
    assert (len(rewards), sum(rewards[-3:]) > sum(rewards[:3]) + 0.6) == (12, True)
    assert "Level " in (run / "report.html").read_text()
    assert tiltyard.evaluate(run).details["turns"] == 2
    found = check_data({"task": {"data": ENV["task.data"], "env": ENV["task.env"]}})
    assert "rlvr" in found["policies"]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Fill it in.", "solution": [[1, 2], [2, 1]], "steps": 3},
        {"input": [2, 1], "output": [1, 2], "system": {"kind": "sort"}},
        {"problem": {"size": 2}, "answer": [1], "chosen": True},
    ],
)
def test_an_environments_rows_may_hold_anything_and_may_all_be_the_same(row):
    given = []

    class Recorder(toy_tools.Fives):
        def reset(self, **columns):
            given.append(columns)
            return super().reset(0)

    text_roles("rlvr", ENV | {"task.env": Recorder, "task.data": lambda: [row] * 3}).collect()
    assert given[0] == row


def test_the_keys_for_tools_leave_an_older_runs_best_score_alone():
    values = json.loads(json.dumps(text_roles("rlvr").plan.config.to_values()))
    added = "tools", "env", "concurrency", "max_result_chars"
    older = {key: value for key, value in values["task"].items() if key not in added}
    assert TextRun.scoring_keys(values) == TextRun.scoring_keys(values | {"task": older})
    with_tool = values | {"task": values["task"] | {"tools": ["a:b"]}}
    assert TextRun.scoring_keys(values) != TextRun.scoring_keys(with_tool)
