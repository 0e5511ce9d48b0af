import json
import shutil
import sys
import threading
from pathlib import Path

import pytest

import tiltyard
from tests.running import ROOT, column, status, told, toy, untimed, wait_until
from tests.toy_callbacks import Diary, stop, train
from tests.toy_trials import QUICK
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.runs.trackers import sender
from tiltyard.training.keys import read_overrides
from tiltyard.training.recipe import read_recipe_source

TRACKED = {"track": "mlflow", "checkpoint.every": 2}


@pytest.fixture
def mlflow():
    import mlflow

    return mlflow


@pytest.fixture
def client(mlflow):
    return mlflow.MlflowClient()


def tracked_runs(client):
    return client.search_runs([one.experiment_id for one in client.search_experiments()])


def curve(client, name):
    (tracked,) = tracked_runs(client)
    points = client.get_metric_history(tracked.info.run_id, name)
    return [(point.step, point.value) for point in points]


def expected(run, name):
    points = zip(column(run, "steps"), column(run, name), strict=True)
    return [(steps, value) for steps, value in points if value is not None]


def sent_steps(run):
    path = run / "tracking.json"
    return json.loads(path.read_text())["mlflow"]["steps"] if path.exists() else 0


def has_update(number):
    """It reads the store's file, since MLflow's own reader fails on a half-written batch."""
    return any(
        f" {number}.0 " in path.read_text() for path in Path("store").rglob("metrics/update")
    )


def reports():
    return list(Path("store").rglob("report.html"))


def test_a_run_is_sent_whole_and_a_resume_continues_it_with_no_step_twice(run, client):
    train(run, TRACKED | {"stop.updates": 3})
    before = expected(run, "train/loss")
    shutil.rmtree(run / "checkpoints/last-00000003")
    train(run, {"stop.updates": 5}, resume=True)
    (tracked,) = tracked_runs(client)
    assert curve(client, "train/loss") == before + expected(run, "train/loss")[3:]
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert client.get_experiment(tracked.info.experiment_id).name == "tiltyard"
    assert (tracked.data.params["env.id"], tracked.data.params["stop.updates"]) == (
        "CartPole-v1",
        "3",
    )
    assert tracked.data.tags["resumed.stop.updates"] == "5"
    assert reports()[0].read_text() == (run / "report.html").read_text()
    assert told(run, "warning") == []


def test_rows_and_the_report_arrive_as_the_run_goes_and_so_does_a_late_score(
    run, client, monkeypatch
):
    def watch_and_stop(live):
        wait_until(lambda: reports() and has_update(3))
        stop(live)

    monkeypatch.setattr(sender, "REPORT_SECONDS", 0)
    train(run, TRACKED, callbacks=[Diary({("update", 3): watch_and_stop})])
    assert curve(client, "eval/mean_return") == expected(run, "eval/mean_return") != []
    assert curve(client, "train/loss") == expected(run, "train/loss")


def test_a_store_that_refuses_costs_one_warning_and_gets_everything_on_a_resume(
    run, tmp_path, mlflow, monkeypatch
):
    monkeypatch.setattr(sender, "RETRY_SECONDS", 0.001)
    (tmp_path / "store").write_text("This is no folder.")
    keys = toy("GlobalDice")
    assert untimed(train(run, TRACKED | keys)) == untimed(train(tmp_path / "untracked", keys))
    (warning,) = told(run, "warning")
    assert warning.startswith("MLflow is not up to date: ")
    (tmp_path / "store").unlink()
    tiltyard.train(out=run, resume=True, local=True, quiet=True)
    assert curve(mlflow.MlflowClient(), "train/loss") == expected(run, "train/loss")


