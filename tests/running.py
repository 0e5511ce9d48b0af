"""Ways for tests to build roles, run the command line, and read a run folder."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from typer.testing import CliRunner

import tiltyard
from tests.forks import ForkedCommand
from tests.toy_text import TINY
from tiltyard.cli.main import app
from tiltyard.training.keys import nest, read_overrides
from tiltyard.workloads import base
from tiltyard.workloads.base import Machine

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "tiltyard"]
SMALL = {"env.id": "CartPole-v1", "env.count": 4, "collect.steps": 32, "eval.episodes": 2}


def toy(name, **kwargs):
    return {"env.id": f"tests.toy_envs:{name}", "env.kwargs": kwargs}


def make_plan(keys, probe_gpu=None):
    small = {} if "task.data" in keys else SMALL
    values = nest(read_overrides(small | {"collect.actors": 1, "learner.device": "cpu"} | keys))
    return base.make_plan(base.build_workload(values), machine=Machine(probe_gpu=probe_gpu))


class Roles:
    """A learner, a collector and a command actor, to drive by hand."""

    def __init__(self, keys):
        torch.manual_seed(0)
        torch.set_num_threads(1)  # as a run would, for so small a model
        self.plan = make_plan(keys)
        self.learner = self.plan.learners()[0].build()
        self.collector = self.plan.collectors()[0].build(cancelled=lambda: False)
        self.command = self.plan.command().build()
        self.orders = self.command.request([])

    def collect(self):
        return self.collector.collect(self.learner.broadcast(), self.orders.collect)

    def update(self):
        envelope, segment = self.collect()
        report, _ = self.learner.update(self.orders.learn, segment)
        self.orders = self.command.observe([envelope], report)
        return report.metrics


def train(out, keys=(), recipe="ppo", **options):
    overrides = SMALL | {"stop.updates": 4} | dict(keys)
    return tiltyard.train(recipe, overrides, out=out, **{"local": True, "quiet": True} | options)


def text_roles(policy, keys=()):
    return Roles(TINY | {"policy.name": policy} | dict(keys))


def train_text(out, recipe, keys=(), **options):
    options = {"local": True, "quiet": True} | options
    return tiltyard.train(recipe, TINY | dict(keys), out=out, **options)


def rows(run):
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def column(run, name):
    return [row[name] for row in rows(run)]


def untimed(run):
    timed = ("seconds", "time/")
    return [{key: row[key] for key in row if not key.startswith(timed)} for row in rows(run)]


def status(run):
    return json.loads((Path(run) / "status.json").read_text())


def told(run, kind):
    lines = (Path(run) / "events.jsonl").read_text().split("\n")[:-1]
    return [event["message"] for event in map(json.loads, lines) if event["kind"] == kind]


def as_arguments(keys):
    return [f"{key}={json.dumps(value)}" for key, value in keys.items()]


def cli(*arguments, cwd=ROOT, **options):
    """Run a command in a process of its own, and return as `subprocess.run` does."""
    process = ForkedCommand(COMMAND, arguments, cwd, **options)
    try:
        stdout, stderr = process.communicate()
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def cli_here(*arguments):
    """In this process, which has imported torch already. Returns what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
