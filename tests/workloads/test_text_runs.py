"""Language models on the one loop."""

import json
import math
import os
import pickle
import signal
from itertools import islice

import pytest

import tiltyard
from tests.running import (
    as_arguments,
    column,
    rows,
    status,
    text_roles,
    train_text,
    untimed,
    wait_until,
)
from tests.toy_text import SCHEMA, TINY, TOOL_TEMPLATE, sums, tokenizer, write_jsonl
from tiltyard.actors.text import DataShard, PackedProblems, pass_at_k
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.sampler import LocalSampler
from tiltyard.training.train import change_settings
from tiltyard.workloads.text import problems as text_problems


def events(run):
    return [json.loads(line)["message"] for line in (run / "events.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("advantage", ["group", "value"])
def test_rlvr_learns(run, advantage):
    keys = {
        "task.reward": "tests.toy_text:digits",
        "policy.advantage": advantage,
        "policy.kl_coef": 0,
    }
    train_text(run, "rlvr", keys | {"stop.updates": 30, "collect.steps": 32})
    rewards = column(run, "train/reward/digits")
    assert rewards[0] < 0.4
    assert rewards[-1] > 0.8


def test_srl_learns(run):
    keys = {
        "policy.kl_coef": 0,
        "collect.steps": 64,
        "policy.lora_rank": None,
        "stages": ["sft", "srl"],
    }
    warm_up = {"stop.updates": 6, "policy.lr": 1e-2, "collect.steps": 16}
    srl = {"stop.updates": 40, "policy.lr": 2e-3, "policy.max_new_tokens": 10}
    train_text(run, "sft-srl-rlvr", keys | {"stages.sft": warm_up, "stages.srl": srl})
    rewards = column(run / "srl", "train/mean_return")
    assert rewards[-1] > max(0.6, rewards[0] + 0.2)


def test_sft_and_dpo_learn(tmp_path):
    train_text(tmp_path / "sft", "sft", {"stop.updates": 40, "policy.lora_rank": None})
    agent = tiltyard.load(tmp_path / "sft", {"policy.max_new_tokens": 40})
    assert agent.generate("1+2?").startswith("Take ")
    assert agent.generate([{"role": "user", "content": "1+2?"}]) == agent.generate("1+2?")
    train_text(tmp_path / "dpo", "dpo", {"stop.updates": 8})
    losses = column(tmp_path / "dpo", "train/loss")
    assert (losses[0], losses[-1] < 0.3) == (pytest.approx(math.log(2)), True)
    assert rows(tmp_path / "dpo")[-1]["eval/accuracy"] == 1


@pytest.mark.parametrize("policy", ["srl", "rlvr", "sft", "dpo"])
def test_metrics_have_the_same_names_in_every_row(run, policy):
    train_text(run, policy, {"eval.every": 2, "eval.samples": 2})
    assert len({tuple(row) for row in rows(run)}) == 1
    assert column(run, "eval/update") == [None, 2, 3]
    assert rows(run)[1]["eval/pass@2"] is not None


def test_a_resume_keeps_the_reference_the_optimiser_and_the_place_in_the_data(tmp_path):
    train_text(tmp_path / "whole", "dpo", {"stop.updates": 4, "eval.every": 2})
    train_text(tmp_path / "cut", "dpo", {"stop.updates": 2, "eval.every": 2})
    train_text(tmp_path / "cut", "dpo", {"stop.updates": 4, "eval.every": 2}, resume=True)
    assert untimed(tmp_path / "cut") == untimed(tmp_path / "whole")


def test_set_turns_the_penalty_on_against_the_starting_model(run):
    train_text(run, "rlvr", {"policy.kl_coef": 0})
    change_settings(run, ["policy.kl_coef=0.5"])
    tiltyard.train(None, {"stop.updates": 4}, out=run, resume=True, local=True, quiet=True)
    assert column(run, "settings/kl_coef") == [0, 0, 0, 0.5]
    assert column(run, "train/kl")[2] is None
    assert column(run, "train/kl")[3] > 1e-3


def test_collectors_share_each_pass_over_the_data():
    streams = [DataShard(place, 3, 1, 0).stream(range(12), seed=0) for place in range(3)]
    passes = [[one for stream in streams for one in islice(stream, 4)] for _ in range(2)]
    assert sorted(passes[0]) == sorted(passes[1]) == list(range(12))
    assert passes[0] != passes[1]


def test_a_run_that_drops_every_group_stops_and_says_what_to_try(run):
    keys = {"task.reward": "tests.toy_text:zero", "stop.updates": 100, "policy.ignore_end": True}
    with pytest.raises(tiltyard.RunFailed, match=r"100% of the last 32 groups.*max_new_tokens"):
        train_text(run, "rlvr", keys)
    assert (status(run)["state"], status(run)["checkpoint"]) == ("failed", 8)
    assert set(column(run, "train/loss")) == {None}
    (warning,) = events(run)
    assert warning.startswith("In the first 4 groups, 32 of 32 completions were cut off.")


def test_a_model_that_never_closes_its_thought_is_told_how_to_warm_up(run):
    keys = {"task.step_prefill": None, "stop.updates": 100}
    with pytest.raises(tiltyard.RunFailed, match="sft-srl-rlvr"):
        train_text(run, "srl", keys)


def test_a_run_that_solves_everything_finishes(run):
    train_text(run, "rlvr", {"task.reward": "tests.toy_text:one", "stop.updates": 100})
    assert (status(run)["state"], status(run)["update"]) == ("finished", 8)
    assert "harder problems" in events(run)[-1]


def test_over_long_prompts_are_counted_and_never_cut(tmp_path, run):
    data = write_jsonl(tmp_path / "d.jsonl", [*sums(), {"question": "x" * 300, "answer": "#### 1"}])
    train_text(run, "rlvr", {"task.data": data, "task.eval_data": data, "stop.updates": 1})
    assert any("1 of 21 training prompts" in one and "line 21" in one for one in events(run))
    assert any("held-out problems are in the training data too" in one for one in events(run))
    with pytest.raises(tiltyard.BadInput, match="All training prompts do not end within 8"):
        train_text(tmp_path / "none", "sft", {"policy.max_tokens": 8})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy.model": "./nowhere"}, "cannot be loaded"),
        ({"policy.model": "tests.toy_text:sums"}, r"returns \(model, tokenizer\)"),
        ({"collect.steps": 12}, "a multiple of 8"),
        ({"policy.group_size": 1}, "2 or more"),
        ({"task.reward": "maths"}, "Did you mean math"),
        ({"task.answer": "("}, "regular expression"),
        ({"env.id": "CartPole-v1"}, r"takes task\.\*, not env"),
        ({"policy.num_generations": 4}, "Here that is policy.group_size"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(run, keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        train_text(run, "rlvr", keys)
    assert not run.exists()


def test_rows_that_a_policy_cannot_use_are_refused_or_counted(tmp_path, run):
    bare = [{"question": "Why?", "answer": ""}]
    answers = [{"question": "1+9?", "answer": "10"}]
    keys = {
        "task.data": write_jsonl(tmp_path / "d.jsonl", sums() + bare),
        "task.eval_data": write_jsonl(tmp_path / "e.jsonl", answers),
    }
    with pytest.raises(tiltyard.BadInput, match=r"line 21: srl needs.*skip_unusable.*1 of 21"):
        train_text(run, "srl", keys)
    train_text(run, "srl", keys | {"task.skip_unusable": True})
    assert "1 of 21 training rows are left out" in events(run)[0]
    last = rows(run)[-1]  # held-out answers alone serve any policy
    assert (last["eval/well_formed"], last["eval/mean_return"]) == (
        None,
        last["eval/reward/length"],
    )


def test_only_the_steps_that_are_too_long_are_left_out(run):
    def long():
        return [{"prompt": name, "steps": ["x" * 49] * 6} for name in "ab"]

    short = {"task.eval_data": "tests.toy_text:sums", "stop.updates": 1}
    train_text(run, "srl", {"task.data": long, "policy.max_tokens": 200} | short)
    assert "4 of 12 training prompts" in events(run)[0]


def test_of_many_rows_only_those_in_doubt_are_tokenised_and_none_too_long_is_kept(monkeypatch):
    def many():
        lengths = [1 + number % 9 for number in range(300)] + list(range(235, 255))
        return [
            {"prompt": f"{n:03}", "completion": "x" * length} for n, length in enumerate(lengths)
        ]

    counts, exchanges = [], ChatTokenizer.encode_completions
    monkeypatch.setattr(text_problems, "_ROWS_ALWAYS_MEASURED", 4)
    monkeypatch.setattr(
        ChatTokenizer,
        "encode_completions",
        lambda chat, some: counts.append(len(some)) or exchanges(chat, some),
    )
    plan = text_roles("sft", {"task.data": many, "task.eval_data": "tests.toy_text:sums"}).plan
    assert sum(counts) < 60
    # The template adds 10 tokens to the prompt's 3, and the model has room for 256.
    assert max(len(one.example.completion) for one in plan.problems) == 243
    assert "11 of 320 training prompts are left out" in plan.notes[0]


def test_tools_reach_the_prompt_in_sampling_evaluation_and_generate(run, monkeypatch):
    asked, heard, complete = [], [], LocalSampler.complete

    def watched(sampler, requests, end_ids):
        asked.extend(decode(request.prompt) for request in requests)
        return complete(sampler, requests, end_ids)

    def reply(messages):
        heard.append(messages[0]["role"])
        return "Again!" if len(messages) < 3 else None

    decode = tokenizer().decode
    monkeypatch.setattr(LocalSampler, "complete", watched)
    keys = {"policy.model_kwargs": {"template": TOOL_TEMPLATE}, "task.reply": reply}
    data = {"task.data": lambda: [row | {"tools": [SCHEMA]} for row in sums()]}
    train_text(run, "rlvr", keys | data | {"stop.updates": 1, "collect.steps": 64})
    tiltyard.evaluate(run)
    tiltyard.load(run).generate("Hi", tools=[SCHEMA])
    assert all(prompt.startswith("<s>add;<turn>u:") for prompt in asked)
    assert (any("Again!" in prompt for prompt in asked), set(heard)) == (True, {"user"})
    assert asked[-1] == "<s>add;<turn>u:Hi</turn>\n<turn>a:"


def test_a_run_with_no_digest_keeps_the_split_that_it_trained_with(tmp_path, run, monkeypatch):
    (data := tmp_path / "data").mkdir()
    write_jsonl(data / "a.jsonl", sums()[:15])
    write_jsonl(data / "b.jsonl", sums()[15:])
    keys = {"task.data": str(data), "stop.updates": 1}
    with monkeypatch.context() as patch:  # as the first release stored it
        patch.setattr("tiltyard.workloads.text.plan.dataset_digest", lambda *_: None)
        train_text(run, "sft", keys)
    before = tiltyard.evaluate(run)
    (data / "b.jsonl").rename(data / "test.jsonl")
    assert (tiltyard.evaluate(run), before.episodes) == (before, 2)
    tiltyard.train(None, {"stop.updates": 2}, out=run, resume=True, local=True, quiet=True)
    assert any("goes on as it began" in one for one in events(run))
    assert tiltyard.evaluate(run).episodes == 2
    train_text(tmp_path / "new", "sft", keys)
    assert tiltyard.evaluate(tmp_path / "new").episodes == 5


def test_stages_and_their_checks_read_the_data_once(run):
    calls = []
    keys = {"task.data": lambda: calls.append(1) or sums(), "stop.updates": 1}
    train_text(run, "srl-rlvr", keys)
    assert len(calls) == 1


def test_problems_reach_a_collector_whole():
    problems = text_roles("srl").plan.problems
    assert list(pickle.loads(pickle.dumps(PackedProblems(problems)))) == problems


def test_pass_at_k_by_worked_numbers():
    assert [pass_at_k(k, samples=4, passed=1) for k in (1, 2, 4)] == [0.25, 0.5, 1]


def test_on_ray_one_process_holds_the_model_and_a_signal_cuts_a_slow_reward_short(
    launch, run, tmp_path, monkeypatch
):
    marker = tmp_path / "slow"
    monkeypatch.setenv("SLOW_FILE", str(marker))
    keys = TINY | {"task.reward": "tests.toy_text:slow", "task.timeout": 600, "stop.updates": None}
    keys["checkpoint.every"] = 1  # so that one is due when the slow rollout begins
    process = launch("rlvr", *as_arguments(keys), until_rows=3, fresh=True)
    pids = {actor["role"]: actor["pid"] for actor in status(run)["actors"]}
    assert pids["learner"] == pids["collector"] == pids["evaluator"] != pids["command"]
    marker.touch()
    wait_until(lambda: marker.stat().st_mtime == 1)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    assert status(run)["checkpoint"] == rows(run)[-1]["update"]
    marker.unlink()
    train_text(tmp_path / "local", "rlvr", keys | {"stop.updates": 4})
    assert untimed(tmp_path / "local")[:3] == untimed(run)[:3]


def test_on_ray_stages_run_with_collectors_of_their_own_under_lag(run):
    keys = {"collect.max_lag": 1, "stop.updates": 4, "stages": ["sft", "rlvr"]}
    train_text(run, "srl-rlvr", keys | {"stages.rlvr.collect.shared": False}, local=False)
    pids = {actor["role"]: actor["pid"] for actor in status(run / "rlvr")["actors"]}
    assert pids["collector"] != pids["learner"]
    assert set(column(run / "sft", "policy_lag")) == {0}
    found = rows(run / "rlvr")
    assert found[0]["train/log_prob_gap"] < 1e-4  # so the first stage's adapter reached them
    assert max(row["policy_lag"] for row in found) == 1


@pytest.mark.parametrize(("policy", "score"), [("sft", "loss"), ("rlvr", "return")])
def test_the_terminal_counts_completions_from_the_first_line_to_the_last(
    run, capsys, policy, score
):
    train_text(run, policy, {"stop.updates": 1}, quiet=False)
    printed = capsys.readouterr().out
    assert f" completions/s | {score} " in printed
    assert f"after 1 update, {status(run)['steps']} completions and " in printed
    assert " held-out problems, with answers of " in next(tiltyard.evaluate(run).summary_lines())
