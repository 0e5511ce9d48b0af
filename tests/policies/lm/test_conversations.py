"""Tools and environments in real chat templates, with a model whose replies are scripted."""

import json
import os
from contextlib import closing, contextmanager
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toy_tools
from tests.toy_tools import KINDS
from tiltyard.core.errors import BadInput, Cancelled, RunFailed
from tiltyard.core.payloads import Completion, TokenSequence
from tiltyard.core.references import reference_to
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.interface import Example, Problem, Reply
from tiltyard.tasks.task import TextTask

CONFIG = TextConfig(model="toy", tool_fallback=True)
ADD, ACT, COUNTER = (f"tests.toy_tools:{name}" for name in ("add", "act", "Counter"))


@cache
def chat_of(kind):
    model, words = toy_tools.model(kind)
    return ChatTokenizer(words, model, CONFIG)


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


class Script:
    """Writes the replies that are listed for each attempt, whose number is its temperature."""

    def __init__(self, chat, scripts):
        self.chat, self.scripts = chat, [list(script) for script in scripts]
        self.batches, self.draws = [], {}

    def complete(self, requests, end_ids):
        self.batches.append([request.temperature for request in requests])
        return list(map(self.turn, requests))

    def turn(self, request):
        self.draws.setdefault(request.temperature, []).append(request.rng.random())
        text = self.scripts[request.temperature].pop(0)
        ids = self.chat.tokenizer.encode(text, add_special_tokens=False)
        return TokenSequence.of(request.prompt, np.array([*ids, self.chat.end_id][: request.limit]))


@contextmanager
def opened(cancelled=lambda: False, **keys):
    config = TaskConfig.read({"data": "", "timeout": None} | keys, "task")
    with closing(TextTask(config).open(cancelled)) as task:
        yield task


def play(task, *scripts, kind="qwen2_5", row=(), config=CONFIG):
    script = Script(chat := chat_of(kind), scripts)
    problem = Problem(Example("Q", answer="5", columns=dict(row)))
    generator = TextGenerator(None, chat, config, sampler=script)
    (samples,) = generator.generate(task, [problem], range(len(scripts)), np.random.default_rng(0))
    return samples, script


def answers(sample):
    return [one["content"] for one in sample.episode.messages if one["role"] != "assistant"]


def scores(task, samples):
    return task.score_outcomes([sample.episode for sample in samples])


def count(folder, event):
    return len(list(folder.glob(f"{event}-*")))


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_is_answered_as_the_template_writes_it_and_only_the_replies_are_trained(kind):
    chat, written = chat_of(kind), KINDS[kind][1]
    with opened(tools=ADD, reward="exact") as task:
        (sample,), _ = play(task, [written, "5"], kind=kind)
        (score,) = scores(task, [sample])
    _, result, _ = sample.episode.messages
    assert result == {"role": "tool", "name": "add", "tool_call_id": "call00001", "content": "5"}
    assert [score.metrics[name] for name in ("turns", "tool_calls", "tool_errors")] == [2, 1, 0]
    whole = chat.tokenizer.apply_chat_template(
        sample.episode.prompt[1:],
        [toy_tools.add],
        chat_template=chat.template.fallback,
        add_generation_prompt=True,
    )["input_ids"]
    assert sample.turns[1].prompt.tolist() == whole
    assert "Add two numbers." in chat.tokenizer.decode(sample.turns[0].prompt)
    (sequence,), end = Completion.of(sample.turns).sequences, KINDS[kind][0][0]
    assert chat.tokenizer.decode(sequence.tokens[sequence.loss_mask]) == f"{written}{end}5{end}"
    assert (score.reward, sample.episode.transcript) == (1, f"{written}\n\ntool: 5\n\nassistant: 5")


@pytest.mark.parametrize("kind", KINDS)
def test_a_call_that_cannot_be_read_is_answered_with_the_right_form(kind):
    broken = KINDS[kind][1].replace("3}", "3").replace("</parameter>", "")
    with opened(tools=ADD) as task:
        (sample,), _ = play(task, [broken, "5"], kind=kind)
    (told,) = answers(sample)
    assert told.startswith("Error: The tool call cannot be read (")
    assert "tool_name" in chat_of(kind).tokenizer.decode(sample.turns[1].prompt)
    assert len(Completion.of(sample.turns).sequences) == 1


