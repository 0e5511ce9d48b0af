"""Whole runs on a `Dataset`, on the Hub and on data that stays on the disk, and `stop.epochs`."""

import json
import shutil
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict

import tiltyard
from tests.running import ROOT, column, status, untimed
from tests.tasks.test_data_sources import hub, lines, prompts  # noqa: F401
from tests.toy_text import TINY, sums, write_jsonl
from tiltyard.core import mapped
from tiltyard.core.references import registered_objects
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.loop.stopping import Epoch
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.keys import read_overrides
from tiltyard.training.pipeline import estimate_run
from tiltyard.training.recipe import read_recipe_source

UNLIMITED = {key: value for key, value in TINY.items() if key != "stop.updates"}
ONE_UPDATE = {"stop.updates": 1, "eval.episodes": 1}


def train(out, recipe, keys, **options):
    options = {"local": True, "quiet": True} | options
    return tiltyard.train(recipe, (UNLIMITED if recipe else {}) | keys, out=out, **options)


def stored(run, key="data"):
    return RunFolder.existing(run).read_config()["task"][key]


def test_a_run_keeps_its_dataset_and_goes_on_elsewhere_without_it(tmp_path, run):
    data = Dataset.from_list(sums()[::-1]).select(range(19, -1, -1))
    keys = {"task.data": write_jsonl(tmp_path / "d.jsonl", sums()), "collect.steps": 4}
    train(tmp_path / "file", "sft", keys | {"stop.updates": 3})
    train(run, "sft", keys | {"task.data": data, "stop.updates": 1})
    train(
        run, "sft", keys | {"task.data": Dataset.from_list(sums()), "stop.updates": 2}, resume=True
    )
    assert len(list(run.glob("*.arrow"))) == 1
    for name in [name for name in registered_objects() if name.startswith("datasets.")]:
        del registered_objects()[name]
    moved = run.rename(tmp_path / "moved")
    train(moved, None, {"stop.updates": 3}, resume=True)
    assert column(moved, "train/loss") == column(tmp_path / "file", "train/loss")
    assert stored(moved, "digest") == stored(tmp_path / "file", "digest")
    last = tiltyard.evaluate(moved.rename(run), checkpoint="last")
    assert last == tiltyard.evaluate(tmp_path / "file", checkpoint="last")
    assert tiltyard.evaluate(run, {"task.eval_data": data.select(range(3))}).episodes == 3


def test_stages_share_one_copy_and_a_refused_run_leaves_none(tmp_path, run):
    data = DatasetDict(train=Dataset.from_list(sums()[2:]), test=Dataset.from_list(sums()[:2]))
    keys = ONE_UPDATE | {"task.data": data}
    with pytest.raises(tiltyard.BadInput, match="Did you mean math"):
        train(run, "rlvr", keys | {"task.reward": "maths"})
    assert not run.exists()
    train(run, {"stages": ["sft"]}, keys)
    moved = run.rename(tmp_path / "moved")
    train(moved, None, {"stages": ["sft", "dpo"]}, resume=True)
    assert [path.parent for path in moved.rglob("*.arrow")] == [moved] * 2
    assert tiltyard.evaluate(moved / "sft", episodes=5).episodes == 2
    assert status(moved / "dpo")["update"] == 1


def test_a_trial_that_takes_over_another_reads_its_own_copy(tmp_path):
    keys = read_overrides(TINY | {"task.data": Dataset.from_list(sums()), "eval.every": 1})
    template = TrialTemplate.capture(read_recipe_source("sft")[1], keys)
    leader, follower = (template.open(name, tmp_path / name, {}, 1) for name in "ab")
    leader.step()
    leader.save(tmp_path / "saved")
    follower.restore(tmp_path / "saved")
    while not (result := follower.step())["done"]:
        pass
    assert (result["state"], result["update"]) == ("finished", 3)
    assert Path(stored(tmp_path / "b")).parent == tmp_path / "b"


def test_a_kept_dataset_of_format_1_opens(tmp_path):
    kept = shutil.copytree(ROOT / "tests/fixtures/kept-dataset-1", tmp_path / "kept")
    (listing,) = kept.glob("*.json")
    assert prompts(listing) == [["1+1?", "1+2?"], ["2+2?"]]
    listing.write_text(json.dumps({"format": 1, "splits": {"": "../other.arrow"}}))
    with pytest.raises(tiltyard.BadInput, match="is damaged"):
        prompts(listing)


