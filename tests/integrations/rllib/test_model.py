"""Registered environments, and RLModules as `policy.model`."""

import os

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray import tune
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchDiagGaussian,
    TorchSquashedGaussian,
)
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
from ray.rllib.utils.spaces.space_utils import unsquash_action
from ray.tune import registry

import tiltyard
from tests.running import column, rows, toy, train
from tests.toy_rllib import SPACES, OwnModule, Repeating, repeating
from tiltyard.runs.folder import RunFolder

OWN = repeating("choice", "box")
BRIEF = {"stop.updates": 1, "policy.epochs": 1, "collect.steps": 12}


def own(kind=OwnModule, **options):
    return kind(observation_space=SPACES["choice"], action_space=SPACES["box"], **options)


def test_what_a_script_registers_and_defines_reaches_the_workers(run, tmp_path):
    class Local(OwnModule):
        pass

    (marks := tmp_path / "marks").mkdir()
    tune.register_env("local", lambda config: Repeating(config))
    tune.register_env("not-yet-used", lambda config: Repeating(config))
    keys = OWN | {"env.id": "local", "policy.model": Local, "collect.actors": 1, "stop.updates": 2}
    result = train(run, keys | {"env.kwargs.marks": str(marks)}, local=False)
    pids = {int(path.name): int(path.read_text()) for path in marks.iterdir()}
    assert sorted(pids) == [1, 2, 3, 4, 5, 6, 7]  # collected, evaluated, and tried
    assert len({pids[1], pids[5], os.getpid()}) == 3
    # The run's Ray has ended, and has not taken the registry with it.
    for name in ("local", "not-yet-used"):
        assert tiltyard.evaluate(run, {"env.id": name}).mean_return == result.best_return


def test_a_run_notes_the_module_that_registered_its_environment(run):
    train(run, OWN | BRIEF)
    assert RunFolder(run).read_config()["env"]["module"] == "tests.toy_rllib"


def test_a_module_may_register_one_of_gymnasiums_names(run, tmp_path, monkeypatch):
    monkeypatch.setattr(registry._global_registry, "_to_flush", {})
    (tmp_path / "shadowing.py").write_text(
        "from tests.toy_rllib import Repeating, tune\ntune.register_env('Acrobot-v1', Repeating)"
    )
    keys = {"env.id": "Acrobot-v1", "env.module": "shadowing", "python_path": tmp_path}
    train(run, OWN | BRIEF | keys)
    assert rows(run)[0]["eval/mean_length"] == 12


def test_a_multi_agent_environment_is_refused(run):
    tune.register_env("several", MultiAgentCartPole)
    with pytest.raises(tiltyard.BadInput, match="several makes a multi-agent"):
        train(run, {"env.id": "several"})


@pytest.mark.parametrize(
    "keys",
    [
        {"policy.model": OwnModule, "policy.model_kwargs.width": 7},
        {"policy.model": "tests.toy_rllib:OwnModule", "policy.model_kwargs.model_config.width": 7},
        {"policy.model": RLModuleSpec(OwnModule, model_config={"width": 7})},
    ],
    ids=["class", "name", "spec"],
)
def test_a_module_is_built_with_its_model_config(run, keys):
    train(run, OWN | keys | BRIEF)
    assert tiltyard.load(run)._mode.network.model.module.vf.in_features == 7


def test_a_module_learns_its_means_and_its_spread(run):
    keys = {"policy.lr": 0.02, "policy.gamma": 0, "policy.target_kl": None, "policy.epochs": 4}
    train(run, OWN | keys | {"policy.model": OwnModule, "stop.updates": 6})
    returns, spreads = column(run, "train/mean_return"), column(run, "train/action_std")
    assert returns[-1] > returns[0] + 30
    assert len(set(spreads)) == len(spreads)


def test_an_instance_brings_its_weights_and_is_left_alone(run):
    module = own(model_config={})
    train(run, OWN | {"policy.model": module, "policy.lr": 0, "stop.updates": 1})
    inputs = module.forward_inference({"obs": torch.arange(3)})["action_dist_inputs"].numpy()
    expected = [unsquash_action(row[:2], SPACES["box"]) for row in inputs]
    np.testing.assert_allclose(list(map(tiltyard.load(run).act, range(3))), expected, atol=1e-5)
    assert module.training
    row = rows(run)[0]
    assert row["train/kl"] == pytest.approx(0, abs=1e-8)
    spreads = np.exp(inputs[:, 2:]).mean(1)
    assert spreads.min() < row["train/action_std"] < spreads.max()


@pytest.mark.parametrize(
    ("observation", "model_config"),
    [("nested", {"fcnet_hiddens": [4]}), ("image", {"conv_filters": [[2, 3, 2]]})],
)
def test_the_default_module_takes_any_observations(run, observation, model_config):
    keys = {"policy.model": DefaultPPOTorchRLModule, "policy.model_kwargs": model_config}
    train(run, repeating(observation, "mixed") | keys | BRIEF)
    agent = tiltyard.load(run)
    assert SPACES["mixed"].contains(agent.act(SPACES[observation].sample()))
    assert agent._mode.network.model.module.encoder.critic_encoder  # not shared, as in its PPO


class Squashed(OwnModule):
    def get_inference_action_dist_cls(self):
        return TorchSquashedGaussian


class Cooled(OwnModule):
    def get_inference_action_dist_cls(self):
        class CooledPartial(TorchDiagGaussian):
            @classmethod
            def from_logits(cls, logits):
                return super().from_logits(logits / 2)

        return CooledPartial


class Choosing(OwnModule):
    def _forward_inference(self, batch):
        return self._forward(batch) | {"actions": torch.zeros(len(batch["obs"]), 2)}


class TwoFaced(OwnModule):
    def _forward_inference(self, batch):
        return {"action_dist_inputs": self._forward(batch)["action_dist_inputs"] + 1}


class NoCritic(TorchRLModule):
    pass


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"policy.model": Squashed}, "draws from a TorchSquashedGaussian"),
        ({"policy.model": Cooled}, "of its own kind"),
        ({"policy.model": Choosing}, "not choose its own actions"),
        ({"policy.model": TwoFaced}, "in training than in inference"),
        ({"policy.model": NoCritic}, "has no critic"),
        ({"policy.model": MultiRLModuleSpec(rl_module_specs={"a": RLModuleSpec()})}, "multi-agent"),
        ({"policy.model": RLModuleSpec(load_state_path="/x")}, "init=rllib:/x"),
        ({"policy.model": RLModuleSpec(observation_space=spaces.Discrete(9))}, "takes 9 features"),
        ({"policy.model": own(model_config={}, inference_only=True)}, "inference_only"),
        ({"policy.model": own(model_config={}), "policy.model_kwargs.width": 2}, "built already"),
        (
            {"policy.model": RLModuleSpec(), "policy.model_kwargs.fcnet_hidden": [4]},
            "fcnet_hiddens",
        ),
        ({"policy.model": OwnModule, "policy.name": "dqn"}, "but not of dqn"),
        ({"policy.model": OwnModule, "policy.model_kwargs.filter_clip": "x"}, "filter_clip='x'"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(run, keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        train(run, OWN | keys)
    assert not run.exists()


def test_actions_that_rllib_lacks_are_refused(run):
    with pytest.raises(tiltyard.BadInput, match="no distribution for actions in MultiBinary"):
        train(run, toy("AnySpaces", action="multi_binary") | {"policy.model": RLModuleSpec()})
