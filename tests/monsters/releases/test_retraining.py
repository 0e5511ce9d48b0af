import json

import numpy as np
import yaml

import tiltyard
from tests.running import as_arguments, cli_here
from tests.toy_bundles import QUICK, runtime_of, setup_of
from tiltyard.monsters.releases.registry import ModelRegistry, register
from tiltyard.monsters.releases.retraining import classify_as_drifted

TIDE = {"env.kwargs.game": "tests.toy_games:Tide", "env.kwargs.settings": {"top": [4, 8]}}
LEARNING = QUICK | {"policy.lr": 3e-3, "eval.episodes": 32, "curriculum.enabled": False}


def test_what_was_rare_and_has_become_common_is_told_from_the_usual():
    usual, real = np.random.default_rng(0).normal(size=(2, 2000, 50))
    assert classify_as_drifted(real, usual).mean() < 0.03
    real[:500, :4] += 2.5  # within the usual distance, in so many dimensions
    assert (
        classify_as_drifted(real, usual)[:500].mean() > 0.9,
        classify_as_drifted(real, usual)[500:].mean() < 0.03,
    ) == (
        True,
        True,
    )


def test_a_child_wins_back_a_planted_drift_and_keeps_its_old_scores(run, tmp_path):
    tiltyard.train("game", TIDE | LEARNING | {"stop.updates": 8}, out=run, local=True, quiet=True)
    bundle = tiltyard.export_model(run, tmp_path / "bundle", format="onnx")
    parent = register(registry := ModelRegistry(tmp_path / "registry"), bundle)

    def retrained_after(**settings):
        setup = setup_of(bundle, **({"env.kwargs.settings": settings} if settings else {}))
        setup.play(runtime_of(bundle, telemetry=tmp_path / "logs"), setup.fight_specs(range(100)))
        places = "--registry", tmp_path / "registry", "--telemetry", tmp_path / "logs"
        # At so high a rate the last weights may be unlucky, so the best are chosen along the way.
        keys = {"stop.updates": 40, "policy.entropy_coef": 0.05, "eval.every": 4}
        keys = as_arguments(LEARNING | keys)
        options = "--out", tmp_path / "child", "--local", "--json"
        return json.loads(cli_here("retrain", "climber", *keys, *places, *options))

    assert retrained_after()["child"] is None
    found = retrained_after(top=[20, 22])
    drifted = yaml.safe_load((tmp_path / "child/drifted.yaml").read_text())["players"].values()
    assert np.mean([20 <= one["top"] <= 22 for one in drifted]) > 0.8
    before, after = found["parent_scores"], found["scores"]
    assert (before["success_rate"], before["drifted_success_rate"] < 0.2) == (1, True)
    assert (after["success_rate"], after["drifted_success_rate"]) == (1, 1)
    assert registry.find(found["child"])["parent"] == parent["version"]
