"""A trial driven by hand, as Tune drives it."""

import math

import pytest

import tiltyard
from tests.running import column, status, untimed
from tests.toy_text import TINY
from tests.toy_trials import QUICK
from tiltyard.integrations.tune.results import current_values
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.training.keys import read_overrides
from tiltyard.training.recipe import read_recipe_source


@pytest.fixture
def trial(tmp_path):
    opened = []

    def open_trial(name, values, recipe="ppo", keys=QUICK):
        template = TrialTemplate.capture(read_recipe_source(recipe)[1], read_overrides(keys))
        opened.append(template.open(name, tmp_path / name, values, cpus=1))
        return opened[-1]

    yield open_trial
    for one in opened:
        one.stop()


def reports(run):
    found = [run.step()]
    while found[-1]["state"] == "running":
        found.append(run.step())
    return found


def test_it_reports_each_evaluation_once_and_makes_the_updates_of_train(trial, tmp_path, run):
    found = reports(trial("a", {"eval": {"every": 2}}))
    assert [(one["update"], one["state"]) for one in found] == [
        *((update, "running") for update in (3, 5, 7)),
        (8, "finished"),
    ]
    tiltyard.train("ppo", QUICK | {"eval.every": 2}, out=run, local=True, quiet=True)
    assert untimed(tmp_path / "a") == untimed(run)


def test_every_name_is_in_the_first_report_and_none_is_none(trial):
    first, *_, last = reports(trial("a", {"eval.every": None}))
    assert first.keys() == last.keys()
    assert None not in first.values()
    assert (math.isnan(first["eval/mean_return"]), last["eval/mean_return"]) == (True, 1)


def test_a_halt_leaves_a_whole_run_which_goes_on(trial, tmp_path):
    one = trial("a", {})
    update = one.step()["update"]
    one.stop()
    ended = status(tmp_path / "a")
    assert [ended["state"], ended["reason"]] == ["stopped", "stopped by Tune"]
    assert ended["checkpoint"] == ended["update"] == update
    assert (tmp_path / "a/report.html").exists()
    reports(one)
    assert column(tmp_path / "a", "update") == list(range(1, 9))


def test_a_take_over_sends_settings_as_requests_and_the_rest_as_overrides(trial, tmp_path):
    donor = trial("a", {"policy.lr": 0.1, "policy.epochs": 1})
    update = donor.step()["update"]
    donor.save(tmp_path / "copy")
    assert tiltyard.evaluate(tmp_path / "copy").mean_return == 1
    heir = trial("b", {"policy.lr": 0.2, "policy.epochs": 3})
    heir.restore(tmp_path / "copy")
    reports(heir)
    assert heir.folder.requests.after(0) == [{"lr": 0.2}]
    assert heir.folder.read_config()["policy"]["lr"] == 0.1
    assert column(heir.folder.path, "settings/lr") == [0.1] * update + [0.2] * (8 - update)
    assert heir.folder.read_config()["policy"]["epochs"] == 3
    then_and_now = [
        current_values(heir.folder, {"policy.lr": 0.2}, at_steps=steps)["policy.lr"]
        for steps in (8 * update, 8 * update + 8, None)
    ]
    assert then_and_now == [0.1, 0.2, 0.2]


def test_of_stages_only_the_last_reports_and_is_steered(trial, tmp_path):
    keys = TINY | {"eval.every": 1}
    donor = trial("a", {"stages.rlvr.policy.lr": 0.1}, "srl-rlvr", keys)
    assert donor.step()["settings/lr"] == 0.1
    donor.save(tmp_path / "copy")
    heir = trial("b", {"stages.rlvr.policy.lr": 0.2}, "srl-rlvr", keys)
    heir.restore(tmp_path / "copy")
    assert reports(heir)[-1]["state"] == "finished"
    assert untimed(tmp_path / "b/srl") == untimed(tmp_path / "a/srl")
    assert column(tmp_path / "b/rlvr", "settings/lr") == [0.1, 0.2, 0.2]


CPU, GPU = {"CPU": 1}, {"GPU": 1}


@pytest.mark.parametrize(
    ("recipe", "values", "bundles"),
    [
        ("cartpole", {}, [CPU]),
        ("cartpole", {"policy.lr": -1}, [CPU]),
        ("reasoning", {"learner.threads": 4}, [{"CPU": 4, "GPU": 1}]),
        ("cartpole", {"learner.count": 2, "learner.device": "cuda"}, [{"CPU": 2}, GPU, GPU]),
        ("cartpole", {"collect.cpus": 1}, [{}, CPU, CPU]),
        ("cartpole", {"collect.resources": {"sim": 1}, "collect.actors": 1}, [CPU, {"sim": 1}]),
    ],
)
def test_what_a_trial_reserves(recipe, values, bundles):
    template = TrialTemplate.capture(read_recipe_source(recipe)[1], {})
    assert template.bundles(values, has_gpu=True) == bundles
