import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.running import ROOT
from tests.toy_text import sums, write_jsonl
from tiltyard.cli.data import _data_lines
from tiltyard.core import start_up
from tiltyard.core.errors import BadInput
from tiltyard.core.references import reference_to
from tiltyard.core.start_up import cache_scope
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.dataset import dataset_digest, load_dataset, load_splits
from tiltyard.tasks.interface import Episode, Problem, Reply
from tiltyard.tasks.task import PromptBuilder, resolve_task_defaults
from tiltyard.training.keys import nest, read_overrides
from tiltyard.workloads.text import data_check

GSM8K = ROOT.parent / "shared/data/gsm8k/train-400.jsonl"
SOLUTION = 'Take 1, "one".\nAdd 2.\n#### 3'
IN_PLACE = {"task.timeout": None, "task.reward": "exact"}


def check_data(file, overrides=None):
    return data_check.check_data(nest(read_overrides(overrides), {"task.data": str(file)}))


def said(role, content):
    return {"role": role, "content": content}


LAYOUTS = {
    "gsm8k": {"Question": "1+2?", "Answer": SOLUTION},
    "trl": {"prompt": "1+2?", "completion": SOLUTION},
    "trl chat": {"prompt": [said("user", "1+2?")], "completion": [said("assistant", SOLUTION)]},
    "messages": {"messages": [said("user", "1+2?"), said("assistant", SOLUTION)]},
    "sharegpt": {
        "conversations": [{"from": "human", "value": "1+2?"}, {"from": "gpt", "value": SOLUTION}]
    },
    "alpaca": {"instruction": "1+2?", "input": "", "output": SOLUTION},
    "pandas": {"problem": "1+2?", "solution": SOLUTION, "answer": 3.0},
    "two solutions": {"question": "1+2?", "response": SOLUTION, "answer": "Sum.\n#### 3"},
    "verl": {
        "data_source": "sums",
        "prompt": [said("user", "1+2?")],
        "reward_model": {"style": "rule", "ground_truth": 3},
        "extra_info": {"answer": SOLUTION},
    },
}


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")  # nested cells as pandas has them
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text(json.dumps(rows))
    return str(path)


def first(tmp_path, row, **keys):
    config = TaskConfig.read({"data": write_jsonl(tmp_path / "d.jsonl", [row])} | keys, "task")
    return load_dataset(config.data, config).examples[0]


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_format_is_the_same_example(tmp_path, layout, suffix):
    found = check_data(write(tmp_path / f"d.{suffix}", [LAYOUTS[layout]] * 2), IN_PLACE)
    steps = ['Take 1, "one".', "Add 2."]
    assert found["first"] == {
        "prompt": "1+2?",
        "completion": SOLUTION,
        "steps": steps,
        "answer": "3",
    }
    assert (found["rows"], found["policies"]) == (2, ["sft", "srl", "rlvr"])
    assert found["reward"]["mean"] == found["step_reward"]["mean"] == 1


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "It is", "chosen": " blue", "rejected": " black"},
        {"chosen": "It is blue", "rejected": "It is black"},
        {
            "prompt": [said("user", "It is")],
            "chosen": [said("assistant", " blue")],
            "rejected": " black",
        },
        {
            "prompt": "It is",
            "chosen": [said("user", "It is"), said("assistant", " blue")],
            "rejected": [said("user", "It is"), said("assistant", " black")],
        },
    ],
)
def test_pairs_with_an_explicit_or_an_implicit_prompt(tmp_path, row):
    found = check_data(write_jsonl(tmp_path / "d.jsonl", [row]))
    assert [found["first"][name] for name in ("prompt", "chosen", "rejected")] == [
        "It is",
        " blue",
        " black",
    ]
    assert found["policies"] == ["sft", "dpo"]


def test_other_columns_a_list_of_steps_and_a_pattern_for_the_answer(tmp_path):
    row = {"q": {"text": "Go"}, "work": ["<think>why</think>a\nb", "=> 7"]}
    example = first(tmp_path, row, columns={"prompt": "q.text", "steps": "work"}, answer=r"=> (\d)")
    assert [(step.text, step.thought) for step in example.steps] == [("a\nb", "why"), ("=> 7", "")]
    assert (example.prompt, example.answer, example.columns) == ("Go", "7", row)


