"""A run that starts from another's weights computes the same function with them."""

import numpy as np
import pytest
import torch

import tiltyard
from tests.running import train
from tiltyard.runs.folder import RunFolder

BRIEF = {"env.id": "Pendulum-v1", "stop.updates": 1, "policy.epochs": 1, "eval.max_steps": 5}
STILL = BRIEF | {"policy.lr": 0}
RAW = {"policy.normalise_observations": False}
SEEN = np.random.default_rng(0).normal(size=(8, 3))


class Scaled(torch.nn.Module):
    def __init__(self, spaces, gain=1.0):
        super().__init__()
        self.layer, self.gain = torch.nn.Linear(spaces.observation.size, 2), gain

    def forward(self, features):
        outputs = self.layer(features) * self.gain
        return outputs[:, :1], outputs[:, 1]


def actions(run):
    return np.array(list(map(tiltyard.load(run).act, SEEN)))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ({"policy.activation": "relu"}, RAW),
        ({"policy.hidden": [5]}, {}),
        ({"policy.model": Scaled, "policy.model_kwargs.gain": 0.1}, {}),
        ({"policy.model": Scaled, "policy.model_kwargs.gain": 0.1}, {"policy.model": Scaled}),
    ],
)
def test_init_brings_the_model_that_its_weights_belong_to(run, tmp_path, trained, given):
    first = train(tmp_path / "first", BRIEF | RAW | trained)
    train(run, STILL | given | {"init": first})
    np.testing.assert_array_equal(actions(run), actions(first))
    assert RunFolder(run).read_config()["policy"]["normalise_rewards"]  # The recipe's other keys.


def test_another_activation_is_refused(run, tmp_path):
    first = train(tmp_path / "first", BRIEF | {"policy.activation": "relu"})
    with pytest.raises(tiltyard.BadInput, match=r"trained with policy\.activation=relu"):
        train(run, STILL | {"init": first, "policy.activation": "tanh"})


def test_a_stage_keeps_the_model_of_the_one_before(run, tmp_path):
    stages = [{"name": "first", "policy.activation": "relu"} | RAW, {"name": "second"}]
    train(run, STILL, {"extend": "ppo", "stages": stages})
    np.testing.assert_array_equal(actions(run / "second"), actions(run / "first"))
    assert RunFolder(run).read_config()["stages"][1]["policy"]["activation"] == "relu"

    stages[1]["policy.activation"] = "tanh"
    with pytest.raises(tiltyard.BadInput, match=r"stage second: .*policy\.activation=relu"):
        train(tmp_path / "other", STILL, {"extend": "ppo", "stages": stages})
    assert not (tmp_path / "other").exists()
