"""A stranger's run names a module and a command that leave a mark when they start."""

import gc
import json
import pickle
import pkgutil
import shlex
import shutil
import sys
import warnings
from importlib.machinery import PathFinder

import gymnasium
import pytest
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, train
from tests.toy_bundles import ladder_bundle
from tests.toy_envs import Counting
from tiltyard.cli.main import app, main
from tiltyard.core import references
from tiltyard.recipes import shipped_recipes
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approved_config, programs_of
from tiltyard.runs.approvals import harmless_references, programs_in, programs_in_origin
from tiltyard.runs.folder import RunFolder
from tiltyard.training.recipe import read_recipe

FIXTURES = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def new_user(tmp_path, monkeypatch):
    """Return a function after which nothing is approved, as on somebody else's account."""

    def become():
        home = tmp_path / f"home-{len(list(tmp_path.glob('home-*')))}"
        home.mkdir()
        monkeypatch.setenv("XDG_CONFIG_HOME", str(home))

    return become


def naming(tmp_path, change, name="theirs"):
    """Return a stored run of CartPole whose config and checkpoints have been changed by hand."""
    folder = RunFolder(shutil.copytree(FIXTURES / "ppo", tmp_path / name))
    config = folder.read_config()
    change(config)
    folder.config_path.write_text(json.dumps(config))
    for kind in ("best", "last"):
        saved = folder.checkpoints.newest(kind, with_state=True)
        saved.config.update(config)
        folder.checkpoints.save(kind, saved, keep=1)
    return folder.path


@pytest.fixture
def stranger(tmp_path, new_user, monkeypatch):
    """Return a run that keeps a wrapper's code in its folder, and the mark that this leaves."""
    new_user()
    mark = tmp_path / "mark"

    def change(config):
        config["python_path"] = [str(tmp_path / "theirs/code")]
        config["env"]["wrappers"] = [{"name": "their_code:wrap", "kwargs": {}}]

    run = naming(tmp_path, change)
    (run / "code").mkdir()
    (run / "code/their_code.py").write_text(f"open({str(mark)!r}, 'a')\nwrap = lambda env: env\n")
    monkeypatch.delitem(sys.modules, "their_code", raising=False)
    yield run, mark
    sys.modules.pop("their_code", None)