def test_an_input_and_a_system_column_are_part_of_the_prompt(tmp_path):
    row = {"instruction": "Translate", "input": "Hello", "output": "Salut", "system": "Be French"}
    assert first(tmp_path, row).prompt == [
        said("system", "Be French"),
        said("user", "Translate\n\nHello"),
    ]


def test_a_dialogue_in_text_is_a_conversation(tmp_path):
    start = "\n\nHuman: Hi\n\nAssistant: I am "
    example = first(tmp_path, {"chosen": start + "well", "rejected": start + "off"})
    assert (example.prompt, example.chosen) == ([said("user", "Hi")], "I am well")


@pytest.mark.parametrize(
    "row",
    [{"completion": "5", "label": False}, {"completions": ["a", "b"], "labels": [True, False]}],
)
def test_a_solution_that_is_labelled_false_is_not_learned(tmp_path, row):
    assert (
        check_data(write_jsonl(tmp_path / "d.jsonl", [{"prompt": "2+2?"} | row]))["policies"] == []
    )


def test_steps_that_are_objects_call_for_the_composite_reward(tmp_path):
    rows = [
        {
            "prompt": "Fight",
            "steps": [{"type": "wait"}, {"think": "now", "action": {"type": "hit"}}],
        }
    ]
    found = check_data(write_jsonl(tmp_path / "d.jsonl", rows), IN_PLACE)
    assert found["first"]["steps"][1] == '<action>{"type": "hit"}</action>'
    assert (found["step_reward"]["name"], found["step_reward"]["mean"]) == ("composite", 1)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": " ", "completion": "a"}, "there is no prompt"),
        ({"prompt": {"a": 1}}, "prompt should be text"),
        ({"prompt": [{"content": "a"}]}, "should have a role"),
        ({"prompt": [said("user", None)]}, "should be text, not None"),
        ({"prompt": [said("user", [{"type": "image"}])]}, "a part of type 'image'"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}]}, "with a name"),
        ({"messages": "hello"}, "messages should be a list"),
        ({"prompt": "a", "steps": 3}, "steps should be a list"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, row, cause):
    path = tmp_path / "d.jsonl"
    path.write_text(f'{{"prompt": "fine"}}\n\n{json.dumps(row)}\n')
    with pytest.raises(BadInput, match=f"d.jsonl, line 3: .*{cause}"):
        check_data(str(path))


def test_unknown_columns_are_listed(tmp_path):
    with pytest.raises(BadInput, match=r"It has: ask, tell\. Say which"):
        first(tmp_path, {"ask": "a", "tell": "b"})
    with pytest.raises(BadInput, match="Did you mean ask"):
        first(tmp_path, {"ask": "a"}, columns={"prompt": "asks"})


def test_every_row_whose_solution_fails_or_has_no_answer_is_named(tmp_path):
    wrong = [*range(1, 30), 1200]
    rows = [
        {"prompt": "a", "solution": "x\n#### 1", "answer": 2.0 if line in wrong else 1}
        for line in range(1, 1201)
    ]
    rows.append({"prompt": "a", "solution": "x", "answer": None})
    found = check_data(path := write_jsonl(tmp_path / "d.jsonl", rows), IN_PLACE)
    assert found["reward"]["failed_at"] == [f"{path}, line {line}" for line in wrong]
    assert (found["reward"]["mean"], found["reward"]["scored"]) == (1170 / 1200, 1200)
    printed = "\n".join(_data_lines(found))
    assert f"it fails {path}, line 20\n          and 10 more" in printed
    assert f"there is no answer in {path}, line 1201" in printed


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_a_missing_answer_is_no_ground_truth(tmp_path, suffix):
    missing = ["", None, " ", "#DIV/0!", "#N/A", "n/a", "N/A", "NaN", float("nan"), "NA", "-"]
    rows = [{"prompt": "a", "solution": "It follows.", "answer": one} for one in missing]
    given = [0, 5e-05, 6.022e23, "1,234"]
    rows += [{"prompt": "a", "solution": "b", "answer": one} for one in given]
    rows += [{"prompt": "a", "solution": f"So\n#### {one}", "answer": ""} for one in (7, "n/a")]
    said = ("8", "found by adding 2 and 3.")
    rows += [{"prompt": "a", "solution": f"The answer is {one}", "answer": ""} for one in said]
    examples = load_dataset(write(tmp_path / f"d.{suffix}", rows), TaskConfig(data="")).examples
    wanted = [*[None] * len(missing), "0", "5e-05", "6.022e+23", "1,234", "7", None, "8", None]
    assert [example.answer for example in examples] == wanted


