import shutil
from functools import partial

import pytest

import tiltyard
from tests.running import SMALL, rows, toy, train
from tiltyard import BadInput, RunFailed
from tiltyard.loop.callbacks import Callback
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.overwriting import ASIDE

overwrite = partial(train, overwrite=True)
ONCE = {"stop.updates": 1}
MINE = {"notes.txt", "onnx/model.onnx", "checkpoints/mine.txt"}
MINE |= {"train.parquet", "card.md", "samples.parquet"}  # Other kinds of run write these.


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("old") / "run", {"stop.updates": 3}).path


@pytest.fixture
def old(trained, run):
    """Put a run in `run`, with files of the user's among its own, and return all of them."""
    shutil.copytree(trained, run)
    for name in MINE:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text(name)
    return contents(run)


def test_the_run_is_replaced_and_the_users_files_stay(run, old, tmp_path):
    RunFolder(run).requests.add({"lr": 0})
    overwrite(run, toy("Counting") | ONCE)
    fresh = overwrite(tmp_path / "fresh", toy("Counting") | ONCE).path
    names = [{name for name in contents(one) if "tfevents" not in name} for one in (run, fresh)]
    assert names[0] == names[1] | MINE
    assert [(row["update"], row["settings/lr"]) for row in rows(run)] == [(1, 3e-4)]
    assert not (run / ASIDE).exists()


def test_the_old_run_is_deleted_while_the_new_one_trains(run, old, monkeypatch):
    monkeypatch.setattr("tiltyard.runs.overwriting._POLL_SECONDS", 0.01)

    class Watching(Callback):
        def on_update(self, live, metrics):
            if not (run / ASIDE).exists():
                live.stop()

    result = overwrite(run, {"stop.updates": 2000}, callbacks=[Watching()])
    assert result.updates < 2000


def test_bad_input_loses_nothing(run, old):
    for keys, options, cause in [
        ({"policy.lrr": 1}, {}, "Unknown key policy.lrr"),
        ({"env.id": "Nowhere-v0"}, {}, "Unknown environment"),
        ({}, {"resume": True}, "Give only one"),
        ({"init": run}, {}, "needs the run that overwrite=True would delete"),
        ({"env.kwargs.files": [run / "metrics.jsonl"]}, {}, "needs the run that"),
    ]:
        with pytest.raises(BadInput, match=cause):
            overwrite(run, keys, **options)
        assert contents(run) == old


def test_a_run_that_fails_before_its_first_update_gives_the_old_one_back(run, old):
    late = {"policy.model": "lstm", "policy.start_kl_coef": 1}  # Only the learner refuses this.
    with pytest.raises((BadInput, RunFailed)), pytest.warns(UserWarning, match="the old one again"):
        overwrite(run, late)
    assert contents(run) == old


def test_what_a_killed_program_set_aside_is_put_back(run, old):
    (run / ASIDE).mkdir()
    for name in ("config.yaml", "metrics.jsonl"):
        (run / name).rename(run / ASIDE / name)
    with pytest.raises(BadInput, match="Unknown key"):
        overwrite(run, {"nonsense": 1})
    assert contents(run) == old


def test_a_live_run_and_a_folder_that_is_no_run_are_left_alone(run, old, tmp_path):
    with RunFolder(run).claim(resume=True), pytest.raises(BadInput, match="in use by a live run"):
        overwrite(run)
    assert contents(run) == old

    (project := tmp_path / "project").mkdir()
    for name, cause in [("config.yaml", "holds other files"), ("run.json", "is not a run folder")]:
        (project / name).write_text('{"format": 1}')
        with pytest.raises(BadInput, match=cause):
            overwrite(project)
    assert set(contents(project)) == {"config.yaml", "run.json"}


def test_stages_are_replaced_unless_one_is_live_or_needed(run, trained):
    def staged(*names):
        recipe = {"extend": "ppo", "stages": list(names)}
        return tiltyard.train(recipe, SMALL | ONCE, out=run, local=True, quiet=True, overwrite=True)

    staged("first", "second")
    with RunFolder(run / "first").claim(resume=True), pytest.raises(BadInput, match="first is in"):
        staged("other")
    with pytest.raises(BadInput, match="needs the run that"):
        overwrite(run, {"init": run / "second"})
    mine = contents(shutil.copytree(trained, run / "baseline"))
    with pytest.raises(BadInput, match="holds another run"):
        staged("baseline")
    (run / "second/notes.txt").touch()
    staged("second")
    assert {path.name for path in run.iterdir() if path.is_dir()} == {"second", "baseline"}
    assert (len(rows(run / "second")), contents(run / "baseline")) == (1, mine)
    assert (run / "second/notes.txt").exists()


@pytest.mark.parametrize(
    ("config", "own"),
    [
        ("stages: [{name: generate, generate: {}}]", {"train.parquet", "card.md"}),
        ("task: {data: rows.jsonl}", {"samples.parquet"}),
    ],
)
def test_a_workloads_own_files_go_with_its_run(run, old, config, own):
    (run / "config.yaml").write_text(config)
    overwrite(run, ONCE)
    assert MINE - contents(run).keys() == own
