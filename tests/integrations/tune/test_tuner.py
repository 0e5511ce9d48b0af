"""Whole sweeps. Each process of a trial imports torch, so most of these have only one."""

import os
import subprocess

import psutil
import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import (
    COMMAND,
    ROOT,
    as_arguments,
    column,
    is_running,
    status,
    untimed,
    wait_until,
)
from tests.toy_text import TINY
from tests.toy_trials import QUICK
from tiltyard.cli.main import app
from tiltyard.cluster.private_ray import connected
from tiltyard.runs.folder import RunFolder


@pytest.fixture(scope="module", autouse=True)
def _one_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with connected():
            yield


@pytest.fixture
def alone():
    """A trial that takes every core, so that they run in their order."""
    import ray

    return {"learner.threads": int(ray.cluster_resources()["CPU"])}


def sweep(*arguments):
    result = CliRunner().invoke(app, ["sweep", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.stdout


def states(folder):
    return {trial["name"]: trial["state"] for trial in status(folder)["trials"]}


def test_a_killed_sweep_goes_on_past_a_failed_trial_to_a_best_recipe(tmp_path, run):
    home, marker = tmp_path / "home", tmp_path / "marker"
    home.mkdir()
    marker.touch()
    events = {"raises_at": 9, "hangs_at": 3, "marker": str(marker)}
    keys = QUICK | {f"env.kwargs.{name}": value for name, value in events.items()}
    given = ["ppo", *as_arguments(keys), "env.kwargs.pay=grid(1,9,3,2)", "--out", str(run)]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    variables["HOME"] = str(home)
    with subprocess.Popen([*COMMAND, "sweep", *given], cwd=ROOT, env=variables) as process:
        try:
            wait_until(lambda: process.poll() is not None or marker.read_text(), 900)
            wait_until(lambda: states(run)["trial-001"] == "finished", 900)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_running, family)))
    assert list(home.iterdir()) == []
    finished = (run / "trial-001/metrics.jsonl").read_text()
    marker.unlink()

    code, printed = sweep(*given, "--resume")
    table = [line.split() for line in printed.split("\n\n")[1].splitlines()]
    assert (code, [[*row[:4], row[-1]] for row in table]) == (
        0,
        [
            ["rank", "trial", "eval/mean_return", "env.kwargs.pay", "state"],
            ["1", "trial-003", "3", "3", "finished"],
            ["2", "trial-004", "2", "2", "finished"],
            ["3", "trial-001", "1", "1", "finished"],
            ["-", "trial-002", "9", "9", "failed"],
        ],
    )
    assert (run / "trial-001/metrics.jsonl").read_text() == finished
    assert "Resumed from update 2" in (run / "trial-003/events.jsonl").read_text()
    assert column(run / "trial-003", "update") == list(range(1, 9))
    assert "ZeroDivisionError: the &lt;toy&gt; broke" in (run / "report.html").read_text()
    assert not (run / ".tune").exists()

    assert tiltyard.evaluate(run / "trial-004").mean_return == 2
    again = tiltyard.train(run / "best.yaml", out=tmp_path / "again", local=True, quiet=True)
    assert again.best_return == 3
    assert RunFolder(again).read_config()["learner"]["threads"] is None


def test_asha_stops_poor_trials_whole_and_keeps_its_bar_across_a_signal(tmp_path, run, alone):
    marker = tmp_path / "marker"
    marker.write_text(str(os.getpid()))
    keys = QUICK | alone | {"env.kwargs.signals_at": 1, "env.kwargs.marker": str(marker)}
    options = ["--scheduler", "asha", "--mode", "min", "--out", run]
    code, printed = sweep("ppo", *as_arguments(keys), "env.kwargs.pay=grid(2,8,1,3)", *options)
    assert (code, "--resume" in printed) == (143, True)
    assert sorted(states(run).items())[2:] == [("trial-003", "stopped"), ("trial-004", "waiting")]
    interrupted = status(run / "trial-003")
    assert 2 < interrupted["update"] == interrupted["checkpoint"] < 8

    code, printed = sweep("--out", run, "--resume")
    assert (code, "Sweeping 2 of 4 trials for the lowest" in printed) == (0, True)
    assert list(states(run).items()) == [
        ("trial-003", "finished"),
        ("trial-001", "finished"),
        ("trial-004", "stopped"),
        ("trial-002", "stopped"),
    ]
    for name in ("trial-002", "trial-004"):
        ended = status(run / name)
        assert (ended["state"], ended["update"], ended["checkpoint"]) == ("stopped", 2, 2)
        assert "stopped by Tune" in (run / name / "report.html").read_text()