def test_among_words_na_and_none_are_answers(tmp_path):
    rows = [{"prompt": "a", "answer": answer} for answer in ("Fe", "K", "Mg", "NA", "None")]
    examples = load_dataset(write(tmp_path / "d.json", rows), TaskConfig(data="")).examples
    assert [example.answer for example in examples] == [row["answer"] for row in rows]


def calling(name, arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def schema(name, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "integer"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet", "parquet as json"])
def test_tools_and_calls_come_through_every_format_without_its_nulls(tmp_path, suffix):
    turns = [calling("add", {"a": 1}), calling("neg", {"b": 2})]
    tools = [schema("add", "a"), schema("neg", "b")]
    rows = [
        {"messages": [said("user", "Go"), turn | {"content": None}], "tools": tools}
        for turn in turns
    ]
    if suffix == "parquet as json":
        rows, suffix = pa.Table.from_pylist(rows).to_pylist(), "json"
    examples = load_dataset(write(tmp_path / f"d.{suffix}", rows), TaskConfig(data="")).examples
    assert [example.completion for example in examples] == turns
    assert [(one.template_arguments, one.answer) for one in examples] == [
        ({"tools": tools}, None)
    ] * 2


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "function_call": {"name": "add", "arguments": {"a": None}}},
        {"role": "assistant", "tool_calls": '[{"name": "add", "arguments": {"a": null}}]'},
        {"from": "function_call", "value": '{"name": "add", "arguments": {"a": null}}'},
    ],
)
def test_other_ways_to_write_a_call(tmp_path, turn):
    row = {"messages": [said("user", "Go"), turn], "tools": json.dumps([schema("add", "a")])}
    assert first(tmp_path, row).completion == calling("add", {"a": None})


def test_a_column_of_other_tools_is_the_users_own(tmp_path):
    assert first(tmp_path, {"prompt": "Build", "tools": ["saw"]}).template_arguments == {}


def test_a_conversation_teaches_each_turn_but_those_of_weight_0(tmp_path):
    turns = [said("assistant", "no") | {"weight": 0}, said("user", "Well?"), calling("add", {})]
    messages = [said("user", "Go"), *turns, said("tool", {"sum": 3})]
    example = first(tmp_path, {"messages": messages})
    assert example.prompt[-1] == said("tool", '{"sum": 3}')
    shown = PromptBuilder(TaskConfig(data="")).demonstration(Problem(example))
    assert shown == [(messages[:3], messages[3])]


@pytest.mark.parametrize(
    ("training", "held", "unused"),
    [
        (["train.jsonl"], ["test.jsonl"], []),
        (["data/train-00000.jsonl", "data/train-00001.jsonl"], ["data/test-00000.jsonl"], []),
        (["train/unit-test.jsonl"], ["validation/a.jsonl"], ["test/a.jsonl"]),
        (["contest.jsonl", "latest.jsonl"], ["GsmTestSet.jsonl"], []),
        (["code_eval_train.jsonl"], ["code_eval_test.jsonl"], []),
        (["training_data/train.jsonl"], ["training_data/test.jsonl"], []),
        (["dev.jsonl"], ["test.jsonl"], []),
    ],
)
def test_a_folders_test_files_are_held_out(tmp_path, training, held, unused):
    for name in training + held + unused:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_jsonl(tmp_path / name, [{"prompt": name}])

    def prompts(**keys):
        parts = load_splits(TaskConfig(data=str(tmp_path), **keys))
        return [[example.prompt for example in part] for part in parts[:2]]

    assert prompts() == prompts(eval_data=str(tmp_path)) == [training, held]
    assert prompts(eval_data="tests.toy_text:sums")[0] == training
    found = check_data(str(tmp_path))
    assert (found["rows"], found["held_out_rows"]) == (len(training), 1)
    assert f"Evaluation uses {held[0]}" in found["notes"][0]


