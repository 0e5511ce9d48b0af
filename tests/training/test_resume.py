import json
import shutil

import pytest

import tiltyard
from tests.running import ROOT, column, rows, status, told, toy, train
from tests.runs.report.pages import render_report
from tests.toy_envs import Faulty
from tiltyard import BadInput, RunFailed
from tiltyard.runs.folder import RunFolder
from tiltyard.training import recipe as reading
from tiltyard.training.train import change_settings


def resume(run, keys, recipe="ppo"):
    return tiltyard.train(recipe, keys, out=run, resume=True, local=True, quiet=True)


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_counters_and_schedules_go_on_with_any_count_of_collectors(run):
    train(
        run,
        toy("Counting")
        | {"policy.epsilon.steps": 1280, "policy.warmup_steps": 0, "policy.n_step": 1},
        "dqn",
    )
    resume(run, {"stop.updates": 6, "collect.actors": 3}, "dqn")
    assert column(run, "steps") == [128 * update for update in range(1, 7)]
    assert column(run, "settings/epsilon") == pytest.approx(
        [1 - 0.095 * update for update in range(6)]
    )
    assert column(run, "train/gradient_steps") == [32 * update for update in range(1, 7)]
    assert column(run, "seconds") == sorted(column(run, "seconds"))


def test_rows_past_the_checkpoint_are_cut(run):
    train(run, {"stop.updates": 5, "checkpoint.every": 3})
    before = rows(run)
    shutil.rmtree(run / "checkpoints/last-00000005")
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"update": 6, "ste')
    resume(run, {"stop.updates": 7})
    assert column(run, "update") == list(range(1, 8))
    assert rows(run)[:3] == before[:3]


def test_a_run_killed_as_it_started_starts_again(run):
    run.mkdir()
    (run / ".lock").touch()
    train(run, resume=True)
    assert column(run, "update") == [1, 2, 3, 4]


@pytest.mark.parametrize("lost", ["last", "best"])
def test_a_resume_without_its_checkpoints_is_refused_and_loses_nothing(run, lost):
    train(run)
    for path in run.glob(f"checkpoints/{lost}-*"):
        shutil.rmtree(path) if lost == "last" else (path / "checkpoint.json").unlink()
    before = contents(run)
    with pytest.raises(BadInput, match="no checkpoints/last-N" if lost == "last" else "damaged"):
        resume(run, {"policy.lr": 0.5})
    assert contents(run) == before


@pytest.mark.parametrize("max_lag", [0, 2])
@pytest.mark.parametrize("keys", [{}, {"stop.updates": None, "stop.return": 5}])
def test_a_finished_run_stays_finished(run, keys, max_lag):
    first = train(run, keys | {"collect.max_lag": max_lag})
    before = rows(run)
    assert resume(run, {}) == first
    assert rows(run) == before
    assert before[-1]["eval/update"] == (10 if keys else 4)


def test_an_evaluation_under_way_at_the_checkpoint_is_asked_again(run):
    train(run, {"stop.updates": 5, "checkpoint.every": 4, "eval.every": 4})
    shutil.rmtree(run / "checkpoints/last-00000005")
    resume(run, {"stop.updates": 7})
    assert column(run, "eval/update") == [None] * 5 + [4, 7]


def test_a_last_evaluation_that_failed_is_made_up(run):
    def breaking(index):
        return Faulty("raise", after=0 if index in broken else 10**6)

    broken = {4}  # the evaluator's first
    with pytest.raises(RunFailed, match="evaluator"):
        train(run, {"env.id": breaking})
    broken.clear()
    assert resume(run, {}).best_return == 6
    assert column(run, "eval/mean_return") == [None, None, None, 6]


def test_the_best_weights_are_scored_again_and_kept_when_the_task_changes(run):
    keys = {"eval.every": 1, "policy.lr": 3e-3, "policy.target_kl": None, "stop.updates": 6}
    train(run, keys)
    best = status(run)["best"]["update"]
    wanted = tiltyard.evaluate(run, episodes=3).mean_return
    result = resume(run, {"eval.episodes": 3, "policy.lr": 10, "stop.updates": 8})
    assert rows(run)[-1]["eval/mean_return"] < wanted == result.best_return
    assert [path.name for path in run.glob("checkpoints/best-*")] == [f"best-{best:08d}"]
    assert f"of update {best}, were scored again" in told(run, "note")[0]


def test_scores_on_another_task_do_not_stand(run):
    train(run, toy("Counting", length=10) | {"stop.updates": 2, "stop.return": 50})
    result = resume(run, {"env.kwargs.length": 2, "stop.updates": 4})
    assert (result.updates, result.best_return, tiltyard.evaluate(run).mean_return) == (4, 3, 3)


def test_a_key_taken_out_of_the_recipe_goes_back_to_its_default(run):
    train(run, {"stop.updates": 1}, {"extend": "ppo", "policy.lr": 0.01})
    resume(run, {"stop.updates": 2}, {"extend": "ppo"})
    assert column(run, "settings/lr") == [0.01, 3e-4]


def test_a_release_that_changes_a_shipped_recipe_leaves_a_run_as_it_was(run, tmp_path, monkeypatch):
    train(run, {"stop.updates": 1})
    (tmp_path / "ppo.yaml").write_text("policy: {lr: 0.5, hidden: [3]}")
    monkeypatch.setattr(reading, "shipped_recipes", lambda: {"ppo": tmp_path / "ppo.yaml"})
    resume(run, {"stop.updates": 2})
    assert column(run, "settings/lr") == [3e-4, 3e-4]


