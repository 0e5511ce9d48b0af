import copy
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

import tiltyard
from tests.running import ROOT, cli, rows, toy, train
from tiltyard import BadInput
from tiltyard.core import references
from tiltyard.core.seeds import first_evaluation_seed


class Linear(torch.nn.Module):
    def __init__(self, spaces=None, outputs=3):
        super().__init__()
        self.layer, self.dropout = torch.nn.Linear(4, outputs), torch.nn.Dropout(0.5)

    def forward(self, features):
        outputs = self.layer(self.dropout(features))
        return outputs[:, :-1], outputs[:, -1:]


def test_an_agent_plays_raw_observations_as_the_evaluator_did(run):
    train(run, {"env.id": "Pendulum-v1", "eval.episodes": 1})
    agent, env = tiltyard.load(run), gymnasium.make("Pendulum-v1")
    observation, total = env.reset(seed=first_evaluation_seed(0))[0], 0
    for _ in range(200):
        observation, reward, *_ = env.step(agent.act(observation))
        total += reward
    assert total == pytest.approx(rows(run)[-1]["eval/mean_return"])


def test_loading_starts_no_ray_and_works_from_another_folder(run, tmp_path):
    train(run, toy("Counting"))
    program = (
        "import sys, tiltyard; tiltyard.evaluate('run');"
        "print(tiltyard.load('run').act([0, 1]), 'ray' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed in ("0 False\n", "1 False\n")
    assert str(ROOT) in (run / "config.yaml").read_text()


def test_an_agent_obeys_masks_and_refuses_bad_observations(run):
    agent = tiltyard.load(train(run, toy("Masked")))
    assert [agent.act({"turn": 0}, mask) for mask in np.eye(4)] == [0, 1, 2, 3]
    with pytest.raises(BadInput, match="Give an action_mask"):
        agent.act({"turn": 0})
    with pytest.raises(BadInput, match="allows no action"):
        agent.act({"turn": 0}, [0, 0, 0, 0])
    with pytest.raises(BadInput, match="does not fit"):
        agent.act([0.5, 1])


def test_a_model_instance_is_copied_and_must_be_given_again_in_another_program(run, monkeypatch):
    model = Linear()
    before = model.layer.weight.clone()
    train(run, {"policy.model": model})
    trained = tiltyard.load(run).model.layer.weight
    assert torch.equal(model.layer.weight, before)
    assert 0 < (trained - before).abs().max() < 0.1

    monkeypatch.setattr(references, "_registered", {})
    with pytest.raises(BadInput, match="Give it again"):
        tiltyard.load(run)
    assert torch.equal(tiltyard.load(run, {"policy.model": Linear()}).model.layer.weight, trained)


def test_dropout_does_not_move_the_ratio(run):
    train(run, {"policy.model": Linear(), "policy.lr": 0})
    assert rows(run)[-1]["train/kl"] < 1e-9


@pytest.mark.parametrize(
    ("recipe", "keys", "cause"),
    [
        (
            "ppo",
            {"policy.model": Linear(outputs=5)},
            r"shaped \(2, 2\) and \(2,\).* gave \(\(2, 4\), \(2, 1\)\)",
        ),
        ("dqn", {"policy.model": Linear()}, "a value for each action"),
        ("ppo", {"policy.model": "torch.nn:Linear"}, "is called with"),
        ("ppo", {"policy.model": "builtins:repr"}, "should make a torch.nn.Module"),
    ],
)
def test_a_model_of_the_wrong_form_is_refused_at_the_start(run, recipe, keys, cause):
    with pytest.raises(BadInput, match=cause):
        train(run, keys, recipe)
    assert not run.exists()


def test_init_starts_from_the_weights_and_not_the_counters(run, tmp_path):
    keys = {"policy.normalise_observations": False}
    first = train(tmp_path / "first", keys)
    train(run, keys | {"init": first, "policy.lr": 0, "stop.updates": 1})
    assert (len(rows(run)), rows(run)[0]["eval/mean_return"]) == (1, first.best_return)
    with pytest.raises(BadInput, match=r"shape \(4,\), where .* shape \(6,\)"):
        train(tmp_path / "third", {"init": first, "env.id": "Acrobot-v1"})


def test_other_episodes_and_a_video(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    train(run, {"stop.updates": 1, "policy.lr": 0})
    first, other = (tiltyard.evaluate(run, {"seed": seed}, episodes=7) for seed in (0, 1))
    assert first.episodes == 7
    assert first != other
    tiltyard.evaluate(run, {"eval.max_steps": 6}, video=tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as video:
        assert (video.size, video.n_frames > 1) == ((600, 400), True)


def test_an_id_that_a_script_registers_opens_from_the_command_line(run, tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, tiltyard\n"
        "from tests.toy_envs import Counting\n"
        "gymnasium.register('Scripted-v0', lambda: Counting(length=4))\n"
        "if __name__ == '__main__':\n"
        "    tiltyard.train('ppo', ['env.id=Scripted-v0', 'stop.updates=1'], out='run', local=True)"
    )
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=variables, check=True)
    assert cli("eval", run).stdout.startswith("Return 10 ")


def test_a_lazy_model_gets_its_shapes(run):
    model = torch.nn.LazyLinear(2)
    assert tiltyard.load(
        train(run, {"policy.model": lambda spaces: copy.deepcopy(model)}, "dqn")
    ).act([0] * 4) in (0, 1)
