"""The page for those who come from TRL or verl: its tables, and its translations, which are run."""

import ast
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tiltyard
from tests import toy_text
from tests.docs.manual import PAGES, ROWS, code_in
from tests.docs.test_keys import KEYS, is_known
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.text.foreign_keys import ANSWERS

SETTINGS = [row for row in ROWS if (row.page, row.heading) == ("trl.md", "In Tiltyard")]


def blocks(language):
    return [one.content for one in PAGES["trl.md"] if one.type == "fence" and one.info == language]


def names(cell):
    return [text.partition("=")[0] for text in code_in(cell)]


def overrides_in(command):
    return [word for word in shlex.split(command.replace("\\\n", "")) if "=" in word]


def refusal(overrides, tmp_path):
    with pytest.raises(tiltyard.BadInput) as caught:
        tiltyard.train("rlvr", overrides, out=tmp_path / "run", local=True, quiet=True)
    return str(caught.value)


def test_each_setting_in_the_tables_is_answered_with_the_key_beside_it(tmp_path):
    assert len(SETTINGS) > 40
    for row in SETTINGS:
        ours = [name.removeprefix("--") for name in names(row.cells[0])]  # Python has no flags.
        verl = [
            re.sub(r"^(?=(model|actor|rollout)\.)", "actor_rollout_ref.", name)
            for name in names(row.cells[2])
        ]
        for theirs in names(row.cells[1]) + verl:
            message = refusal([f"{theirs}=1"], tmp_path)
            assert message.startswith(f"Unknown key {theirs}. ")
            assert any(key in message for key in ours), message


def test_trls_settings_in_the_tables_are_in_its_source():
    folder = Path(find_spec("trl").origin).parent  # Importing it would change pickle.
    files = [*folder.glob("trainer/*_config.py"), folder / "trainer/grpo_trainer.py"]
    files += [*folder.glob("**/distillation_trainer.py")]
    files += [folder.parent / "transformers/training_args.py"]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    real = {node.target.id for node in nodes if isinstance(getattr(node, "target", 0), ast.Name)}
    real |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    assert {name for row in SETTINGS for name in names(row.cells[1])} - real == set()


def test_every_answer_names_only_real_keys():
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    named = re.findall(rf"\b(?:{sections})\.[\w.]*\w", " ".join(ANSWERS.values()))
    assert len(named) > 100
    assert [key for key in named if not is_known(key)] == []


def test_a_pasted_command_is_answered_whole(tmp_path):
    given = overrides_in(blocks("sh")[0])
    answered = re.findall(r"^Unknown key (\S+)\. ", refusal(given, tmp_path), re.MULTILINE)
    assert sorted(answered) == sorted(text.partition("=")[0] for text in given)


def test_trls_names_that_are_ours_too_are_answered_with_the_rest(tmp_path):
    pairs = ((names(row.cells[0]), name) for row in SETTINGS for name in names(row.cells[1]))
    same = [name for ours, name in pairs if f"policy.{name}" in ours]
    message = refusal(["num_generations=4", *(f"{name}=1" for name in same)], tmp_path)
    assert len(same) > 5
    assert [name for name in same if f"Here that is policy.{name}." not in message] == []


def test_the_example_of_a_message_is_the_message(tmp_path):
    message = refusal({"num_generations": 4, "report_to": "wandb"}, tmp_path)
    assert message == blocks("text")[0].strip()


def test_another_kind_of_run_gets_no_answer_that_is_meant_for_text(tmp_path):
    with pytest.raises(tiltyard.BadInput, match=r"Unknown key stop\.max_steps\. Did you mean stop"):
        tiltyard.train("cartpole", ["stop.max_steps=1"], out=tmp_path / "run", local=True)


def test_the_translation_of_trls_script_runs(tmp_path, monkeypatch):
    theirs, ours = blocks("python")
    shared = theirs[theirs.index("rows = ") : theirs.index("config = ")]
    model = toy_text.save_model(tmp_path / "model")
    ours = ours.replace("HuggingFaceTB/SmolLM2-135M-Instruct", model)
    ours = ours.replace("    out=", "    local=True, quiet=True, out=")
    (tmp_path / "trl_sums.py").write_text(shared)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    exec(f"from trl_sums import *\n{ours}", scope := {})
    assert scope["run"].updates == 20
    assert '"r": 8' in (tmp_path / "adapter/adapter_config.json").read_text()


def test_the_translation_of_verls_command_runs(tmp_path, monkeypatch):
    for name, numbers in (("train", range(16)), ("test", range(16, 20))):
        rows = [
            {
                "data_source": "sums",
                "prompt": [{"role": "user", "content": f"{number}+1?"}],
                "reward_model": {"style": "rule", "ground_truth": str(number + 1)},
            }
            for number in numbers
        ]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{name}.parquet")
    (tmp_path / "reward.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return float(ground_truth[0] in solution_str)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    tiny = [f"policy.model={toy_text.save_model(tmp_path / 'model')}", "policy.max_new_tokens=24"]
    given = overrides_in(blocks("")[0]) + tiny
    run = tiltyard.train("rlvr", given, out="run", local=True, quiet=True)
    assert (run.updates, run.steps) == (2, 128)
    assert {row["settings/kl_coef"] for row in RunFolder.existing(run).metrics} == {0.001}
