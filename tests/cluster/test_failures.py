"""One run on two real nodes, which loses each kind of role in turn: killed, or frozen."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests.running import (
    SMALL,
    as_arguments,
    column,
    is_running,
    rows,
    status,
    told,
    toy,
    train,
    wait_until,
)
from tiltyard import BadInput
from tiltyard.cluster.private_ray import connected
from tiltyard.loop.recorder import Recorder
from tiltyard.training.train import change_settings


class Nodes:
    """The private head has room for one collector, and so has a second node."""

    def __init__(self):
        import ray
        from ray.cluster_utils import Cluster

        self.cluster = Cluster(shutdown_at_exit=False)
        self.cluster.head_node = ray._private.worker._global_node
        self.add()

    def add(self):
        self.second = self.cluster.add_node(resources={"rig": 1})

    def kill(self):
        self.cluster.remove_node(self.second, allow_graceful=False)


@pytest.fixture
def nodes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"rig": 1}')
        patch.setattr("tiltyard.loop.pool.PLACEMENT_SECONDS", 2)
        with connected():
            patch.setattr("tiltyard.cluster.ray_backend.POLL_SECONDS", 0.1)
            nodes = Nodes()
            yield nodes
            if nodes.cluster.worker_nodes:
                nodes.kill()


class Saboteur:
    def __init__(self, run, nodes):
        self.run, self.nodes = run, nodes

    def pids(self, role):
        return [one["pid"] for one in status(self.run)["actors"] if one["role"] == role]

    def await_rows(self, collectors, more=3):
        seen = len(rows(self.run))
        wanted = [collectors] * more
        wait_until(lambda: column(self.run, "collectors")[seen:][-more:] == wanted)

    def kill(self, role, *, collectors=2):
        before = self.pids(role)
        os.kill(before[-1], signal.SIGKILL)
        wait_until(lambda: len(set(self.pids(role)) - {before[-1]}) == len(before))
        self.await_rows(collectors)

    def freeze(self, role, *, collectors=2):
        frozen = list(map(psutil.Process, self.pids(role)))
        for process in frozen:
            process.suspend()
        wait_until(lambda: not any(map(is_running, frozen)))
        wait_until(lambda: len(set(self.pids(role)) - {one.pid for one in frozen}) == len(frozen))
        self.await_rows(collectors)

    def work(self):
        try:
            self.await_rows(2)
            change_settings(self.run, {"policy.clip": 0.17})
            self.kill("collector")
            self.freeze("collector")  # one on each node
            self.kill("evaluator")
            self.nodes.kill()
            self.await_rows(1)
            self.kill("learner", collectors=1)  # so the run also starts again short of room
            self.nodes.add()
            self.await_rows(2)
        except BaseException:
            os.kill(os.getpid(), signal.SIGINT)
            raise
        change_settings(self.run, {"policy.lr": 2e-3})


def signal_each(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_the_run_outlives_each_loss_and_reaches_its_score(run, nodes, monkeypatch):
    keys = {"collect.resources": {"rig": 1}, "learner.count": 2, "checkpoint.every": 4}
    with pytest.raises(BadInput, match=r"3 collectors with 1 rig each, .* 2 nodes with 1 rig\."):
        train(run.with_name("refused"), keys | {"collect.actors": 3}, local=False)
    assert not run.with_name("refused").exists()

    # It learns only once the sabotage is over, so that it cannot finish sooner.
    keys |= {"policy.lr": 0, "policy.epochs": 2, "policy.minibatch": 128, "collect.steps": 64}
    keys |= {"stop.updates": None, "stop.steps": None, "stop.return": 150, "policy.target_kl": None}
    with ThreadPoolExecutor() as pool:
        sabotage = pool.submit(Saboteur(run, nodes).work)
        append = Recorder.append

        def append_slowly(recorder, row):  # so that the cores go to the roles that are starting
            append(recorder, row)
            time.sleep(0 if sabotage.done() else 0.2)

        monkeypatch.setattr(Recorder, "append", append_slowly)
        try:
            result = train(run, keys | {"eval.every": 8}, local=False)
        except KeyboardInterrupt:
            sabotage.result()
            raise
    assert result.best_return >= 150
    assert column(run, "update") == list(range(1, result.updates + 1))
    resets = np.array(column(run, "collectors")) * 128 - np.diff([0, *column(run, "steps")])
    assert ((resets >= 0) & (resets < 40)).all()  # a vector environment spends steps on them
    assert rows(run)[-1]["settings/clip"] == 0.17
    assert set(column(run, "policy_lag")) == {0}

    recoveries, page = "\n".join(told(run, "recovery")), (run / "report.html").read_text()
    for words in ("Replacing collector 2", "Replacing the evaluator", "Going back from update"):
        assert words in recoveries
        assert words in page
    for number in (1, 2):
        assert f"The process of collector {number} froze" in recoveries
    assert "is waiting for a node with 1 rig free" in "".join(told(run, "note"))


def test_a_hang_a_pause_a_lost_command_actor_and_a_frozen_learner_are_outlived(
    launch, run, tmp_path
):
    keys = SMALL | toy("Sticky", folder=str(tmp_path), how="lock") | {"collect.actors": 1}
    keys |= {"collect.timeout": 1, "stop.steps": None, "checkpoint.every": 3}
    process = launch("ppo", *as_arguments(keys), until_rows=8)
    saboteur, driver = Saboteur(run, None), psutil.Process(process.pid)
    saboteur.kill("command", collectors=1)

    recoveries, family = told(run, "recovery"), [driver, *driver.children(recursive=True)]
    signal_each(family, signal.SIGSTOP)  # as Slurm suspends a job
    time.sleep(7)  # longer than a frozen role, or a hung environment, is given
    signal_each(family, signal.SIGCONT)
    saboteur.await_rows(1, more=10)
    assert told(run, "recovery") == recoveries

    saboteur.freeze("learner", collectors=1)
    family = driver.children(recursive=True)
    os.kill(saboteur.pids("learner")[0], signal.SIGSTOP)
    process.terminate()
    output, _ = process.communicate(timeout=90)
    assert (process.returncode, status(run)["checkpoint"]) == (143, len(rows(run)))
    assert not any(map(is_running, family))
    assert "The process of the learner froze: a signal had stopped it. Going back" in output
    assert "Replacing collector 1" in output
    assert "The process of the command actor died" in output
    assert not re.search(r"\(raylet\)|Unhandled error", output)
    assert column(run, "steps") == [128 * update for update in range(1, len(rows(run)) + 1)]


@pytest.mark.parametrize(("name", "cause"), [("raylet", "raylet"), ("gcs_server", "GCS")])
def test_the_death_of_ray_saves_and_ends_the_run_as_failed(launch, run, name, cause):
    keys = SMALL | {"collect.actors": 1, "stop.steps": None, "checkpoint.every": None}
    keys |= toy("Unhurried")  # It may go on training until the death is noticed.
    process = launch("ppo", *as_arguments(keys), until_rows=3)
    family = psutil.Process(process.pid).children(recursive=True)
    next(one for one in family if is_running(one) and one.name() == name).kill()
    output, _ = process.communicate(timeout=90)
    ended = status(run)
    assert (process.returncode, ended["state"]) == (1, "failed")
    assert cause in ended["reason"]
    assert output.endswith(f"Error: {ended['reason']}\n")
    assert "so the run cannot go on" in (run / "report.html").read_text()
    assert ended["checkpoint"] == len(rows(run))
    assert not any(map(is_running, family))
