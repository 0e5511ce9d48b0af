"""In one process, where a hang is the only loss. `cluster/test_failures.py` has the rest."""

import numpy as np
import pytest

from tests.running import column, rows, status, told, toy, train
from tiltyard import RunFailed
from tiltyard.core.errors import Lost
from tiltyard.loop import faults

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


@pytest.mark.parametrize("every", [2, None])
def test_an_evaluator_that_hangs_is_replaced_and_the_last_weights_are_scored(run, tmp_path, every):
    train(run, QUICK | toy("Sticky", folder=str(tmp_path), at=4, after=2) | {"eval.every": every})
    assert told(run, "recovery")[0].endswith("Replacing the evaluator.")
    assert rows(run)[-1]["eval/update"] == 8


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


def test_only_work_after_a_calm_spell_clears_a_role_s_record(monkeypatch):
    def lose(record, times):
        for _ in range(times):
            record.note_loss("collector 1", Lost("It died."))
            record.note_work("collector 1")

    with pytest.raises(RunFailed, match="It died"):
        lose(faults.Faults(), 5)
    monkeypatch.setattr(faults, "CALM_SECONDS", -1)
    lose(faults.Faults(), 20)