def test_a_changed_override_beats_a_set_which_beats_the_recipe(run, tmp_path):
    recipe = tmp_path / "mine.yaml"

    def next_update(keys, in_recipe):
        recipe.write_text(f"extend: ppo\npolicy: {in_recipe}")
        train(run, keys | {"stop.updates": len(rows(run)) + 1}, recipe, resume=run.exists())
        return rows(run)[-1]["settings/lr"], rows(run)[-1]["settings/clip"]

    assert next_update({"policy.lr": 0.001}, "{clip: 0.1}") == (0.001, 0.1)
    assert next_update({}, "{clip: 0.3, lr: 0.009}") == (0.001, 0.3)
    change_settings(run, ["policy.lr=0.002", "policy.clip=0.4"])
    assert next_update({"policy.lr": 0.001}, "{clip: 0.5}") == (0.002, 0.4)
    assert next_update({"policy.lr": 0.003}, "{clip: 0.5}") == (0.003, 0.4)
    assert next_update({}, "{clip: 0.5}") == (0.003, 0.4)


@pytest.mark.parametrize(
    "change",
    [
        {"policy.hidden": [8]},
        {"env.id": "Acrobot-v1"},
        {"seed": 1},
        {"policy.normalise_observations": False},
    ],
)
def test_a_change_that_cannot_apply_is_refused_and_loses_nothing(run, change):
    train(run)
    before = contents(run)
    with pytest.raises(BadInput, match=f"A resume cannot change {next(iter(change))}"):
        resume(run, change)
    assert contents(run) == before


def test_a_run_is_never_overwritten(run):
    train(run)
    before = contents(run)
    with pytest.raises(BadInput, match="already holds a run"):
        train(run)
    assert contents(run) == before


def test_a_replay_too_large_to_save_warms_up_again(run):
    train(run, {"checkpoint.replay_mb": 0, "policy.warmup_steps": 200}, "dqn")
    resume(run, {"stop.updates": 6}, "dqn")
    assert [loss is not None for loss in column(run, "train/loss")[3:]] == [True, False, True]
    assert "warms up again" in (run / "events.jsonl").read_text()


@pytest.mark.parametrize("recipe", ["ppo", "dqn", "racing"])  # the last with an LSTM
def test_a_run_of_format_1_opens_whole(run, recipe):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / recipe, run)
    stored = rows(run)
    best = json.loads((run / "status.json").read_text())["best"]
    assert tiltyard.evaluate(run).mean_return == pytest.approx(best["mean_return"], rel=0.05)
    resume(run, {"stop.updates": len(stored) + 1}, recipe)
    assert rows(run)[:-1] == stored
    assert rows(run)[-1]["settings/lr"] == 0.002  # from its requests
    assert rows(run)[-1]["train/loss"] is not None


def test_a_route_of_format_1_is_drawn():
    route = RunFolder(ROOT / "tests/fixtures/format-1/racing").read_route()
    page = render_report(name="run", config_text="", status={}, rows=[], events=[], route=route)
    assert "<b>barbican: no lap, against a reference of 60.23 s</b>" in page
    assert f"<span>update {route['update']}</span>" in page
    assert "<path stroke=" in page


def test_convolutions_and_stored_frames_of_format_1_open_whole(run):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1/images.tar.xz", run)
    tiltyard.approve(run)
    stored = rows(run)
    assert tiltyard.evaluate(run, checkpoint="last").mean_return == stored[-1]["eval/mean_return"]
    resume(run, {"stop.updates": len(stored) + 1}, "dqn")
    assert rows(run)[-1]["train/loss"] is not None  # one rollout is less than the warm-up


@pytest.mark.parametrize("recipe", ["rlvr", "srl-rlvr"])  # all weights; LoRA in stages
def test_a_language_models_run_of_format_1_opens_whole(run, tmp_path, recipe):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / recipe, run)
    last = run if recipe == "rlvr" else run / "rlvr"
    stored = rows(last)
    assert tiltyard.evaluate(run).mean_return == pytest.approx(stored[-1]["eval/mean_return"])
    assert (tiltyard.export_model(run, tmp_path / "out", merge=True) / "config.json").exists()
    resume(run, {"stop.updates": 3, "samples.groups": 2}, None)
    assert told(last, "resume")[-1].endswith("2, with stop.updates=3, samples.groups=2.")
    assert rows(last)[:-1] == stored
    assert rows(last)[-1]["settings/lr"] == 0.002  # from its requests
    assert rows(last)[-1]["train/kl"] > 0  # against the stored reference
    assert RunFolder(last).read_config()["policy"]["loss_aggregation"] == "token"


def test_a_stage_that_is_still_to_begin_has_the_defaults_that_its_run_stored(run, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/format-1/srl-rlvr", run)
    shutil.rmtree(run / "rlvr")
    origin, config = RunFolder(run).read_origin(), RunFolder(run).read_config()
    del origin["overrides"]["task.step_prompt"]  # Such a run stored null for the default.
    config["stages"][1]["task"]["step_prompt"] = None
    RunFolder(run).write_config(config, origin)
    # Another shipped recipe still comes before what the run stored.
    (other := run.with_name("more-rlvr.yaml")).write_text("extend: srl-rlvr\npolicy.epochs: 2")
    shipped = reading.shipped_recipes() | {other.stem: other}
    monkeypatch.setattr(reading, "shipped_recipes", lambda: shipped)
    resume(run, {"stages.rlvr.policy.clip": 0.3}, "more-rlvr")
    config = RunFolder(run / "rlvr").read_config()
    keys = "kl_coef", "entropy_coef", "temperature", "clip", "epochs", "loss_aggregation"
    assert [config["policy"][key] for key in keys] == [0.1, 0.01, 0.7, 0.3, 2, "token"]
    assert config["task"]["step_prompt"] is None