def test_a_run_stays_at_the_commit_that_it_began_with(hub, run):  # noqa: F811
    commit = hub.push({"train.jsonl": lines(sums())})
    keys = ONE_UPDATE | {"task.data": "hf://us/sums@main"}
    train(run, {"stages": ["sft"]}, keys)
    hub.push({"train.jsonl": lines([{"other": "columns"}])})
    train(run, {"stages": ["sft", "dpo"]}, keys, resume=True)
    assert stored(run / "sft") == stored(run) == f"hf://us/sums?revision=main&commit={commit}"
    assert tiltyard.evaluate(run, episodes=5).episodes == 2


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [
        ("srl", {"policy.max_tokens": 26, "policy.min_reward_std": 0, "collect.actors": 2}),
        ("rlvr", {"policy.min_reward_std": 1.5, "policy.refills": 2}),
    ],
)
def test_data_on_the_disk_gives_the_same_run(tmp_path, run, monkeypatch, recipe, keys):
    Dataset.from_list(sums()).save_to_disk(tmp_path / "saved")
    keys |= {"task.data": tmp_path / "saved", "policy.group_size": 2, "collect.steps": 8}
    keys |= {"task.eval_data": lambda: [{"prompt": "a", "solution": "b", "answer": "1"}]}
    keys["collect.shared"] = True
    train(tmp_path / "held", recipe, keys | {"stop.updates": 6})
    monkeypatch.setattr(mapped, "MAPPED_FROM_BYTES", 0)
    train(run, recipe, keys | {"stop.updates": 6})
    assert untimed(run) == untimed(tmp_path / "held")
    assert column(run, "train/epoch")[-1] > 1


def test_epochs_by_worked_numbers():
    assert [Epoch(100, 8).steps_in(epochs) for epochs in (0.07, 0.071, 1e-9, 2)] == [
        56,
        64,
        8,
        1600,
    ]
    assert Epoch(100, 8).passes(1200) == 1.5


def test_epochs_end_a_run_drive_its_schedule_and_resume(run):
    recipe = {"extend": "sft", "stop.updates": 2}  # Of its 20 problems, 18 are for training.
    keys = {"collect.steps": 9, "policy.lr": {"start": 0.03, "end": 0}}
    train(run, recipe, keys | {"stop.epochs": 1.5})
    assert column(run, "train/epoch") == [0.5, 1, 1.5]
    assert column(run, "settings/lr") == pytest.approx([0.03, 0.02, 0.01])
    assert status(run)["reason"] == "reached stop.epochs"
    train(run, None, {"stop.epochs": 2}, resume=True)
    assert column(run, "settings/lr")[3:] == pytest.approx([0.0075])
    train(run, None, {"stop.epochs": 9, "stop.steps": 45}, resume=True)
    assert (status(run)["reason"], status(run)["update"]) == ("reached stop.steps", 5)


def test_dropped_groups_use_up_an_epoch(run):
    keys = {"task.reward": "tests.toy_text:one", "policy.group_size": 2, "collect.steps": 6}
    train(run, "rlvr", keys | {"stop.epochs": 1})
    assert column(run, "train/epoch") == pytest.approx([1 / 3, 2 / 3, 1])


@pytest.mark.parametrize(
    ("given", "limits"),
    [
        (["stop.epochs=2"], [(2, None), (2, None), (2, None)]),
        (["stages.srl.stop.epochs=2"], [(None, 10), (2, None), (None, 100)]),
        (["stop.epochs=2", "stop.updates=7"], [(2, 7), (2, 7), (2, 7)]),
    ],
)
def test_epochs_replace_a_recipes_updates_in_the_stages_that_they_are_for(given, limits):
    recipe = read_recipe_source("sft-srl-rlvr")[1].with_overrides(read_overrides(given))
    stages = [recipe.for_stage(name).keys for name in recipe.stage_names()]
    assert [(keys.get("stop.epochs"), keys["stop.updates"]) for keys in stages] == limits


def test_an_estimate_counts_epochs(run):
    def seconds(**stop):
        keys = read_overrides(UNLIMITED | {"policy.group_size": 2, "stop": stop})
        recipe = read_recipe_source("srl")[1].with_overrides(keys)
        return estimate_run(recipe, RunFolder(run)).duration(0, None).seconds

    assert seconds(epochs=3) == seconds(steps=3 * 18 * 2 * 2)  # Each row has two solution steps.


def test_epochs_need_a_data_set(run):
    with pytest.raises(tiltyard.BadInput, match="passes over a data set, and a ppo run has none"):
        tiltyard.train("cartpole", {"stop.epochs": 1}, out=run, local=True)


def test_on_ray_a_collector_needs_no_files(tmp_path, run, monkeypatch):
    Dataset.from_list(sums()).save_to_disk(saved := tmp_path / "saved")
    keys = {"task.data": saved, "collect.steps": 8, "collect.shared": False, "stop.epochs": 1}
    train(tmp_path / "local", "sft", keys)
    monkeypatch.setattr(mapped, "MAPPED_FROM_BYTES", 0)
    # The driver has mapped the files by then, and no other process can open them.
    monkeypatch.setattr(Console, "show_training", lambda *_: shutil.rmtree(saved))
    train(run, "sft", keys, local=False)
    assert (untimed(run), saved.exists()) == (untimed(tmp_path / "local"), False)
