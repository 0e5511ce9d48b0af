"""A sweep over seeds, on trials whose scores are known. No Ray is started here."""

import json
import shutil

import pytest

import tiltyard
from tests.running import ROOT, cli_here
from tests.toy_runs import write_run
from tiltyard.integrations.tune.results import SweepProgress
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder, SweepOptions
from tiltyard.training.console import Console
from tiltyard.training.recipe import read_recipe_source


def define(*arguments, **options):
    return Sweep.new(read_recipe_source("ppo")[1], arguments, SweepOptions(**options), [])


def write_trials(folder, sweep, curves, state="finished"):
    """`curves` has the evaluations of each seed of each config. None leaves a trial as it is."""
    flat = [curve for config in curves for curve in config]
    for (name, values), curve in zip(sweep.trials.items(), flat, strict=False):
        if curve is not None:
            write_run(folder / name, curve, values, state=state)


def progress_of(sweep, folder):
    return SweepProgress(sweep, SweepFolder(folder), Console(quiet=True))


def test_every_config_has_the_same_seeds_and_a_resume_can_add_more():
    sweep = define("policy.lr=uniform(0,1)", "seed=7", samples=2, seeds=2)
    assert list(sweep.trials) == [f"trial-00{n}-seed-{seed}" for n in (1, 2) for seed in (7, 8)]
    rates = [values["policy.lr"] for values in sweep.trials.values()]
    assert rates[0] == rates[1] != rates[2] == rates[3]
    more = sweep.resumed(None, [], SweepOptions(samples=3, seeds=3))
    assert (len(more.trials), sweep.trials.items() <= more.trials.items()) == (9, True)
    for stored, seeds in [(sweep, 1), (define("policy.lr=grid(1,2)"), 2)]:
        with pytest.raises(tiltyard.BadInput, match="cannot change --seeds"):
            stored.resumed(None, [], SweepOptions(seeds=seeds))


@pytest.mark.parametrize(
    ("argument", "options", "cause"),
    [
        ("seed=grid(1,2)", {}, "leave out seed"),
        ("stages.srl.seed=3", {}, "leave out stages.srl.seed"),
        ("policy.lr=uniform(0,1)", {"scheduler": "pbt"}, "PBT copies runs"),
        ("policy.lr=grid(1,2)", {"samples": 2}, "would repeat"),
        ("policy.lr=uniform(0,1)", {"samples": 251}, "1,004 trials"),
    ],
)
def test_what_is_refused(argument, options, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        define(argument, seeds=4, **options)


def test_neither_a_lucky_seed_nor_a_lucky_evaluation_nor_survivors_win(tmp_path):
    sweep = define("policy.lr=grid(1,2,3,4,5)", seeds=4)
    finals = [[1, 2, 3, 100], [5, 9, 6, 7], [4, 4, 4, 4], [50, 50, 50, 0], [60, 60, 60, 60]]
    curves = [[[0, final] for final in config] for config in finals]
    curves[2] = [[999, 4]] * 4
    write_trials(tmp_path, sweep, curves)
    for name in ["trial-004-seed-3", *sweep.configs["config-005"]]:
        sweep.ended[name] = {"state": "failed", "reason": "It diverged."}
    status = progress_of(sweep, tmp_path).publish("finished")
    assert [(one["rank"], one["label"], one["iqm"]) for one in status["configs"]] == [
        (1, "config-002", 6.5),
        (2, "config-003", 4),
        (3, "config-001", 2.5),
        (4, "config-004", 50),
        (None, "config-005", 60),
    ]
    assert (status["best"], status["trials"][0]["score"]) == ("trial-002-seed-2", 6)
    assert not any("overlap" in note for note in status["notes"])
    assert "lr: 2\n" in (tmp_path / "best.yaml").read_text()
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("the IQM of config-002", "3 of 4", "5 to 9"))
    compared = tiltyard.compare(tmp_path).groups
    assert [one["interval"] for one in compared if one["iqm"] == 6.5] == [[5, 9]]


def test_a_sweep_with_a_range_for_the_seed_names_the_config_that_is_best_over_them(tmp_path):
    sweep = define("policy.lr=grid(1,2)", "seed=grid(0,1,2,3)")
    write_trials(tmp_path, sweep, [[[1], [2], [3], [100]], [[5], [6], [7], [8]]])
    status = progress_of(sweep, tmp_path).publish("finished")
    assert status["best"] == "trial-004"
    assert "the trials with policy.lr=2 have the best" in status["notes"][0]
    assert "lucky seed" in (tmp_path / "report.html").read_text()


def test_configs_are_halved_whole_and_only_once_all_their_seeds_have_reached_a_rung(tmp_path):
    sweep = define("policy.lr=grid(1,2,3,4)", seeds=2, scheduler="asha", interval=10)
    write_trials(tmp_path, sweep, [[[9], [0]], [[5], [5]], [[1], [1]], [[6], None]], "stopped")
    coming = progress_of(sweep, tmp_path).halve()
    assert (coming.dropped, coming.trials, coming.until) == ([], ["trial-004-seed-1"], 10)

    write_trials(tmp_path, sweep, [[None] * 7, [[6]]], "stopped")
    coming = progress_of(sweep, tmp_path).halve()
    first, second, third, fourth = sweep.configs.values()
    assert (list(sweep.ended), coming.trials, coming.until) == (first + third, fourth + second, 30)

    # Only the scores at the rung count, even for a trial that has gone past it.
    later = [[None] * 2, [[5, 0, 8], [5, 0, 8]], [None] * 2, [[6, 9, 7], [6, 9, 7, 99]]]
    write_trials(tmp_path, sweep, later, "stopped")
    coming = progress_of(sweep, tmp_path).halve()
    assert (coming.dropped, coming.trials, coming.until) == (fourth, second, None)

    write_trials(tmp_path, sweep, [[None] * 2, [[5, 0, 8, 2]] * 2])
    assert progress_of(sweep, tmp_path).publish("finished")["best"] in second
    assert sweep.resumed(None, [], SweepOptions()).ended == sweep.ended
    assert sweep.resumed(None, [], SweepOptions(seeds=3)).ended == {}


def test_configs_that_tie_at_a_rung_all_go_on(tmp_path):
    sweep = define("policy.lr=grid(1,2,3)", seeds=1, scheduler="asha", interval=10)
    write_trials(tmp_path, sweep, [[[0]]] * 3, "stopped")
    assert len(progress_of(sweep, tmp_path).halve().trials) == 3


def test_a_stored_sweep_of_format_2_opens_whole_and_one_without_seeds_stays_at_format_1(run):
    tiltyard.approve(shutil.copytree(ROOT / "tests/fixtures/format-2/sweep", run))
    status = json.loads(cli_here("sweep", "--out", run, "--resume", "--json"))
    assert [(one["values"], one["scores"]) for one in status["configs"]] == [
        ({"env.kwargs.pay": 2}, [2, 2]),
        ({"env.kwargs.pay": 1}, [1, 1]),
    ]
    SweepFolder(run).write(define("policy.lr=grid(1,2)"))
    stored = json.loads((run / "sweep.json").read_text())
    assert (stored["format"], "seeds" in stored["sweep"]) == (1, False)
