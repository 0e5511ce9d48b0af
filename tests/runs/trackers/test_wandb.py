import json
import shutil
import struct
import sys
from pathlib import Path

import pytest

import tiltyard
from tests.running import column, rows, told
from tests.toy_callbacks import Diary, fail, stop, train

TRACKED = {"track": ["wandb"], "checkpoint.every": 2}
STAGES = {"stages": ["a", "b"], "stop.updates": 2}
QUIET = {"silent": True, "console": "off", "x_disable_machine_info": True, "x_disable_stats": True}
BLOCK, HEADER, FULL, LAST = 2**15, 7, 1, 4  # W&B's file has the format of LevelDB's log.


@pytest.fixture
def wandb():
    import wandb

    yield wandb
    wandb.tensorboard.unpatch()
    wandb.teardown()


def records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts = next(folder.glob("*.wandb")).read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, at)
        at += HEADER + length
        parts += data[at - length : at]
        if kind in (FULL, LAST):
            yield Record.FromString(parts)
            parts = b""
        if -at % BLOCK < HEADER:
            at += -at % BLOCK


def as_values(items):
    return {one.key or ".".join(one.nested_key): json.loads(one.value_json) for one in items}


class Offline:
    """What `wandb sync` would upload from one folder."""

    def __init__(self, folder):
        self.files, self.history, self.config, self.axes = folder / "files", [], {}, {}
        for record in records(folder):
            match record.WhichOneof("record_type"):
                case "run":
                    self.run = record.run
                case "history":
                    self.history.append(as_values(record.history.item))
                case "config":
                    self.config |= as_values(record.config.update)
                case "metric":
                    self.axes[record.metric.name] = record.metric.step_metric
                case "exit":
                    self.exit_code = record.exit.exit_code

    def curve(self, name):
        return [row[name] for row in self.history if name in row]


def offline_runs():
    found = map(Offline, Path("wandb").glob("offline-run-*"))
    return sorted(found, key=lambda one: one.history[0]["_timestamp"])


def test_a_run_is_sent_whole_and_a_resume_continues_it_with_no_step_twice(run, wandb, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "mazes")
    train(run, TRACKED | {"stop.updates": 3})
    sent = [{name: row[name] for name in row if row[name] is not None} for row in rows(run)]
    shutil.rmtree(run / "checkpoints/last-00000003")
    wandb.teardown()
    monkeypatch.delenv("WANDB_PROJECT")
    with pytest.raises(tiltyard.RunFailed):
        train(run, {"stop.updates": 9}, resume=True, callbacks=[Diary({("update", 5): fail})])

    first, second = offline_runs()
    assert [{name: row[name] for name in row if name[0] != "_"} for row in first.history] == sent
    assert first.curve("update") + second.curve("update") == [1, 2, 3, 4, 5]
    assert second.curve("_step") == column(run, "steps")[3:]
    assert second.curve("train/loss") == column(run, "train/loss")[3:]
    assert first.axes["train/loss"] == "steps"
    assert first.run.run_id == second.run.run_id
    assert (second.run.project, second.run.display_name) == ("mazes", "run")
    assert (first.config["stop"]["updates"], second.config["stop"]["updates"]) == (3, 9)
    assert (first.exit_code, second.exit_code) == (0, 1)
    assert "the callback broke" in (second.files / "report.html").read_text()
    assert list(second.files.glob("media/html/*.html"))
    assert (wandb.run, told(run, "warning")) == (None, [])


def test_each_stage_is_a_run_of_one_group_and_the_command_line_is_not_sent(run, wandb, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tiltyard", "lore.store=postgresql://me:hunter22@db/lore"])
    train(run, TRACKED | STAGES, callbacks=[Diary({("update", 1): stop})])
    a, b = offline_runs()
    assert (a.run.display_name, b.run.display_name, b.run.run_group) == ("run/a", "run/b", "run")
    assert b.curve("eval/mean_return") == column(run / "b", "eval/mean_return")
    uploaded = [*Path("wandb").glob("*/*.wandb"), *Path("wandb").glob("*/files/*.*")]
    assert [path for path in uploaded if b"hunter22" in path.read_bytes()] == []


def test_a_run_that_the_user_has_opened_is_used_and_left_open(run, wandb):
    with wandb.init(config={"mine": 1}, settings=QUIET) as theirs:
        train(run, TRACKED | STAGES)
        theirs.log({"afterwards": 1})
    (only,) = offline_runs()
    assert only.curve("b/train/loss") == column(run / "b", "train/loss")
    assert only.curve("a/steps") == column(run / "a", "steps")
    assert (only.curve("afterwards"), only.axes["b/train/loss"]) == ([1], "b/steps")
    assert only.config["a"]["stop"]["updates"] == 2


def test_sync_tensorboard_gets_the_curves_and_the_event_file_and_no_more(run, wandb):
    with wandb.init(sync_tensorboard=True, settings=QUIET):
        train(run)
        train(run, {"stop.updates": 6}, resume=True)
    (only,) = offline_runs()
    assert only.curve("train/loss") == column(run, "train/loss")
    assert only.curve("global_step") == column(run, "steps")
    (events,) = (run / "tensorboard").iterdir()
    assert (only.files / events.name).read_bytes() == events.read_bytes()
    assert "policy" not in only.config
    assert not list(only.files.rglob("*.html"))


def test_a_disabled_wandb_is_no_fault_and_leaves_nothing(run, wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    train(run, TRACKED)
    assert told(run, "warning") == offline_runs() == []
    assert not (run / "tracking.json").exists()


def test_an_open_run_that_has_not_asked_gets_nothing(run, wandb):
    with wandb.init(settings=QUIET) as theirs:
        train(run)
        theirs.log({"mine": 1})
    assert len(offline_runs()[0].history) == 1
    assert not (run / "tracking.json").exists()