def test_over_seeds_asha_pauses_every_trial_at_a_rung_and_stops_whole_configs(run, alone):
    keys = as_arguments(QUICK | alone | {"stop.updates": 6})
    options = ["--seeds", 2, "--scheduler", "asha", "--interval", 16, "--out", run]
    code, printed = sweep("ppo", *keys, "env.kwargs.pay=grid(1,2)", *options)
    assert (code, [line.split() for line in printed.split("\n\n")[1].splitlines()[1:]]) == (
        0,
        [
            ["1", "config-002", "2", "2", "2", "2", "-", "48", "finished"],
            ["2", "config-001", "1", "2", "1", "1", "-", "16", "stopped"],
        ],
    )
    for seed in (0, 1):
        winner = run / f"trial-002-seed-{seed}"
        assert RunFolder(winner).read_config()["seed"] == seed
        assert column(winner, "update") == list(range(1, 7))


def test_pbt_hands_on_the_better_run_and_changes_it_through_requests(run, alone):
    space = ["env.kwargs.pay=grid(2,1)", "policy.lr=uniform(0.001,0.1)"]
    options = ["--scheduler", "pbt", "--interval", 24, "--out", run]
    assert sweep("ppo", *as_arguments(QUICK | alone), *space, *options)[0] == 0
    heir = RunFolder(run / "trial-002")
    assert set(states(run).values()) == {"finished"}
    assert "Took over the weights and the history of trial-0" in heir.events.path.read_text()
    assert column(heir.path, "update") == list(range(1, 9))
    assert set(column(heir.path, "train/mean_return")) == {2}
    assert untimed(heir.path)[:3] == untimed(run / "trial-001")[:3]

    trials = status(run)["trials"]
    assert any(RunFolder(run / trial["name"]).requests.after(0) for trial in trials)
    for trial in trials:
        folder = RunFolder(run / trial["name"])
        rates = [folder.read_config()["policy"]["lr"]]
        rates += [request["lr"] for request in folder.requests.after(0)]
        assert set(column(folder.path, "settings/lr")) <= set(rates)
        assert column(folder.path, "settings/lr")[-1] == rates[-1]
        assert trial["values"]["policy.lr"] == rates[0]  # every score ties, so the first counts
        assert all(0.001 <= rate <= 0.1 for rate in rates)
    assert f"lr: {trials[0]['values']['policy.lr']}\n" in (run / "best.yaml").read_text()


def test_a_language_model_in_stages_in_the_users_own_tuner(tmp_path):
    from ray import tune

    class Listed(tune.search.Searcher):
        def __init__(self):
            super().__init__()
            self.left, self.heard = [-1, 0.03, 0.01], []

        def suggest(self, trial_id):
            return {"policy": {"lr": self.left.pop()}}

        def on_trial_complete(self, trial_id, result=None, error=False):
            self.heard.append(None if error else result["settings/lr"])

    class Counter(tune.Callback):
        updates = ()

        def on_trial_result(self, iteration, trials, trial, result, **info):
            self.updates += (result["update"],)

    def own_reward(completions):
        return [10.0 + len(text) % 2 for text in completions]

    searcher, counter = Listed(), Counter()
    keys = TINY | {"task.reward": own_reward, "eval.every": 1, "stop.updates": 2}
    goal = {"metric": "eval/mean_return", "mode": "max"}
    results = tune.Tuner(
        tiltyard.cluster.trainable("srl-rlvr", keys),
        tune_config=tune.TuneConfig(
            **goal, search_alg=searcher, num_samples=3, max_concurrent_trials=1, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=str(tmp_path), callbacks=[counter], verbose=0),
    ).fit()

    assert (searcher.heard, counter.updates) == ([0.01, 0.03, None], (1, 2, 1, 2))
    assert "policy.lr=-1" in str(results.errors[0])
    best = results.get_best_result()
    assert best.metrics["eval/mean_return"] > 5  # which no built-in reward gives
    assert best.metrics["run"] == f"{best.path}/run"
    assert status(best.metrics["run"])["state"] == "finished"
    assert untimed(f"{best.checkpoint.path}/rlvr") == untimed(f"{best.path}/run/rlvr")