def test_the_sampled_ids_stay_where_the_template_would_write_the_call_otherwise():
    written = 'So.  <tool_call>{"arguments":{"a":1},"name":"add"}</tool_call>' + call("add", a=7)
    with opened(tools=ADD) as task:
        (sample,), _ = play(task, [written, "5"])
    assert answers(sample) == ["1", "7"]
    assert written in chat_of("qwen2_5").tokenizer.decode(sample.turns[1].prompt)


def test_a_thought_stays_beside_a_tools_result_and_goes_where_the_template_drops_it():
    script = [
        f"<think>{call('act', what='no')}</think>{call('add', a=1)}",
        "<think>b</think>c",
        "d",
    ]
    with opened(tools=ADD, env=COUNTER) as task:
        (sample,), _ = play(task, script, kind="qwen3", row={"turns": 2})
    assert answers(sample) == ["1", "Total 17", "Total 18"]
    prompts = [chat_of("qwen3").tokenizer.decode(turn.prompt) for turn in sample.turns]
    assert ["</think>" in prompt for prompt in prompts] == [False, True, False]
    assert len(Completion.of(sample.turns).sequences) == 2


def test_llama_may_answer_in_json_and_makes_one_call_at_a_time():
    read, written = chat_of("llama3_1").call_reader.with_calls, KINDS["llama3_1"][1]
    assert not read(Reply('{"name": "Ann"}'), 0).tries_call
    assert read(Reply(f"<|python_tag|>{written}"), 0).calling
    assert "only one" in read(Reply(f"{written}; {written}"), 0).call_error


@settings(max_examples=40)
@given(
    kind=st.sampled_from(list(KINDS)),
    cut=st.integers(0, 120),
    put=st.text('{}[]"<>\\ud8', max_size=4),
)
def test_no_damage_to_a_call_makes_the_reader_fail(kind, cut, put):
    written = KINDS[kind][1]
    reply = chat_of(kind).call_reader.with_calls(Reply(written[:cut] + put + written[cut + 1 :]), 0)
    for one in reply.message.get("tool_calls", ()):
        assert (type(one["function"]["name"]), type(one["function"]["arguments"])) == (str, dict)
    assert not (reply.calling and reply.call_error)


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        ("glm4moe", "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n</tool_call>"),
        ("mistral_medium_3_5", '[TOOL_CALLS]f[ARGS]{"a": "x"}'),
        ("lfm2_2_5", "<|tool_call_start|>[f(a='x')]<|tool_call_end|>"),
    ],
)
def test_other_formats_are_read_by_trial_or_by_the_tokenizers_response_template(kind, written):
    model, words = toy_tools.model()
    words.chat_template = toy_tools.template(kind)
    if kind == "lfm2_2_5":
        from trl.chat_template_utils import lfm2_2_5_template

        with pytest.raises(BadInput, match="Give its tokenizer a response_template"):
            _ = ChatTokenizer(words, model, CONFIG).call_reader
        words.response_template = lfm2_2_5_template
    reply = ChatTokenizer(words, model, CONFIG).call_reader.with_calls(Reply(written), 0)
    assert reply.calling["tool_calls"][0]["function"] == {"name": "f", "arguments": {"a": "x"}}


@pytest.mark.parametrize("kind", ["qwen3", "llama3_1"])
def test_what_a_tool_or_an_environment_returns_stays_text(kind):
    chat, controls = chat_of(kind), [*KINDS[kind][0], "</tool_response>"]

    def count_controls(text):
        class Speaker:
            def reset(self):
                return text

            def step(self, reply):
                return text, 0, reply == "end"

        def add(a: int, b: int):
            """Speak."""
            return text

        with opened(tools=reference_to(add), env=reference_to(Speaker)) as task:
            (sample,), _ = play(task, [KINDS[kind][1], "<think>a</think>b", "end"], kind=kind)
        assert chat.tokenizer.decode(sample.turns[2].prompt).count(text) == 3
        ids = chat.tokenizer.convert_tokens_to_ids(controls)
        return [int(np.isin(turn.prompt, ids).sum()) for turn in sample.turns]

    assert count_controls("".join(controls)) == count_controls("harmless")


