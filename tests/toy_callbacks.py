"""Callbacks that a config can name, and the least of runs for them to watch."""

import json
import os
from pathlib import Path

import tiltyard
from tests import running

_LEAST = {"env.count": 1, "collect.steps": 8, "eval.episodes": 1, "eval.max_steps": 12}


def train(out, keys=(), recipe="ppo", **options):
    once = {"policy.epochs": 1} if recipe == "ppo" else {}
    return running.train(out, _LEAST | once | dict(keys), recipe, **options)


class Diary(tiltyard.Callback):
    """Keeps what it is given, and calls `actions[method, update]` with the run."""

    def __init__(self, actions=()):
        self.actions, self.calls = dict(actions), []

    def note(self, method, run, given):
        self.calls.append((method, run.updates, given))
        self.actions.get((method, run.updates), lambda run: None)(run)

    def given(self, method):
        return [given for name, _, given in self.calls if name == method]

    def on_update(self, run, metrics):
        self.note("update", run, metrics)

    def on_evaluation(self, run, metrics):
        self.note("evaluation", run, metrics)

    def on_checkpoint(self, run, path):
        assert (path / "checkpoint.json").is_file()
        self.note("checkpoint", run, path.name)

    def on_end(self, run):
        assert Path(run, "report.html").is_file()
        self.note("end", run, run.state)


class Signature(tiltyard.Callback):
    """Leaves a line in the run's folder for each time that the run ends."""

    def on_end(self, run):
        with Path(run, "ends.jsonl").open("a") as file:
            print(json.dumps([os.getpid(), run.stage, run.updates]), file=file)


def stop(run):
    run.stop()


def fail(run):
    raise ZeroDivisionError("the callback broke")
