"""What is settled before Ray starts."""

import shlex
import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, as_arguments
from tests.toy_text import TINY
from tests.toy_trials import QUICK
from tiltyard.cli.main import app
from tiltyard.core.errors import BadInput
from tiltyard.integrations.tune import runner
from tiltyard.integrations.tune.results import rank_trials, read_result
from tiltyard.integrations.tune.runner import validate_sweep
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder, SweepOptions
from tiltyard.training.recipe import read_recipe_source

RECIPE = ("ppo", *as_arguments(QUICK))
LR = "'policy.lr=grid(0.1,0.2)'"
FIXTURE = ROOT / "tests/fixtures/format-1/sweep"


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    monkeypatch.setattr(runner, "connected", lambda: pytest.fail("Ray was started"))


def sweep(out, text, given=RECIPE):
    return CliRunner().invoke(app, ["sweep", *given, "--out", str(out), *shlex.split(text)])


def settled(recipe, keys, *arguments, **options):
    arguments = [*as_arguments(keys), *arguments]
    return validate_sweep(
        Sweep.new(read_recipe_source(recipe)[1], arguments, SweepOptions(**options), [])
    )[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("policy.lr=0.1", "Give a key to vary"),
        ("'policy.lrr=grid(1,2)'", "Did you mean policy.lr"),
        ("'policy.clip=uniform(0.1,1.0001)'", "policy.clip=1.0001: should be from 0 to 1"),
        ("'policy.epochs=uniform(1,9)'", "valid integer"),
        ("'policy.activation=choice(tanh,tahn)'", "policy.activation='tahn'"),
        ("'env.kwargs.pya=grid(1,2)'", "Did you mean pay"),
        (f"{LR} --metric mean_return", "Did you mean eval/mean_return"),
        (f"{LR} --mode most", "Valid: max, min"),
        (f"{LR} --scheduler ahsa", "Did you mean asha"),
        (f"{LR} --samples 0", "--samples should be"),
        (f"{LR} --interval 5", "is for --scheduler"),
        (f"{LR} --scheduler asha eval.every=null", "give eval.every"),
        (f"{LR} --scheduler asha --metric steps", "cannot go by steps"),
        ("'policy.gamma=grid(0.8,0.9)' --scheduler pbt", "one of: policy.lr, policy.clip"),
        ("'policy.lr=uniform(0,1)' --scheduler pbt", "several trials"),
        (f"{LR} --resume", "no sweep to resume"),
        (f"{LR} --out s3://bucket/sweep", "every node shares"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, text, cause):
    result = sweep(tmp_path / "a/b", text)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_no_folder_is_overwritten(tmp_path, run):
    tiltyard.approve(shutil.copytree(FIXTURE, run))
    assert "holds other files" in sweep(tmp_path, LR).stderr
    assert "Add --resume" in sweep(run, LR).stderr
    with SweepFolder(run).claim(resume=True):
        assert "in use by a live sweep" in sweep(run, "--resume", ()).stderr
    for change in ("dqn", "stop.updates=99", "'policy.lr=grid(1,2)'", "--mode min"):
        assert "A resume cannot change" in sweep(run, f"{change} --resume", ()).stderr


def test_a_sweep_of_format_1_opens_whole(run):
    tiltyard.approve(shutil.copytree(FIXTURE, run))
    result = sweep(run, "--resume", ())
    assert result.exit_code == 0
    assert [line.split()[:3] for line in result.stdout.splitlines()[3:5]] == [
        ["1", "trial-002", "2"],
        ["2", "trial-001", "1"],
    ]
    assert "pay: 2" in (run / "best.yaml").read_text()
    stored = SweepFolder(run).read()
    more = stored.resumed(None, [], SweepOptions(samples=2))
    assert list(more.trials.values())[:2] == list(stored.trials.values())
    assert (len(more.trials), more.ended) == (4, stored.ended)


def test_by_a_counter_a_trial_that_was_cut_short_has_no_rank():
    folder = SweepFolder(FIXTURE)
    stored = replace(folder.read(), metric="steps", mode="min")
    first, second = (read_result(stored, name, folder.trial(name)) for name in stored.trials)
    order = rank_trials(stored, [replace(first, state="stopped", score=1), second])
    assert [(one.name, one.rank) for one in order] == [("trial-002", 1), ("trial-001", None)]


@pytest.mark.parametrize(
    ("keys", "steps"),
    [({}, 8), ({"stop.updates": 500}, 400), ({"stop.updates": 500, "stop.return": 9}, 8)],
)
def test_the_usual_interval(keys, steps):
    assert settled("ppo", QUICK | keys, "seed=grid(1,2)", scheduler="asha").interval == steps


def test_a_language_model_is_judged_and_steered_in_its_last_stage():
    lr = "stages.rlvr.policy.lr=grid(0.1,0.2)"
    assert settled("srl-rlvr", TINY, lr, metric="train/cut_off", scheduler="pbt").mode == "min"
    assert settled("sft", TINY, "seed=grid(1,2)", metric="eval/loss").mode == "min"
    with pytest.raises(BadInput, match="settings of live runs"):
        settled("srl-rlvr", TINY, lr.replace("rlvr", "srl"), scheduler="pbt")