def test_a_reply_function_may_write_the_templates_own_tags():
    def reply(messages):
        return "<tool_response>5</tool_response>" if len(messages) == 2 else None

    with opened(reply=reference_to(reply)) as task:
        (sample,), _ = play(task, ["a", "b"])
    words = chat_of("qwen2_5").tokenizer
    whole = words.apply_chat_template(sample.episode.prompt, add_generation_prompt=True)
    assert words.convert_tokens_to_ids("</tool_response>") in sample.turns[1].prompt
    assert sample.turns[1].prompt.tolist() == whole["input_ids"]


def test_a_tool_that_never_works_is_warned_of():
    failing = [[call("act", what="raise"), "a"]] * 8
    with opened(tools=ACT) as task:
        play(task, *failing, [call("act", what="fine"), "a"])
        with pytest.warns(UserWarning, match="Every call of the tool 'act' in a batch failed"):
            play(task, *failing)


def test_a_tool_that_hangs_crashes_or_floods_costs_only_its_own_call(tmp_path):
    scripts = [[call("act", what=what), "a"] for what in ("hang", "crash", "flood", "fine")]
    with opened(tools=ACT, env=COUNTER, timeout=1.5, max_result_chars=100) as task:
        samples, _ = play(task, *scripts, row={"turns": 1, "folder": str(tmp_path)})
    (hang, crash, flood, fine), then = zip(*map(answers, samples), strict=True)
    assert hang == "Error: act gave no answer in 1.5 s."
    assert (crash, fine) == ("Error: act crashed the process that it ran in.", "fine")
    assert (len(flood) <= 100, "cut from 1,000,001 characters" in flood) == (True, True)
    assert (set(then), count(tmp_path, "closed")) == ({"Total 1"}, 4)


@pytest.mark.parametrize("timeout", [None, 60])
def test_calls_overlap_and_quick_ones_come_back_in_one_batch(tmp_path, timeout, monkeypatch):
    """No call returns until all six are under way."""
    monkeypatch.setattr("tiltyard.policies.lm.generator._LEAST_PATIENCE", 60)
    script = [call("meet", folder=str(tmp_path), count=6), "a"]
    with opened(tools="tests.toy_tools:meet", timeout=timeout) as task:
        samples, sampler = play(task, *[script] * 6)
    assert list(map(answers, samples)) == [["met"]] * 6
    assert sampler.batches == [list(range(6))] * 2


def test_a_slow_attempt_holds_up_no_other_and_changes_no_random_number(tmp_path):
    """The first attempt's first step lasts until the other two have ended."""
    with opened(env="tests.toy_tools:AsyncCounter", timeout=60) as task:
        row = {"turns": 3, "folder": str(tmp_path)}
        slow, waited = play(task, ["wait2", "a", "b"], "abc", ["aa", "b", "c"], row=row)
        quick, prompt = play(task, "abc", "abc", "abc", row={"turns": 3})
    assert waited.batches[-2:] == [[0], [0]]
    assert [answers(sample)[-1] for sample in slow] == ["Total 7", "Total 3", "Total 4"]
    assert waited.draws == prompt.draws
    assert len({draw for draws in waited.draws.values() for draw in draws}) == 9
    assert len({sample.episode.first_prompt[-1]["content"] for sample in slow + quick}) == 1


def test_no_more_environments_are_open_than_the_concurrency(tmp_path):
    most = []

    class Watched(toy_tools.Counter):
        def step(self, reply):
            most.append(-count(tmp_path, "closed") + count(tmp_path, "opened"))
            return super().step(reply)

    with opened(env=reference_to(Watched), concurrency=1) as task:
        play(task, *["ab"] * 3, row={"turns": 2, "folder": str(tmp_path)})
    assert most == [1] * 6


