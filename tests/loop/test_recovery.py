"""Losses in one process: hangs, and others that are staged. `test_failures.py` has real kills."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest

from tests.running import column, rows, status, told, toy, train, train_text
from tests.toy_envs import Counting
from tiltyard import RunFailed
from tiltyard.actors.command import CommandActor
from tiltyard.core.errors import ActorLost, ResultLost
from tiltyard.core.seeds import TRAINING_SEEDS
from tiltyard.learner.learner import Learner
from tiltyard.loop import pool
from tiltyard.loop.backend import RoleHost

QUICK = {"collect.actors": 2, "collect.timeout": 0.3, "stop.updates": 8}


@pytest.mark.parametrize(
    ("recipe", "keys"),
    [("ppo", {"policy.normalise_rewards": True}), ("dqn", {"policy.warmup_steps": 0})],
)
@pytest.mark.parametrize(("where", "after"), [("step", 40), ("reset", 1), ("reset", 9)])
def test_a_collector_whose_environment_hangs_is_replaced(run, tmp_path, recipe, keys, where, after):
    sticky = toy("Sticky", folder=str(tmp_path), at=3, where=where, after=after)
    train(run, QUICK | keys | sticky, recipe)
    assert column(run, "update") == list(range(1, 9))
    assert column(run, "steps") == (np.cumsum(column(run, "collectors")) * 64).tolist()
    assert rows(run)[-1]["collectors"] == 2
    cause = told(run, "recovery")[0]
    assert "no progress for 0.3 s (collect.timeout), in hang_if_due at" in cause
    assert cause.endswith("Replacing collector 2.")
    assert "Replacing collector 2" in (run / "report.html").read_text()
    assert not list(tmp_path.glob("*.open"))


@pytest.mark.parametrize("every", [2, 6, None])
def test_an_evaluator_that_hangs_is_replaced_and_the_last_weights_are_scored(run, tmp_path, every):
    train(run, QUICK | toy("Sticky", folder=str(tmp_path), at=4, after=2) | {"eval.every": every})
    assert told(run, "recovery")[0].endswith("Replacing the evaluator.")
    assert rows(run)[-1]["eval/update"] == 8


@pytest.mark.parametrize(
    ("at", "where", "after", "role"),
    [
        (3, "step", 40, "collector 2"),
        (3, "reset", 20, "collector 2"),
        (4, "step", 2, "the evaluator"),
    ],
)
def test_an_environment_that_raises_once_is_replaced(run, tmp_path, at, where, after, role):
    broken = toy("Sticky", folder=str(tmp_path), at=at, where=where, after=after, how="raise")
    assert train(run, QUICK | broken).best_return == 6
    assert column(run, "update") == list(range(1, 9))
    cause = told(run, "recovery")[0]
    assert re.search(rf'toy_envs.py", line \d+, in {where}\n', cause)
    assert cause.endswith(f"ZeroDivisionError: the toy broke\nReplacing {role}.")
    assert not list(tmp_path.glob("*.open"))


def test_successors_do_not_play_the_episode_that_broke_the_one_before(run):
    seeds = []

    class Unlucky(Counting):
        def reset(self, *, seed=None, options=None):
            seeds.extend([seed] if seed and seed < TRAINING_SEEDS else [])
            return super().reset(seed=seed)

        def step(self, action):
            assert not seeds or seeds[1:2] != seeds[-1:], "the first successor's seed is a bad one"
            assert len(seeds) != 1 or self.episode < 15
            return super().step(action)

    assert train(run, {"env.id": Unlucky, "env.count": 1}).updates == 4
    assert len(seeds) == len(set(seeds)) == 3


def test_an_exception_that_keeps_repeating_ends_the_run_after_a_checkpoint(run):
    with pytest.raises(RunFailed, match=r"(?s)lost collector . 5 times in a row.*the toy broke"):
        train(run, toy("Faulty", fault="raise", after=70) | {"stop.updates": 10_000})
    assert status(run)["state"] == "failed"
    assert status(run)["checkpoint"] == status(run)["update"] > 2


def test_a_slow_rollout_is_no_hang(run, tmp_path):
    slow = toy("Simulator", folder=str(tmp_path), pause=0.15)  # 0.6 s for one step of all four
    keys = {"collect.actors": 1, "collect.steps": 2, "eval.max_steps": 1, "stop.updates": 1}
    train(run, slow | keys | {"collect.timeout": 0.45})
    assert told(run, "recovery") == []


def test_a_hang_that_keeps_repeating_ends_the_run_with_its_cause(run, tmp_path):
    keys = toy("Sticky", folder=str(tmp_path), lives=99) | {"stop.updates": 10_000}
    with pytest.raises(RunFailed, match=r"lost collector 1 5 times in a row.* in hang_if_due at"):
        train(run, QUICK | keys)
    assert status(run)["state"] == "failed"
    assert status(run)["checkpoint"] == status(run)["update"] > 0


def test_a_first_reset_that_hangs_is_named_before_the_run_starts(run, tmp_path):
    with pytest.raises(RunFailed, match="no progress"):
        train(run, QUICK | toy("Sticky", folder=str(tmp_path), at=6, where="reset", after=1))
    assert not run.exists()


def test_a_wait_for_another_s_hang_is_no_calm_spell(monkeypatch):
    clock, record = itertools.count(step=400), pool.FailureCounter()
    monkeypatch.setattr(pool, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    for _ in range(4):
        record.record_failure("collector 1", ActorLost("It hung."))
        record.record_work("collector 1")
    with pytest.raises(RunFailed, match="It hung"):
        record.record_failure("collector 1", ActorLost("It hung."))


@pytest.mark.parametrize("max_lag", [0, 2])
@pytest.mark.parametrize("error", [ActorLost, ResultLost])
def test_a_lost_update_leaves_true_counters(run, monkeypatch, max_lag, error):
    """A rollout that went with its node costs that update alone; a learner, all since it saved."""
    calls, update = itertools.count(1), Learner.update

    def losing_the_sixth(*given):
        if next(calls) == 6:
            raise error("It has gone.")
        return update(*given)

    monkeypatch.setattr(Learner, "update", losing_the_sixth)
    monkeypatch.setattr(
        RoleHost, "call", lambda host, name, *rest: getattr(host._role, name)(*rest)
    )
    keys = {"collect.max_lag": max_lag, "checkpoint.every": 3, "policy.warmup_steps": 0}
    train(run, QUICK | toy("Counting") | keys, "dqn")
    assert column(run, "steps") == [128 * update for update in range(1, 9)]
    assert max(column(run, "policy_lag")) <= max_lag
    back = "It has gone. Going back from update 5 to the checkpoint at 3."
    assert told(run, "recovery") == [back] * (error is ActorLost)


def test_a_language_model_goes_back_and_ends_as_a_resume_would(tmp_path, monkeypatch):
    keys = {"checkpoint.every": 2, "stop.updates": 4}
    train_text(tmp_path / "resumed", "rlvr", keys | {"stop.updates": 2})
    train_text(tmp_path / "resumed", "rlvr", keys, resume=True)
    calls, observe = itertools.count(1), CommandActor.observe

    def losing_the_fourth(*given):
        if next(calls) == 4:
            raise ActorLost("It has gone.")
        return observe(*given)

    monkeypatch.setattr(CommandActor, "observe", losing_the_fourth)
    lost = train_text(tmp_path / "lost", "rlvr", keys)
    assert len(told(lost, "recovery")) == 1
    assert column(lost, "train/loss") == column(tmp_path / "resumed", "train/loss")


def test_only_work_after_a_calm_spell_clears_a_role_s_record(monkeypatch):
    def lose(record, times):
        for _ in range(times):
            record.record_failure("collector 1", ActorLost("It died."))
            record.record_work("collector 1")

    with pytest.raises(RunFailed, match="It died"):
        lose(pool.FailureCounter(), 5)
    monkeypatch.setattr(pool, "CALM_SECONDS", -1)
    lose(pool.FailureCounter(), 20)


@pytest.mark.parametrize("max_lag", [0, 1])
@pytest.mark.parametrize(("seconds", "saved"), [(1e-6, [0, 1, 2, 3, 4]), (None, [0, 4])])
def test_slow_updates_are_saved_by_the_clock(run, max_lag, seconds, saved):
    train(run, {"checkpoint.seconds": seconds, "checkpoint.keep": 9, "collect.max_lag": max_lag})
    assert sorted(int(path.name[5:]) for path in run.glob("checkpoints/last-*")) == saved
