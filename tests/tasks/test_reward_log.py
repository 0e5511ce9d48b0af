import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import tiltyard
from tests import toy_text
from tests.running import column, rows, train_text
from tests.tasks.test_rewards import outcomes
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.references import reference_to
from tiltyard.tasks.reward_log import MAX_NAMES, TrainerState


def progress(completions, trainer_state, log_metric, log_extra):
    log_metric("step", trainer_state.global_step)
    log_metric("of", trainer_state.max_steps)
    log_metric("epoch", trainer_state.epoch)
    if trainer_state.global_step >= 1:
        log_metric("loss", 7)
        log_extra("completion", [f"<b>{text}" for text in completions])
    return toy_text.length(completions)


KEYS = {"task.reward": f"{__name__}:progress", "collect.steps": 8, "policy.group_size": 4}


def test_a_run_tells_its_progress_and_keeps_what_is_logged_from_the_middle_on(run):
    keys = KEYS | {"eval.every": 1, "eval.episodes": 1, "policy.refills": 0}
    train_text(run, "rlvr", keys | {"stop.updates": 2})
    train_text(run, "rlvr", keys | {"stop.updates": 9, "stop.steps": 20}, resume=True)
    assert column(run, "train/reward/progress/step") == [0, 1, 2]
    assert column(run, "eval/reward/progress/step") == [1, 2, 3]
    assert column(run, "train/reward/progress/of") == [2, 2, 3]
    problems = len(toy_text.sums()) - 2
    assert rows(run)[2]["train/reward/progress/epoch"] == pytest.approx(2 * 2 / problems)
    assert [row.get("train/reward/progress/loss") for row in rows(run)] == [None, 7, 7]
    assert 7 not in column(run, "train/loss")

    for saved in pq.read_table(run / "samples.parquet").to_pylist():
        logged = f"<b>{saved['completion']}" if saved["update"] > 1 else None
        assert saved["extra/progress/completion"] == logged
    report = (run / "report.html").read_text()
    assert "train/reward/progress/loss" in report
    assert "extra/progress/completion: \\u003cb" in report
    (events,) = Path(run, "tensorboard").iterdir()
    assert b"eval/reward/progress/loss" in events.read_bytes()

    details = tiltyard.evaluate(run, {"eval.samples": 0}, checkpoint="last").details
    assert (details["reward/progress/step"], details["reward/progress/of"]) == (3, 3)


def tied(completions, trainer_state, log_metric):
    log_metric("of", trainer_state.max_steps)
    log_metric("epoch", trainer_state.epoch)
    return toy_text.zero(completions)


def test_refills_bring_the_end_of_the_epochs_nearer(run):
    keys = {"task.reward": f"{__name__}:tied", "policy.group_size": 2, "collect.steps": 6}
    keys |= {"stop.updates": None, "stop.epochs": 1, "eval.episodes": 1, "eval.samples": 0}
    train_text(run, "rlvr", keys)  # Each update takes 3 of the 18 problems, and then 3 more.
    assert column(run, "train/reward/tied/epoch") == pytest.approx([0, 1 / 3, 2 / 3])
    assert column(run, "train/reward/tied/of") == [6, 5, 4]
    details = tiltyard.evaluate(run).details
    assert details["reward/tied/of"] == rows(run)[-1]["eval/reward/tied/of"] == 3
    assert details["reward/tied/epoch"] == 1


def test_a_later_stage_counts_its_own_updates(run):
    stages = [{"name": name, "policy.name": "rlvr"} for name in ("first", "second")]
    train_text(run, "rlvr", KEYS | {"stages": stages, "stop.updates": 2, "eval.episodes": 1})
    assert column(run / "second", "train/reward/progress/step") == [0, 1]


def test_max_steps_is_refused_in_a_run_of_no_set_length():
    with pytest.raises(BadInput, match=r"stop\.updates"):
        _ = TrainerState(stop_updates=None).max_steps


def test_kwargs_get_all_three_and_logs_come_back_from_the_reward_process():
    def reward(completions, **kwargs):
        for text in completions:
            kwargs["log_metric"]("size", len(text))
            kwargs["log_extra"]("parts", [list(text)])
        kwargs["log_metric"]("size", math.nan)
        return [kwargs["trainer_state"].global_step] * len(completions)

    first, second = outcomes(["a", "bcd"], reward=reference_to(reward), timeout=60)
    assert first.metrics["reward/reward/size"] == second.metrics["reward/reward/size"] == 2
    assert (first.reward, second.columns) == (0, {"extra/reward/parts": '["b", "c", "d"]'})


def test_verls_other_keys_are_metrics_if_they_are_numbers():
    def check(solution_str, log_metric, **kwargs):
        assert "trainer_state" not in kwargs
        log_metric("size", len(solution_str))
        return {"score": 0.5, "acc": np.bool_(solution_str == "4"), "pred": np.str_(solution_str)}

    right, wrong = outcomes(["4", "55"], reward=reference_to(check))
    assert right.metrics == {
        "success_rate": 0,
        "reward/check": 0.5,
        "reward/check/size": 1,
        "reward/check/acc": 1,
    }
    assert wrong.columns == {"reward/check/acc": 0, "extra/check/pred": "55"}


def test_names_are_bounded_and_printable():
    def flood(completions, log_metric):
        for number in range(1000):
            log_metric(f"\x1b[2J{number}" + "x" * 1000, number)
        return [1]

    with pytest.warns(UserWarning, match="left out") as caught:
        (score,) = outcomes(["a"], reward=reference_to(flood))
    assert (len(score.metrics), len(caught)) == (2 + MAX_NAMES, 1)
    assert all(name.isprintable() and len(name) < 100 for name in score.metrics)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda log_metric: log_metric("a", [1, 2]) or [1], "A metric is one number"),
        (lambda log_extra: log_extra("a", [1, 2]) or [1], "2 values for a"),
    ],
)
def test_a_faulty_log_names_its_function(function, cause):
    with pytest.raises(RunFailed, match=f"<lambda>.*{cause}"):
        outcomes(["a"], reward=reference_to(function))