@pytest.mark.parametrize(
    ("keys", "rewards", "successes"),
    [
        ({"success": 0.75}, [0.75, 0.75], [1, 1]),
        ({"max_turns": 2}, [0.5, 0.5], [0, 0]),
        ({"reward": "exact"}, [1.75, 0.75], [0, 0]),
        ({"reward": {"exact": 1, "env": 2}}, [2.5, 1.5], [1, 0]),
    ],
)
def test_an_environments_rewards_are_summed_and_weighed_like_any_other(keys, rewards, successes):
    with opened(env=COUNTER, **keys) as task:
        found = scores(task, play(task, "ab5", "abc", row={"turns": 3})[0])
    assert [score.reward for score in found] == rewards
    assert [score.metrics["success_rate"] for score in found] == successes


def test_a_reply_that_is_cut_off_is_scored_and_ends_the_attempt():
    short = CONFIG.model_copy(update={"max_new_tokens": 3})
    with opened(env=COUNTER) as task:
        (sample,), _ = play(task, ["abcdef"], row={"turns": 3}, config=short)
    assert (sample.cut_off, answers(sample)) == (True, ["Total 3"])


def test_an_attempt_that_runs_out_of_room_is_closed_and_keeps_its_rewards(tmp_path):
    class Talker(toy_tools.Counter):
        def step(self, reply):
            return "x" * 5000, 0.5, False

    with opened(env=reference_to(Talker)) as task:
        (sample,), _ = play(task, "ab", row={"turns": 3, "folder": str(tmp_path)})
        assert (sample.cut_off, scores(task, [sample])[0].reward) == (True, 0.5)
    assert count(tmp_path, "closed") == 1


def test_an_environment_that_is_lost_fails_its_attempt_alone_unless_all_are(tmp_path):
    row = {"turns": 2, "folder": str(tmp_path)}
    with opened(env=COUNTER, timeout=1.5, success=0.5) as task:
        with pytest.warns(UserWarning, match="That attempt fails") as warned:
            samples, _ = play(task, ["a", "hang"], ["crash"], "ab", row=row)
        found = scores(task, samples)
        assert count(tmp_path, "closed") == 2  # The one that crashed has nothing left to close.
        for _ in range(7):  # A refill may have one problem, and that a bad one.
            with pytest.warns(UserWarning, match="That attempt fails"):
                play(task, ["crash"], ["crash"], row=row)
        with pytest.raises(RunFailed, match=r"Counter crashed .* no attempt got through"):
            play(task, ["crash"], row=row)
    assert any("gave no answer in 1.5 s" in str(warning.message) for warning in warned)
    assert [score.reward for score in found] == [None, None, 0.5]
    assert [score.metrics["success_rate"] for score in found] == [0, 0, 1]
    assert [score.metrics["env_failures"] for score in found] == [1, 1, 0]


def test_an_environment_whose_first_batch_is_lost_ends_the_run():
    class Talker(toy_tools.Fives):
        def reset(self):
            return "x" * 5000

    with opened(env=reference_to(Talker)) as task, pytest.raises(RunFailed, match="leave no room"):
        play(task, "a")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("raise", r"(?s)Counter raised .*toy_tools.py.*ZeroDivisionError"),
        ("pair", r"should return \(message, reward, done\)"),
    ],
)
def test_a_bug_in_an_environment_ends_the_run_and_all_are_closed(tmp_path, reply, cause):
    with opened(env=COUNTER) as task, pytest.raises(RunFailed, match=cause):
        play(task, "abc", ["a", reply], "abc", row={"turns": 3, "folder": str(tmp_path)})
    assert count(tmp_path, "opened") == count(tmp_path, "closed") == 3


def test_an_environment_that_does_not_fit_is_refused():
    with opened(env="tests.toy_tools:Fives") as task, pytest.raises(BadInput, match="takes level"):
        play(task, "a", row={"turns": 1})
    with pytest.raises(BadInput, match="should be a class with the methods"):
        TextTask(TaskConfig(data="", env="tests.toy_tools:Unit"))


def test_a_stop_closes_every_environment_even_in_a_step_and_leaves_no_process(tmp_path):
    row = {"turns": 2, "folder": str(tmp_path)}
    stops = opened(lambda: count(tmp_path, "hung") == 2, env=COUNTER, timeout=60)
    with stops as task, pytest.raises(Cancelled):
        play(task, ["hang"], ["a", "hang"], "ab", row=row)
    assert count(tmp_path, "opened") == count(tmp_path, "closed") == 3
    for path in tmp_path.glob("opened-*"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(path.read_text()), 0)
