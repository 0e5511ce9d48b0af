"""`ray job submit`, on a node that has no Tiltyard."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import tiltyard
from tests.job_server import poll, serving_jobs
from tests.running import ROOT, cli, column, rows, status
from tests.s3_server import serving_s3
from tests.watching import is_loopback

RECIPE = """
extend: ppo
env: {id: "envs.maze:Maze", count: 2, kwargs: {prizes: data/prizes.txt}}
policy: {model: "own_model:ResidualModel", epochs: 1}
collect: {actors: 1, steps: 8}
eval: {episodes: 1}
checkpoint: {every: null}
stop: {steps: null}
"""
MAZE = """
import time
from pathlib import Path

import gymnasium
import numpy as np


class Maze(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prizes):
        self.prize = float(Path(prizes).read_text())

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(0.01)
        return np.zeros(1, np.float32), self.prize, True, False, {}
"""


@pytest.fixture(scope="module")
def s3():
    with serving_s3() as server:
        yield server


@pytest.fixture(scope="module")
def jobs(s3):
    with serving_jobs() as server:
        yield server
        assert set((server.home / "watched").read_text().split()) <= {
            *("127.0.0.1", "::1", "localhost", "None")
        }


@pytest.fixture
def project(tmp_path):
    """A user's folder, set up as examples/cluster/runtime-env.yaml says."""
    project, clone = tmp_path / "project", tmp_path / "clone"
    for name, text in {"maze.yaml": RECIPE, "envs/maze.py": MAZE, "data/prizes.txt": "7"}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    for name in ("own_model.py", "cluster/runtime-env.yaml"):
        shutil.copy(ROOT / "examples" / name, project)
    shutil.copytree(ROOT / "tiltyard", clone / "tiltyard", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    wheel = ["-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", clone]
    subprocess.run([sys.executable, *wheel], cwd=project, check=True)
    return project


def sockets_of(head):
    for process in (head, *head.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            yield from process.net_connections("inet")


def test_a_users_job_is_steered_stopped_and_resumed_through_s3(
    jobs, s3, project, tmp_path, monkeypatch
):
    out, options = s3.address("maze"), ["--runtime-env", "runtime-env.yaml"]
    job = jobs.submit(project, "train", "maze.yaml", "--out", out, options=options)

    def has_uploaded(text):
        assert not jobs.has_ended(job), jobs.outcome(job)[2]
        return "metrics.jsonl" in s3.keys("maze") and text in s3.read("maze/metrics.jsonl")

    poll(lambda: has_uploaded(b'"update": 1'))
    assert cli("set", out, "policy.lr=0.125").stdout == "policy.lr=0.125, sent to the live run.\n"
    poll(lambda: has_uploaded(b'"settings/lr": 0.125'))
    ends = [end for one in sockets_of(jobs.head) for end in (one.laddr, one.raddr) if end]
    assert len(ends) > 10
    actors = json.loads(s3.read("maze/status.json"))["actors"]
    assert {psutil.Process(one["pid"]).nice() for one in actors} == {jobs.head.nice()}
    assert [end for end in ends if not is_loopback(end.ip)] == []

    jobs.ask(f"jobs/{job}/stop", "POST")
    state, _, log = jobs.outcome(job)
    stopped = status(s3.download("maze", tmp_path / "stopped"))
    assert (state, stopped["state"]) == ("STOPPED", "stopped")
    assert stopped["checkpoint"] == stopped["update"] > 0
    assert len({actor["pid"] for actor in stopped["actors"]}) == 4
    assert set((jobs.home / "readers").read_text().split()) == {str(stopped["pid"])}
    assert f"Training ppo on envs.maze:Maze, on Ray, into {out}\n" in log
    assert f"To go on, train again with --out {out} --resume\n" in log
    assert f"Uploaded to {out}\n" in log
    assert not re.search("[\r\x1b]|Traceback|upload failed", log)

    (project / "data/prizes.txt").write_text("9")  # so that the next job has another folder
    shutil.rmtree(jobs.home / ".config/tiltyard/approved")  # as on another cluster
    last = stopped["update"] + 2
    resume = ["train", f"stop.updates={last}", "--out", out, "--resume", "--local"]
    state, code, log = jobs.outcome(jobs.submit(project, *resume, options=options))
    assert (state, code) == ("SUCCEEDED", 0), log
    finished = s3.download("maze", tmp_path / "finished")
    assert column(finished, "update") == list(range(1, last + 1))
    assert (rows(finished)[-1]["settings/lr"], rows(finished)[-1]["eval/mean_return"]) == (0.125, 9)

    (project / "data/prizes.txt").write_text("11")
    monkeypatch.chdir(project)
    tiltyard.approve(out)
    try:
        assert tiltyard.evaluate(out).mean_return == 11
    finally:
        for name in ("envs", "envs.maze", "own_model"):
            sys.modules.pop(name, None)


def test_a_checkout_runs_as_it_is_and_its_run_outlasts_the_job(jobs):
    train = ["train", "examples/own_model.yaml", "stop.updates=1", "--out", "runs/one", "--local"]
    state, code, log = jobs.outcome(jobs.submit(ROOT, *train))
    assert (state, code) == ("SUCCEEDED", 0), log
    run = jobs.home / "tiltyard_results/runs/one"
    assert f"the run is kept in {run} on " in log
    assert status(run)["state"] == "finished"

    state, code, log = jobs.outcome(jobs.submit(ROOT, *train))
    assert (state, code) == ("FAILED", 2)
    assert f"Error: {run} already holds a run." in log


def test_the_node_has_no_tiltyard_of_its_own(jobs, tmp_path):
    command = [jobs.python, "-c", "import tiltyard"]
    tried = subprocess.run(command, cwd=tmp_path, env=jobs.variables, capture_output=True)
    assert b"No module named 'tiltyard'" in tried.stderr