def test_a_store_that_comes_back_gets_what_it_missed(run, client, monkeypatch):
    log_batch, is_back, refused = type(client).log_batch, threading.Event(), []

    def flaky(self, *arguments, **named):
        if not is_back.is_set():
            refused.append(named)
            raise ConnectionError("https://me:hunter22@tracker/api?token=abc \x1b[2J refused")
        return log_batch(self, *arguments, **named)

    def restore(live):
        wait_until(lambda: any("metrics" in named for named in refused))
        is_back.set()
        wait_until(lambda: has_update(3))

    monkeypatch.setattr(sender, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(type(client), "log_batch", flaky)
    train(run, TRACKED, callbacks=[Diary({("update", 3): restore})])
    assert curve(client, "train/loss") == expected(run, "train/loss")
    assert tracked_runs(client)[0].data.params["seed"] == "0"
    (warning,) = told(run, "warning")
    assert "https://***@tracker/api?token=*** ?[2J refused" in warning


def test_a_store_that_hangs_holds_up_neither_training_nor_its_end(run, client, monkeypatch):
    is_hanging, released = threading.Event(), threading.Event()

    def hang(*_, **__):
        monkeypatch.setattr(sender, "PATIENCE_SECONDS", 0.05)
        is_hanging.set()
        released.wait()

    monkeypatch.setattr(type(client), "log_batch", hang)
    try:
        train(run, TRACKED, callbacks=[Diary({("update", 1): lambda _: is_hanging.wait()})])
        (thread,) = (one for one in threading.enumerate() if one.name == "MLflow")
    finally:
        released.set()
    thread.join()
    assert (status(run)["state"], status(run)["update"], sent_steps(run)) == ("finished", 4, 0)
    (warning,) = told(run, "warning")
    assert "It has not answered for 0.05 s" in warning


def test_a_run_that_the_user_has_opened_is_used_and_left_open(run, mlflow, client):
    with mlflow.start_run() as theirs:
        mlflow.log_param("a/seed", "mine")
        train(run, TRACKED | {"stages": ["a", "b"], "stop.updates": 2})
        assert client.get_run(theirs.info.run_id).info.status == "RUNNING"
    assert curve(client, "b/train/loss") == expected(run / "b", "train/loss")
    assert sorted(path.parent.name for path in reports()) == ["a", "b"]


def test_no_secret_of_the_config_reaches_the_store(run, client):
    def keys(secret):
        return {"env.kwargs": {"api_key": secret, "feed": f"wss://me:{secret}@feed", "a[0]": 1}}

    def factory(**_):
        import gymnasium

        return gymnasium.make("CartPole-v1")

    train(run, TRACKED | {"env.id": factory} | keys("hunter2"))
    train(run, {"env.id": factory, "stop.updates": 5} | keys("hunter3"), resume=True)
    stored = [path.read_text() for path in Path("store").rglob("*") if path.is_file()]
    assert "hunter3" in (run / "report.html").read_text()
    assert [text for text in stored if "hunter" in text] == []
    params = tracked_runs(client)[0].data.params
    assert (params["env.kwargs.feed"], params["env.kwargs.a_0_"]) == ("wss://***@feed", "1")


def test_a_trial_that_takes_over_another_keeps_its_own_tracked_run(tmp_path, client):
    keys = QUICK | {"track": "mlflow", "callbacks": ["tests.toy_callbacks:Signature"]}
    template = TrialTemplate.capture(read_recipe_source("ppo")[1], read_overrides(keys))
    donor, heir = (template.open(name, tmp_path / name, {}, cpus=1) for name in "ab")
    for trial in (donor, heir):
        trial.step()
        trial.save(tmp_path / f"{trial.name}-copy")
    heir.restore(tmp_path / "a-copy")
    while heir.step()["state"] == "running":
        pass
    ended = {one.info.run_name: one.info.status for one in tracked_runs(client)}
    assert (ended, len(tracked_runs(client))) == ({"a": "KILLED", "b": "FINISHED"}, 2)
    assert (tmp_path / "b/ends.jsonl").read_text().endswith("8]\n")


def test_a_link_to_a_run_in_another_store_is_replaced_and_the_others_are_kept(run, client):
    train(run)
    stored = json.loads((ROOT / "tests/fixtures/tracking-1.json").read_text())
    shutil.copy(ROOT / "tests/fixtures/tracking-1.json", run / "tracking.json")
    train(run, TRACKED, resume=True)
    assert curve(client, "train/loss") == expected(run, "train/loss")
    assert json.loads((run / "tracking.json").read_text())["wandb"] == stored["wandb"]
    (run / "tracking.json").write_text('{"format": 2}')
    with pytest.raises(tiltyard.BadInput, match="needs a newer Tiltyard"):
        train(run, resume=True)


def test_somebody_elses_run_is_not_sent_unasked(run, tmp_path, monkeypatch, mlflow):
    monkeypatch.setattr("tiltyard.runs.approvals._in_this_process", set())  # Trials add to it.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "theirs"))
    train(run, TRACKED)
    shutil.rmtree("store")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "mine"))
    tiltyard.evaluate(run)
    train(tmp_path / "child", {"init": run})
    with pytest.raises(tiltyard.NotApproved, match='track="mlflow"'):
        tiltyard.train(out=run, resume=True, local=True, quiet=True)
    assert not Path("store").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("mlflow", r'pip install "\.\[mlflow\]"'), ("wand", "Did you mean wandb"), (3, "list")],
)
def test_a_tracker_that_cannot_be_had_is_refused_at_once(run, monkeypatch, name, cause):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(tiltyard.BadInput, match=cause):
        train(run, {"track": name})
    assert not run.exists()
