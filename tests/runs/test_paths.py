"""Runs made in folders laid out as a job's. tests/cluster/test_jobs.py has real jobs."""

import shutil

import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, column, status, train, train_text
from tests.toy_text import save_model, sums, write_jsonl
from tiltyard.cli.main import app
from tiltyard.runs.folder import RunFolder


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home/tiltyard_results"


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    return tmp_path / "laptop"


@pytest.fixture
def new_job(tmp_path, monkeypatch, laptop, results):
    """Deletes the last job's folder, and goes into a new copy of the laptop's."""

    def enter(name):
        unpacked = tmp_path / "ray/session_1/runtime_resources/working_dir_files"
        shutil.rmtree(unpacked, ignore_errors=True)
        monkeypatch.chdir(shutil.copytree(laptop, unpacked / f"_ray_pkg_{name}"))

    return enter


def test_data_and_a_model_are_found_in_the_next_job_and_on_the_laptop(
    new_job, laptop, results, monkeypatch
):
    save_model(laptop / "model")
    write_jsonl(laptop / "sums.jsonl", sums())
    keys = {"policy.model": "model", "task.data": "sums.jsonl", "stop.updates": 1}
    new_job("first")
    best = train_text("runs/text", "rlvr", keys).best_return

    new_job("second")  # with nothing left to do, a best that no longer counted would be gone
    assert train_text("runs/text", "rlvr", keys, resume=True).best_return == best
    new_job("third")
    tiltyard.train(None, ["stop.updates=2"], out="runs/text", resume=True, local=True)
    assert column(results / "runs/text", "update") == [1, 2]
    exported = CliRunner().invoke(app, ["export", "runs/text", "--out", "adapter"])
    assert exported.stdout.startswith(f"Wrote an adapter to {results / 'adapter'},")

    new_job("fourth")
    monkeypatch.chdir(laptop)
    score = tiltyard.evaluate(results / "runs/text", ["eval.samples=1"])
    assert score.mean_return == status(results / "runs/text")["best"]["mean_return"]
    repeated = tiltyard.train(results / "runs/text/config.yaml", ["stop.updates=1"], local=True)
    assert RunFolder(repeated).read_config()["task"]["data"] == str(laptop / "sums.jsonl")


def test_each_job_gets_a_default_folder_of_its_own(new_job, results, capsys):
    for name in ("ppo", "ppo-2"):
        new_job(name)
        assert train(None, {"stop.updates": 1}, quiet=False).path == results / "runs" / name
        assert f"the run is kept in {results / 'runs' / name} on " in capsys.readouterr().out


def test_a_video_outlasts_the_job(new_job, results):
    new_job("first")
    train("run", {"stop.updates": 1})
    played = CliRunner().invoke(app, ["eval", "run", "eval.max_steps=3", "--video", "one.gif"])
    assert f"the video goes to {results / 'one.gif'}" in played.stdout
    assert (results / "one.gif").read_bytes().startswith(b"GIF")


def test_a_run_submitted_with_the_job_can_be_started_from_and_resumed(new_job, laptop, results):
    train("earlier", {"stop.updates": 1})
    new_job("first")
    assert train("next", {"init": "earlier", "stop.updates": 1}).path == results / "next"
    for updates in (2, 3):
        new_job(updates)
        train("earlier", {"stop.updates": updates}, resume=True)
    assert column(results / "earlier", "update") == [1, 2, 3]
    resumes = [event["update"] for event in RunFolder("earlier").events]
    assert resumes == [1, 2]  # the second job took the lasting copy, not the submitted one
    assert column(laptop / "earlier", "update") == [1]


def test_a_sweep_submitted_with_the_job_goes_on_in_a_lasting_copy(new_job, laptop, results):
    shutil.copytree(ROOT / "tests/fixtures/format-1/sweep", laptop / "tuned")
    tiltyard.approve(laptop / "tuned")
    new_job("first")
    assert CliRunner().invoke(app, ["sweep", "--out", "tuned", "--resume"]).exit_code == 0
    assert "pay: 2" in (results / "tuned/best.yaml").read_text()
