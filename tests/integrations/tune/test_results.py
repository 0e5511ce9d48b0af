"""A sweep's winner is a set of weights that is still there, and that has the score shown."""

import pytest

import tiltyard
from tests.toy_trials import QUICK
from tiltyard.integrations.tune.results import SweepProgress
from tiltyard.integrations.tune.runner import validate_sweep
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder, SweepOptions
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.keys import read_overrides
from tiltyard.training.recipe import read_recipe_source


def define(*arguments, **options):
    return Sweep.new(read_recipe_source("ppo")[1], arguments, SweepOptions(**options), [])


def table(sweep, folder):
    status = SweepProgress(sweep, SweepFolder(folder), Console(quiet=True)).publish("finished")
    return [(trial["name"], trial["score"]) for trial in status["trials"]]


def test_a_metric_counts_for_the_weights_that_a_trial_keeps(tmp_path):
    sweep = define("seed=grid(1,2)", metric="eval/success_rate")
    evaluations = {"trial-001": [(5, 0.9), (7, 0.3), (7, 0.2), (6, 0.8)], "trial-002": [(1, 0.5)]}
    for name, scores in evaluations.items():
        (tmp_path / name).mkdir()
        run = RunFolder(tmp_path / name)
        run.write_config({"policy": {}}, {"overrides": {}})
        for steps, (earned, success) in enumerate(scores, 1):
            scored = {"eval/mean_return": earned, "eval/success_rate": success}
            run.metrics.append({"update": steps, "steps": steps, "eval/steps": steps} | scored)
    assert table(sweep, tmp_path) == [("trial-002", 0.5), ("trial-001", 0.2)]


@pytest.mark.parametrize(
    ("metric", "mode"),
    [
        ("eval/mean_lap_time", "min"),
        ("eval/violation_rate", "min"),
        ("train/td_error", "min"),
        ("train/value_loss", "min"),
        ("seconds", "min"),
        ("eval/success_rate", "max"),
        ("eval/info/steps", "max"),
    ],
)
def test_the_better_end_of_a_metric_wins_by_default(metric, mode):
    assert define("seed=grid(1,2)", metric=metric).mode == mode


def test_a_take_over_never_loses_the_best_weights_of_the_sweep(tmp_path):
    home, sweep = tmp_path / "sweep", define("env.kwargs.pay=grid(2,5)", scheduler="pbt")
    template = TrialTemplate.capture(sweep.recipe, read_overrides(QUICK))
    poorer, better = (
        template.open(name, home / name, sweep.trials[name], 1) for name in sweep.trials
    )
    for trial in (poorer, better):
        trial.step()
        trial.save(tmp_path / trial.name)
    better.values = (
        poorer.values
    )  # PBT goes by the latest scores, in which it may have fallen back.
    better.restore(tmp_path / poorer.name)
    assert table(sweep, home) == [("trial-002-replaced", 5), ("trial-001", 2), ("trial-002", 2)]
    assert tiltyard.evaluate(home / "trial-002-replaced").mean_return == 5
    assert "pay: 5" in (home / "best.yaml").read_text()

    poorer.restore(tmp_path / better.name)
    assert table(sweep, home) == [("trial-001", 5), ("trial-002", 2)]
    assert not (home / "trial-001-replaced").exists()


def test_a_key_is_refused_only_if_no_trial_would_use_it():
    keys = "env.id=CartPole-v1", "policy.memory=grid(8,16)"
    with pytest.raises(tiltyard.BadInput, match=r"policy\.memory would have no effect"):
        validate_sweep(define(*keys))
    assert len(validate_sweep(define(*keys, "policy.model=grid(null,lstm)"))[0].trials) == 4