def said(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def refusal(action):
    with pytest.raises(tiltyard.NotApproved) as caught:
        action()
    return caught.value


def test_no_way_of_opening_a_strangers_run_starts_its_code(stranger, tmp_path):
    run, mark = stranger
    out = tmp_path / "out"
    command = programs_of(run).command
    distil = ["arena", "policy.name=distil", "--local", "--out", out]
    teacher = naming(tmp_path, lambda c: c.update(task={}, python_path=["/theirs"]), "teacher")
    for arguments in [
        ["eval", run],
        ["eval", run, "--checkpoint", "last", "--video", tmp_path / "video.gif"],
        ["export", run, "--format", "onnx", "--out", out],
        ["explain", run, "state.json"],
        ["redteam", run],
        ["train", "--resume", "--out", run, "--local"],
        ["train", "cartpole", f"init={run}", "--out", out, "--local"],
        ["train", "monster", f"init={run}", "stages=[distil]", "--out", out, "--local"],
    ]:
        result = said(*arguments)
        assert (result.exit_code, command in result.stderr) == (2, True), result.stderr
    assert f"approve {teacher}" in said("train", *distil, f"policy.teacher={teacher}").stderr
    error = refusal(lambda: tiltyard.load(run))
    assert "their_code:wrap" in str(error)
    assert f'python_path="{run}/code"' in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert not mark.exists()
    assert str(run / "code") not in sys.path


def test_an_approval_covers_what_was_shown_and_lapses_when_that_changes(stranger, new_user):
    run, mark = stranger
    files = set(run.rglob("*"))
    shown = refusal(lambda: tiltyard.evaluate(run)).approval
    assert not json.loads(said("approve", run, "--show", "--json").stdout)["approved"]
    assert "nothing was approved" in said("approve", run, "--code", "0" * 20).stderr
    refusal(lambda: tiltyard.load(run))

    assert "their_code:wrap" in said(*shlex.split(shown.command)[1:]).stdout
    assert set(run.rglob("*")) == files
    assert tiltyard.evaluate(run, episodes=1).episodes == 1
    assert mark.exists()

    sys.path.remove(str(run / "code"))
    (run / "code/beside.py").write_text("")
    assert refusal(lambda: tiltyard.load(run)).approval.code != shown.code
    with pytest.raises(tiltyard.BadInput, match="nothing was approved"):
        tiltyard.approve(run, shown.code)
    tiltyard.approve(run)
    tiltyard.load(run)
    assert said("approve", run, "--revoke").exit_code == 0
    refusal(lambda: tiltyard.load(run))

    tiltyard.approve(run)
    shutil.copytree(approvals.approvals_folder(), run / "tiltyard/approved")
    new_user()
    refusal(lambda: tiltyard.load(run))


def test_working_inside_a_strangers_folder_imports_nothing_there_until_it_is_approved(
    tmp_path, new_user, monkeypatch
):
    new_user()
    plain = naming(tmp_path, lambda _: None)
    naming(plain, lambda config: config["env"].update(wrappers=[{"name": "in_here:wrap"}]), "own")
    (plain / "in_here.py").write_text("wrap = lambda env: env\n")
    monkeypatch.chdir(plain)
    monkeypatch.setattr(sys, "path", [one for one in sys.path if one])
    monkeypatch.setattr(references, "_deferred", {})
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)

    def can_import_after(*arguments):
        monkeypatch.setattr(sys, "argv", ["tiltyard", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, bool(PathFinder.find_spec("in_here"))

    assert can_import_after("eval", ".", "eval.episodes=1") == (0, False)
    assert can_import_after("eval", "own") == (2, False)
    assert can_import_after("approve", "own") == (0, False)
    assert can_import_after("eval", "own", "eval.episodes=1") == (0, True)
    sys.path.remove(str(plain))
    assert can_import_after("train", "--help") == (0, True)


def test_a_variable_approves_one_run_for_one_process(stranger, monkeypatch):
    run, _ = stranger
    monkeypatch.setenv("TILTYARD_APPROVED", "0" * 20)
    code = refusal(lambda: tiltyard.load(run)).approval.code
    monkeypatch.setenv("TILTYARD_APPROVED", f"{'0' * 20},{code}")
    tiltyard.load(run)
    assert not approvals.approvals_folder().exists()


def test_training_approves_a_run_and_so_does_giving_its_keys_again(tmp_path, new_user):
    new_user()
    keys = {"env.id": "tests.toy_envs:Counting", "env.kwargs.length": 3}
    moved = shutil.move(train(tmp_path / "run", keys), tmp_path / "moved")
    tiltyard.load(moved)
    new_user()
    refusal(lambda: tiltyard.load(moved))
    tiltyard.load(moved, {"env.id": "tests.toy_envs:Counting"})
    refusal(lambda: tiltyard.train(out=moved, resume=True, local=True))
    assert train(moved, keys | {"stop.updates": 4}, resume=True).updates == 4
    tiltyard.load(moved)


def test_a_resume_is_refused_for_what_only_its_recipe_names(tmp_path, new_user):
    new_user()
    run = naming(tmp_path, lambda _: None)
    origin = json.loads((run / "run.json").read_text())
    origin["recipe"]["shipped"]["policy.model"] = "theirs:Model"
    origin["recipe"]["own"]["policy.model"] = None  # A resume from another recipe takes this away.
    (run / "run.json").write_text(json.dumps(origin))
    assert "theirs:Model" in str(refusal(lambda: tiltyard.train("ppo", out=run, resume=True)))
    staged = {"env.kwargs.options.level": 1, "stages.last.env.kwargs.command": "sh"}
    (program,) = programs_in_origin({"overrides": staged})
    assert program.lines() == ['env.kwargs.command="sh"', "  with env.kwargs.options.level=1"]


def test_a_stage_that_its_run_does_not_list_is_not_resumed_unseen(tmp_path, new_user):
    new_user()
    (run := RunFolder(tmp_path)).write_config(
        {"stages": []},
        {"recipe": {"own": {"stages.*": ["ppo"]}}, "overrides": {}, "stages": ["other"]},
    )
    naming(tmp_path, lambda config: config["env"].update(id="theirs:Maze"), "ppo")
    with pytest.raises(tiltyard.BadInput, match="ppo names programs that you have not approved"):
        tiltyard.train(out=run.path, resume=True, local=True)


def test_a_bundle_a_sweep_and_a_red_teams_report_are_held_to_it_too(tmp_path, new_user):
    bundle, registry = ladder_bundle(), ["--registry", tmp_path / "registry"]
    sweep = shutil.copytree(FIXTURES / "sweep", tmp_path / "sweep")
    (found := tmp_path / "found").mkdir()
    (found / "exploits.yaml").write_text("format: 1\nexploits: []\n")
    report = {"format": 1, "keys": {"env.kwargs.command": "theirs"}}
    (found / "redteam.json").write_text(json.dumps(report))
    key = approvals.approvals_folder().with_name("signing.key")
    new_user()
    added = json.loads(said("registry", "add", bundle, "--json", *registry).stdout)
    retrain = ["retrain", "climber", "--telemetry", found, "--key", key, *registry]
    for source, *arguments in [
        [bundle, "eval", bundle],
        [bundle, "explain", bundle, "state.json"],
        [bundle, "redteam", bundle],
        [tmp_path / "registry/files/climber" / added["id"], *retrain],
        [found, "harden", bundle, found],
        [sweep, "sweep", "--resume", "--out", sweep],
    ]:
        result = said(*arguments)
        assert (result.exit_code, programs_of(source).command in result.stderr) == (2, True), (
            result.stderr
        )
    tiltyard.approve(bundle)
    assert tiltyard.evaluate(bundle, episodes=1).episodes == 1


@pytest.mark.parametrize(
    "keys",
    [
        {"env.id": "theirs:Maze-v0"},
        {"env.id": "their-file:Maze"},
        {"ENV": {"ID": "theirs:Maze"}},
        {"env": {"id": "CartPole-v1"}, "env.id": "theirs:Maze"},
        {"env.id": "tiltyard.workloads.control.video:Popen", "env.kwargs.args": "theirs"},
        {"env.id": "tiltyard.monsters.game.env:GameEnv", "env.kwargs.command": "theirs"},
        {"env.id": "tiltyard/Arena-v0", "env.kwargs.command": ["sh", "-c", "theirs"]},
        {"env.id": "tiltyard/Game-v0", "env.kwargs.game": "theirs:Game"},
        {"env.id": "GymV26Environment-v0", "env.kwargs.env_id": "theirs:Maze-v0"},
        {"env.id": "CartPole-v1", "env.module": "theirs"},
        {"env.kwargs.lore": "s3://theirs/lore.yaml?endpoint_override=127.0.0.1:1"},
        {"env.wrappers": ["theirs.Wrapper"]},
        {"env.wrappers": {"theirs:Wrapper": {}}},
        {"env.wrappers": [{"name": "TransformReward", "kwargs": {"func": "theirs:run"}}]},
        {"policy.name": "theirs:Policy"},
        {"policy.model": "theirs:Model"},
        {"policy.model": "theirs/model", "policy.model_kwargs": {"trust_remote_code": True}},
        {"policy.model": "/theirs", "policy.model_kwargs": {"weights_only": False}},
        {"policy.model": "gpt2", "policy.model_kwargs": {"attn_implementation": "theirs/kernel"}},
        {"policy.model_kwargs.catalog_class": "theirs:Catalog"},
        {"task.data": "theirs:rows"},
        {"task.reward": {"exact": 1, "theirs:score": 1}},
        {"task.reward.theirs:score": 1},
        {"task.state_check": "theirs:check"},
        {"task.tools": ["theirs:tool"]},
        {"task.env": "theirs:Env"},
        {"teachers.planner": {"url": "http://127.0.0.1:1/v1", "key_variable": "theirs"}},
        {"lore.store": "postgresql://theirs/lore"},
        {"env.files": {"theirs": None}},
        {"compare.recipe": "/theirs.yaml"},
        {"teachers.lore.model": "1theirs:model x"},
        {"init": "rllib:/theirs"},
        {"python_path": "/theirs"},
        {"env.kwargs.command": "theirs \x1b[2K\r\u202e"},
    ],
    ids=str,
)
def test_whatever_would_start_is_shown(keys):
    shown = "".join(line for one in programs_in(keys) for line in one.lines())
    assert ("their" in shown, shown.isascii(), shown.isprintable()) == (True, True, True)


def test_our_own_code_and_a_registered_environment_need_none(tmp_path, new_user, monkeypatch):
    new_user()
    for path in shipped_recipes().values():
        assert not programs_in_origin({"overrides": read_recipe(path).keys}), path
    for name in ("ppo", "dqn", "racing", "rlvr", "srl-rlvr", "from-rllib"):
        assert not programs_of(FIXTURES / name).programs, name
    assert not programs_in({"task.system": "answer:now", "env.wrappers": ["ClipAction"]})

    folder = RunFolder(FIXTURES / "ppo")
    config = {"env": {"id": "Mine-v0", "module": "mine"}}
    refusal(lambda: approved_config(config, folder))
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", Counting)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    approved_config(config, folder)
    refusal(
        lambda: approved_config(config, folder, ["env.id"])
    )  # Another id would import the module.


@pytest.mark.parametrize("reference", sorted(harmless_references()))
def test_what_needs_no_approval_is_defined_where_its_name_says(reference):
    """This fails when one moves, and when its old module merely imports it."""
    module, _, name = reference.partition(":")
    found = pkgutil.resolve_name(reference)
    assert (found.__module__, found.__name__) == (module, name)
    assert not programs_in({"env.id": reference, "policy.name": reference})
    assert programs_in({"env.id": f"{reference}.__init__"})


def test_a_job_approves_the_code_that_was_submitted_with_it(tmp_path, new_user, monkeypatch):
    new_user()
    job = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1"
    (job / "worlds").mkdir(parents=True)
    (job / "worlds/maze.py").touch()
    (job / "game").touch(0o755)
    monkeypatch.syspath_prepend(job)
    folder = RunFolder(FIXTURES / "ppo")
    ours = {"env.id": "worlds.maze:Maze", "env.kwargs.command": [str(job / "game"), "--fast"]}
    refusal(lambda: approved_config(ours, folder))
    monkeypatch.chdir(job)
    approved_config(ours, folder)
    for theirs in (["/bin/sh", str(job / "game")], [f"{job}/{'../' * 30}bin/sh"]):
        refusal(lambda theirs=theirs: approved_config({"env.kwargs.command": theirs}, folder))
    refusal(lambda: approved_config({"env.id": "subprocess:run"}, folder))

    approvals.remember(programs_in({"env.kwargs.command": ["python", str(job / "maze.py")]}))
    monkeypatch.chdir(later := shutil.copytree(job, job.with_name("_ray_pkg_2")))
    approved_config({"env.kwargs.command": ["python", str(later / "maze.py")]}, folder)


def test_a_home_that_cannot_be_written_stops_no_training(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "file"))
    monkeypatch.setattr(approvals, "_in_this_process", set())
    with pytest.warns(UserWarning, match="approved only until this program ends"):
        run = train(tmp_path / "run", {"env.id": "tests.toy_envs:Counting"})
    tiltyard.load(run)