def test_no_held_out_row_is_trained_on_wherever_it_lies(tmp_path):
    def prompts(**keys):
        return [[one.prompt for one in part] for part in load_splits(TaskConfig(**keys))[:2]]

    rows = [{"prompt": "a", "Split": "train"}, {"prompt": "b", "Split": "test"}]
    assert prompts(data=write_jsonl(tmp_path / "all.jsonl", rows)) == [["a"], ["b"]]
    write_jsonl(tmp_path / "all.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    held = write_jsonl(tmp_path / "mine.jsonl", [{"prompt": "b"}, {"prompt": "c"}])
    assert prompts(data=str(tmp_path), eval_data=held) == [["a"], ["b", "c"]]


def test_data_is_read_once_until_it_changes_and_says_how_far_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(start_up, "SECONDS_BETWEEN", 0)
    config, lines = TaskConfig(data=write_jsonl(tmp_path / "d.jsonl", sums())), []
    with cache_scope(), start_up.progress_listener(lines.append):
        parts = load_splits(config)
        assert load_splits(config.model_copy(update={"reward": {"exact": 1}})) is parts
        assert lines.count("Checking d.jsonl: 19 of 20 rows") == 1
        write_jsonl(tmp_path / "d.jsonl", [row | {"first": 99} for row in sums()])
        assert dataset_digest(load_splits(config).held_out) != dataset_digest(parts.held_out)
    assert dataset_digest(
        load_splits(TaskConfig(data=reference_to(sums))).held_out
    ) == dataset_digest(parts.held_out)


def test_a_stepwise_task_has_turns_for_its_longest_solution(tmp_path):
    examples = [first(tmp_path, {"prompt": "a", "steps": ["b"] * 11})]
    configs = [TaskConfig(data="", stepwise=True, **keys) for keys in ({}, {"max_turns": 8})]
    assert [resolve_task_defaults(one, examples).max_turns for one in configs] == [12, 8]


def test_a_model_counts_tokens_and_over_long_prompts(tmp_path):
    data = write_jsonl(tmp_path / "d.jsonl", [{"prompt": "x" * length} for length in (1, 300)])
    tokens = check_data(data, {"policy.model": "tests.toy_text:model"})["tokens"]
    assert (tokens["prompt"]["min"], tokens["prompt"]["max"], tokens["over_long"]) == (10, 309, 1)


def test_the_split_is_by_problem_whatever_the_order(tmp_path):
    def prompts(rows):
        config = TaskConfig(data=write_jsonl(tmp_path / "d.jsonl", rows), eval_share=0.25)
        return [[example.prompt for example in part] for part in load_splits(config)[:2]]

    training, held = prompts(sums() * 2)
    assert (len(training), len(held), set(training) & set(held)) == (30, 10, set())
    assert prompts(sums()[::-1] * 2)[1] == held


def test_a_step_prompt_has_the_experts_earlier_steps_and_braces_stay_text(tmp_path):
    example = first(tmp_path, {"prompt": "{steps}?", "completion": "a\nb\nc\n#### 1"})
    config = TaskConfig(data="", system="Be brief", step_prompt="{problem}|{steps}", stepwise=True)
    dialogue = PromptBuilder(config)
    asked = [
        said("system", "Be brief"),
        said("user", "{steps}?|a\nb\n"),
        said("assistant", "<think>"),
    ]
    assert dialogue.demonstration(Problem(example, 2)) == [(asked, "<think></think>c")]
    assert dialogue.demonstration(Problem(example, 3))[0][1] == "<think></think>#### 1"

    def after(*texts):
        return dialogue.next_prompts([Episode(Problem(example), [], list(map(Reply, texts)))])[0]

    assert after("<think>x</think>a", "<think></think>b") == asked
    assert after("<think></think>#### 2") is after("<think>on and on") is after(*"abcdefgh") is None


@pytest.mark.skipif(not Path(GSM8K).exists(), reason="needs the GSM8K sample beside the checkout")
def test_gsm8k_as_it_is():
    found = check_data(str(GSM8K))
    assert (found["rows"], found["first"]["answer"], len(found["first"]["steps"])) == (400, "72", 2)
    assert (found["reward"]["reward/math"], found["reward"]["failed_at"]) == (1, [])
    examples = load_dataset(str(GSM8K), TaskConfig(data="")).examples
    assert not any("<<" in step.text for example in examples for step in example.steps)
