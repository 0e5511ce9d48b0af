import subprocess
import sys

import gymnasium
import pytest

import tiltyard
from tests.running import ROOT, SMALL, column, train
from tiltyard.core import plugins
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.base import find_workload

BANDIT = {"policy.name": "averaging", "bandit.payouts": [0.2, 1.0, 0.5], "stop.updates": 2}
HERE = {"local": True, "quiet": True}


@pytest.fixture
def registered(monkeypatch):
    folders = [ROOT / "tests/workloads/bandit", *plugins.WORKLOAD_FOLDERS]
    monkeypatch.setattr(plugins, "WORKLOAD_FOLDERS", folders)


def test_a_new_kind_of_run_is_one_folder_and_one_line(registered, run, tmp_path):
    assert tiltyard.train(BANDIT, out=run, **HERE).best_return == 1.0
    tiltyard.train(None, {"stop.updates": 4}, out=run, resume=True, **HERE)
    assert column(run, "update") == [1, 2, 3, 4]
    assert tiltyard.load(run) == 1
    assert tiltyard.evaluate(run, {"bandit.payouts": [0, 7, 0]}).mean_return == 7
    assert (tiltyard.export_model(run, tmp_path / "out") / "arm.txt").read_text() == "1"


def test_a_new_kind_of_run_has_stages_and_checks_its_keys(registered, run):
    tiltyard.train(BANDIT | {"stages": ["first", "second"]}, out=run, **HERE)
    assert RunFolder(run / "second").read_config()["init"] == str(run / "first")
    with pytest.raises(tiltyard.BadInput, match=r"Did you mean bandit\.payouts"):
        tiltyard.train(BANDIT | {"bandit.payout": [1]}, out=run.with_name("other"), **HERE)


@pytest.mark.parametrize(
    ("env", "policy", "workload"),
    [
        ("CartPole-v1", "dqn", "ControlWorkload"),
        ("tiltyard/Racing-v0", "ppo", "ControlWorkload"),
        (None, "rlvr", "TextWorkload"),
        ("tiltyard/Arena-v0", "ppo", "GameWorkload"),
        ("tiltyard:tiltyard/Game-v0", "dqn", "GameWorkload"),
        ("tiltyard/Arena", "srl", "GameTextWorkload"),
        ("tiltyard/Arena-v0", "distil", "DistilWorkload"),
    ],
)
def test_the_policy_and_the_environment_choose_the_workload(env, policy, workload):
    assert find_workload({"env": {"id": env}, "policy": {"name": policy}}).__name__ == workload


def test_a_stored_run_that_had_rules_is_a_games_whatever_its_id():
    stored = {"env": {"id": "MyBoss-v0"}, "rules": {"file": None, "used": {"version": "1"}}}
    assert find_workload(stored).__name__ == "GameWorkload"


def test_whatever_a_manifest_names_is_there():
    for manifest in plugins.manifests():
        specs = manifest.environments.values()
        names = [
            *manifest.workloads.values(),
            *manifest.policies.values(),
            *(spec[key] for spec in specs for key in ("entry_point", "vector_entry_point")),
            *filter(
                None, (manifest.pipeline, manifest.artefacts, manifest.red_team, manifest.outline)
            ),
        ]
        assert all(callable(plugins.load_plugin(name)) for name in names)


def make_arena():
    return gymnasium.make("tiltyard/Arena-v0")


def test_a_game_from_a_users_own_factory_gets_the_games_network(run):
    train(run, {"env.id": make_arena, "stop.updates": 1, "eval.max_steps": 5})
    assert "outline" in RunFolder(run).checkpoints.choose("best").spaces
    assert type(tiltyard.load(run)._mode.network.model).__module__.startswith("tiltyard.monsters")


def test_training_cartpole_imports_no_games_language_models_or_integrations(run):
    script = (
        "import sys, tiltyard;"
        f"tiltyard.train('cartpole', {SMALL | {'stop.updates': 1}}, out={str(run)!r}, **{HERE});"
        f"tiltyard.evaluate({str(run)!r}); import tiltyard.cluster.ray_backend; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "tiltyard.policies.ppo" in loaded
    folders = ("monsters", "policies.lm", "tasks", "workloads.text", "integrations")
    unwanted = ("transformers", *(f"tiltyard.{folder}" for folder in folders))
    assert [name for name in loaded if name.startswith(unwanted)] == []


@pytest.mark.parametrize("keys", [{"rules.fle": "rules.yaml"}, {"rules": "rules.yaml"}])
def test_mistyped_rules_are_refused_outside_a_game_too(run, keys):
    with pytest.raises(tiltyard.BadInput, match="Unknown key rules"):
        train(run, keys)
