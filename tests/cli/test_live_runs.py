"""Runs in processes of their own, steered and stopped from outside."""

import os
import random
import signal
import time

import psutil
import pytest

from tests.running import (
    SMALL,
    as_arguments,
    cli,
    column,
    is_running,
    rows,
    status,
    toy,
    train,
    wait_until,
)
from tiltyard.training.train import change_settings

ENDLESS = SMALL | {"stop.steps": None, "collect.actors": 1}


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGTERM, []), (signal.SIGINT, ["--local"])],
    ids=str,
)
def test_a_signal_to_the_whole_group_saves_and_leaves_nothing(launch, run, tmp_path, number, flags):
    keys = (
        ENDLESS
        | toy("Simulator", folder=str(tmp_path), pause=0.002, child=not flags)
        | {"collect.max_lag": 1}
    )
    process = launch("ppo", *as_arguments(keys), *flags, until_rows=3, fresh=not flags)
    started = descendants(process)
    os.killpg(process.pid, number)
    output, _ = process.communicate(timeout=60)

    assert process.returncode == 128 + number, output
    assert "--resume" in output
    assert "Traceback" not in output
    assert "received at time" not in output  # Ray's own handler, which goes on to abort
    assert (run / f"checkpoints/last-{len(rows(run)):08d}").is_dir()
    assert status(run)["state"] == "stopped"
    assert (run / "report.html").exists()
    assert [path.suffix for path in tmp_path.glob("env-*")] == [".closed"] * 7
    assert flags or int((tmp_path / "child").read_text()) in [one.pid for one in started]
    assert not any(map(is_running, started))


@pytest.mark.usefixtures("shared_workers")
def test_a_stop_does_not_wait_for_a_slow_rollout(launch, run, tmp_path):
    keys = ENDLESS | toy("Simulator", folder=str(tmp_path), pause=0.05) | {"collect.steps": 100_000}
    process = launch("ppo", *as_arguments(keys), until_rows=0)
    wait_until(lambda: (run / "checkpoints/last-00000000").exists())
    wait_until(lambda: status(run)["actors"])
    for pid in [process.pid, *(actor["pid"] for actor in status(run)["actors"])]:
        os.kill(pid, signal.SIGTERM)
    assert process.wait(timeout=60) == 143
    assert [path.suffix for path in tmp_path.glob("env-*")] == [".closed"] * 7


def test_set_reaches_a_live_run_and_survives_kill_9(launch, run):
    keys = ENDLESS | {"policy.replay_ratio": 2, "policy.warmup_steps": 0, "checkpoint.every": 1000}
    keys |= toy("Unhurried")  # so that the cores go to the commands that are starting
    process = launch("dqn", *as_arguments(keys), until_rows=3)
    assert "in use by a live run" in cli("train", "dqn", "--out", run, "--resume").stderr
    assert "sent to the live run" in cli("set", run, "policy.lr=1e-4").stdout
    change_settings(run, ["policy.epsilon=0.3"])
    seen = len(rows(run))
    wait_until(lambda: len(rows(run)) >= seen + 3)
    assert (rows(run)[seen + 1]["settings/epsilon"], rows(run)[seen + 1]["settings/lr"]) == (
        0.3,
        1e-4,
    )

    started = descendants(process)
    process.kill()
    wait_until(lambda: not any(map(is_running, started)), seconds=30)
    assert (status(run)["state"], status(run)["lost"]) == ("failed", True)
    assert "killed or crashed" in (run / "report.html").read_text()
    train(
        run, toy("Unhurried") | {"stop.updates": 2}, "dqn", resume=True
    )  # from the checkpoint before the `set`
    assert column(run, "settings/epsilon") == [0.3, 0.3]


def test_kill_9_at_any_moment_repeats_and_misses_no_row(launch, run):
    keys = (
        ENDLESS
        | toy("Counting")
        | {"checkpoint.every": 2, "checkpoint.keep": 1, "eval.every": 1, "collect.max_lag": 1}
    )
    moments = random.Random(0)
    for attempt in range(4):
        flags = ["--local", "--resume"] if attempt else ["--local"]
        process = launch("ppo", *as_arguments(keys), *flags, until_rows=len(rows(run)) + 5)
        time.sleep(moments.random() / 20)
        process.kill()
        process.wait()
    last = len(rows(run)) + 3
    train(run, keys | {"stop.updates": last}, resume=True)
    assert column(run, "update") == list(range(1, last + 1))
    assert column(run, "steps") == [128 * update for update in range(1, last + 1)]
    assert (run / "events.jsonl").read_text().count('"resume"') == 4


def test_a_reader_that_goes_away_does_not_end_the_run(launch, run):
    sick = {"policy.lr": 0.5, "policy.target_kl": None, "stop.updates": 100}
    process = launch("ppo", *as_arguments(SMALL | sick), "--local", until_rows=0)
    process.stdout.close()
    process.stdout = None
    assert process.wait(timeout=120) == 0
    assert '"warning"' in (run / "events.jsonl").read_text()


def test_a_signal_cuts_through_an_environment_that_hangs(launch, run, tmp_path):
    keys = ENDLESS | toy("Simulator", folder=str(tmp_path), pause=0.0, hang_after=70)
    process = launch("ppo", *as_arguments(keys), "--local", until_rows=2)
    wait_until(lambda: (tmp_path / "hanging").exists())
    process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=60) == 129
    assert status(run)["checkpoint"] == 2
    assert [path.suffix for path in tmp_path.glob("env-*")] == [".closed"] * 7
