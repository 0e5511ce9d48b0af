"""Exported runs, played by RLlib's own env runner."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module import RLModule, RLModuleSpec
from typer.testing import CliRunner

import tiltyard
from tests.running import ROOT, toy, train
from tests.toy_demonstrations import Follow, clone, follow_table, written
from tests.toy_rllib import SPACES, OwnModule, assert_acts_alike, play, repeating, small_ppo
from tiltyard.cli.main import app

LEARNING = {"policy.lr": 0.01, "stop.updates": 2}
RUNS = {
    "nested": ("ppo", "nested", "mixed", {}),
    "half open": ("ppo", "vector", "half_open", {"policy.lr": 0.05, "policy.target_kl": None}),
    "masked": ("ppo", "masked", "choice", {}),
    "dqn": ("dqn", "vector", "choice", {"policy.warmup_steps": 64}),
    "module": ("ppo", "choice", "box", {"policy.model": OwnModule}),
}

# Prints the means for one observation, in a program that cannot import Tiltyard.
PLAIN_RLLIB = """
import sys
sys.modules["tiltyard"] = sys.modules["numba"] = None
import ray, torch
from ray.rllib.core.rl_module import RLModule
module = RLModule.from_checkpoint(sys.argv[1])
inputs = module.forward_inference({"obs": torch.tensor([[25.0, 30, 45]])})["action_dist_inputs"]
print(inputs[0, :2].tolist())
assert not ray.is_initialized()
"""


@pytest.fixture(scope="module")
def exported(in_rllib, tmp_path_factory):
    """For each run: its folder, and what RLlib played with it before training it further."""
    folders = {name: tmp_path_factory.mktemp("exported") for name in RUNS}
    for name, (recipe, observation, action, keys) in RUNS.items():
        run = train(folders[name] / "run", repeating(observation, action) | LEARNING | keys, recipe)
        tiltyard.export_model(run, folders[name] / "module", format="rllib")

    def use(name):
        spec = RLModuleSpec.from_module(RLModule.from_checkpoint(folders[name] / "module"))
        algorithm = small_ppo(*RUNS[name][1:3]).rl_module(rl_module_spec=spec).build_algo()
        played, learned = play(algorithm.env_runner), algorithm.train()["learners"]
        algorithm.stop()
        return folders[name], *played, learned["default_policy"]

    return in_rllib(use, RUNS)


@pytest.mark.parametrize("case", RUNS)
def test_rllib_plays_it_as_we_do_and_trains_it_further(exported, case):
    folder, _, observations, actions, learned = exported[case]
    assert_acts_alike(tiltyard.load(folder / "run"), observations, actions)
    if case == "half open":  # only the module itself clips these
        assert max(action[0] for action in actions) == 5
    assert 0 < learned["mean_kl_loss"] < np.inf


@pytest.mark.parametrize("case", ["nested", "masked", "dqn", "module"])
def test_it_comes_back_with_the_same_score(exported, case):
    folder, episode, *_ = exported[case]
    score = tiltyard.evaluate(f"rllib:{folder}/module", repeating(*RUNS[case][1:3]), episodes=1)
    assert score.mean_return == pytest.approx(episode.get_return(), abs=1e-3)


@torch.no_grad()
def test_it_keeps_the_critic_and_the_spread(exported):
    folder, _, observations, *_ = exported["half open"]
    network = tiltyard.load(folder / "run")._mode.network
    module, batch = RLModule.from_checkpoint(folder / "module"), np.array(observations)
    _, values = network(torch.tensor(network.normaliser.normalise(batch)))
    torch.testing.assert_close(module.compute_values({"obs": torch.tensor(batch)}), values)
    log_stds = module.forward_exploration({"obs": torch.tensor(batch)})["action_dist_inputs"][0, 2:]
    # RLlib does not stretch a box with an open end, so -3 to 5 is in its own units.
    torch.testing.assert_close(log_stds.exp(), network.log_std.exp() * torch.tensor([4, 1]))


def test_the_command_writes_what_loads_without_tiltyard(run, tmp_path):
    train(run, repeating("vector", "half_open") | LEARNING)
    arguments = ["export", str(run), "--out", str(tmp_path / "module"), "--format", "rllib"]
    assert "Wrote an RLModule" in CliRunner().invoke(app, arguments).output
    command = [sys.executable, "-c", PLAIN_RLLIB, tmp_path / "module"]
    means = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert means == pytest.approx(tiltyard.load(run).act([25, 30, 45]), abs=1e-4)
    assert SPACES["half_open"].contains(np.float32(means))


def test_a_mask_outside_the_observation_goes_in_the_batch(run, tmp_path):
    train(run, toy("Masked") | {"stop.updates": 1})
    with pytest.warns(UserWarning, match="Put them in each batch"):
        module = RLModule.from_checkpoint(
            tiltyard.export_model(run, tmp_path / "out", format="rllib")
        )
    batch = {"obs": {"turn": torch.zeros(4, dtype=int)}, "action_mask": torch.eye(4)}
    assert module.forward_inference(batch)["action_dist_inputs"].argmax(1).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="would take forbidden actions"):
        module.forward_inference({"obs": batch["obs"]})
    again = tiltyard.evaluate(f"rllib:{tmp_path}/out", toy("Masked"), episodes=2)
    assert again.mean_return == tiltyard.evaluate(run).mean_return


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (toy("AnySpaces", action="discrete"), "ignores the start of Discrete"),
        (toy("AnySpaces", action="matrix"), "no distribution for actions in Box"),
        (toy("AnySpaces", action="choices") | {"policy.name": "dqn"}, "each combination"),
        ({"env.id": "Pendulum-v1", "policy.name": "td3", "policy.compiled": False}, "td3 as ONNX"),
    ],
)
def test_what_rllib_could_not_play_is_refused(run, tmp_path, keys, cause):
    train(run, keys | {"stop.updates": 1})
    with pytest.raises(tiltyard.BadInput, match=cause):
        tiltyard.export_model(run, tmp_path / "out", format="rllib")
    assert list(tmp_path.iterdir()) == [run]


def test_a_clone_gives_its_actions_and_no_values(run, tmp_path):
    clone(run, written(follow_table(), tmp_path), {"env.id": Follow})
    module = RLModule.from_checkpoint(tiltyard.export_model(run, tmp_path / "out", format="rllib"))
    batch = {"obs": torch.tensor([[0.5]])}
    mean = module.forward_inference(batch)["action_dist_inputs"][0, 0].item()
    assert tiltyard.load(run).act(np.float32([0.5])) == pytest.approx([5 + 3 * mean])
    with pytest.raises(ValueError, match="has no critic"):
        module.compute_values(batch)


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        ("ppo", {"format": "rlib"}, "Did you mean rllib"),
        ("ppo", {"format": "huggingface"}, "give format='onnx', ml-agents or rllib"),
        ("ppo", {"format": "rllib", "merge": True}, "merge=True is for a language model"),
        ("rlvr", {"format": "rllib"}, "is for control policies"),
    ],
)
def test_the_format_must_suit_the_run(run, tmp_path, options, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        tiltyard.export_model(ROOT / "tests/fixtures/format-1" / run, tmp_path / "out", **options)
