import math
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiltyard
from tests.running import as_arguments, cli, column, rows, told, train, untimed
from tests.toy_demonstrations import (
    QUICK,
    RECORDING,
    Follow,
    cartpole_table,
    clone,
    follow_table,
    written,
)
from tiltyard.policies.bc import action_errors, choice_losses
from tiltyard.policies.networks.models import ActorCritic
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.control import clone_start

FOLLOW = {"env.id": Follow, "eval.episodes": 4}
SHOWN = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
LOCAL = {"local": True, "quiet": True}


class Lamp(Follow):
    """Shows its number as the brightness of a picture."""

    observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8)

    def show(self):
        return np.full((6, 6, 1), 127 * (super().show() + 1), np.uint8)


def own_model(layouts):
    return ActorCritic(layouts.observation.size, (4,), layouts.action.size, "tanh")


def actions_of(run, checkpoint="last"):
    return tiltyard.load(run, checkpoint=checkpoint).act_batch(SHOWN)


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    keys = {"policy.hidden": [32], "policy.lr": {"start": 0.03, "end": 0}, "policy.minibatch": 64}
    keys |= {"collect.steps": 3200, "stop.updates": 4}
    run = clone(folder / "run", written(follow_table(), folder), FOLLOW | keys)
    (folder / "steps.parquet").unlink()  # A clone outlives its demonstrations.
    return run


def test_smoothing_is_shared_among_the_allowed_options_alone():
    logits, allowed = torch.tensor([[0.0, 9.0, math.log(3)]]), torch.tensor([[True, False, True]])
    loss = choice_losses(logits, torch.tensor([2]), allowed, 0.2)
    assert loss.item() == pytest.approx(-0.9 * math.log(3 / 4) - 0.1 * math.log(1 / 4))


def test_a_mean_beyond_the_bound_that_was_demonstrated_has_no_error():
    means, actions = torch.tensor([1.5, 0.5, 1.5, -2.0]), torch.tensor([1.0, 1.0, 0.5, -1.0])
    errors = action_errors(means, actions, torch.tensor(-1.0), torch.tensor(1.0))
    assert errors.tolist() == [0, -0.5, 1, 0]


def test_a_clone_gives_the_demonstrated_actions_and_is_exported(cloned, tmp_path):
    np.testing.assert_allclose(actions_of(cloned), Follow.best(SHOWN), atol=0.15)
    assert rows(cloned)[-1]["eval/action_error"] < 0.03
    assert tiltyard.evaluate(cloned).mean_return > -1
    assert (tiltyard.export_model(cloned, tmp_path / "onnx", format="onnx") / "model.onnx").exists()
    with pytest.raises(tiltyard.BadInput, match="has no critic"):
        tiltyard.load(cloned).value(SHOWN[0])


def test_held_out_episodes_show_what_is_only_memorised(run, tmp_path):
    table = cartpole_table(80)
    table["obs"] = list(np.random.default_rng(0).normal(size=(80, 4)))
    keys = {"env.id": "CartPole-v1", "policy.eval_share": 0.5, "policy.hidden": [64]}
    keys |= {"policy.lr": 0.05, "policy.minibatch": 40, "collect.steps": 1500}
    last = rows(clone(run, written(table, tmp_path), keys))[-1]
    assert told(run, "note") == [
        "The demonstrations have 80 steps in 8 episodes, with 4 of those held out."
    ]
    assert last["train/accuracy"] > 0.95 > 0.75 > last["eval/accuracy"]
    assert last["eval/loss"] > 3 * last["train/loss"]


def test_a_resume_goes_on_in_mid_epoch_and_epochs_end_exactly(tmp_path):
    file = written(cartpole_table(100), tmp_path)
    keys = {"env.id": "CartPole-v1", "policy.name": "bc", "collect.steps": 32, "eval.every": None}
    keys |= {"stop.epochs": 2.5, "stop.updates": None}
    whole = clone(tmp_path / "whole", file, keys, "ppo")
    parts = clone(tmp_path / "parts", file, keys | {"stop.updates": 2}, "ppo")
    tiltyard.train(None, {"stop.updates": None}, out=parts, resume=True, **LOCAL)
    assert column(whole, "steps") == [64, 128, 192, 225]
    assert column(whole, "train/epoch")[-1] == 2.5
    assert untimed(parts)[2:] == untimed(whole)[2:]


def test_ppo_plays_as_the_clone_until_its_critic_has_warmed_up(cloned, run):
    keys = {"init": cloned, "env.count": 2, "collect.steps": 32, "policy.compiled": False}
    keys |= {"policy.epochs": 1, "policy.critic_warmup": 2, "policy.lr": 0.01, "stop.updates": 1}
    tiltyard.train("ppo", keys, out=run, **LOCAL)  # Its environment is the clone's.
    value = tiltyard.load(run, checkpoint="last").value(SHOWN[0])
    tiltyard.train(None, {"stop.updates": 2}, out=run, resume=True, **LOCAL)
    np.testing.assert_allclose(actions_of(run), actions_of(cloned), atol=1e-4)
    assert tiltyard.load(run, checkpoint="last").value(SHOWN[0]) != value
    assert column(run, "train/action_std") == pytest.approx(
        [clone_start.PPO_KEYS["initial_std"]] * 2
    )
    tiltyard.train(None, {"stop.updates": 3}, out=run, resume=True, **LOCAL)
    assert np.abs(actions_of(run) - actions_of(cloned)).max() > 1e-3


def test_a_new_critic_starts_at_the_level_of_the_rewards_and_a_trained_one_is_kept(tmp_path):
    keys = {"env.id": "CartPole-v1", "env.count": 1, "collect.steps": 4, "stop.updates": 1}
    keys |= {"policy.critic_warmup": 1, "policy.lr": 0, "policy.compiled": False}
    keys |= {"policy.normalise_rewards": False}
    first = train(tmp_path / "first", keys | {"policy.gamma": 0.5}).path
    second = train(tmp_path / "second", keys | {"policy.gamma": 0.6, "init": first}).path
    seen = np.float32([0.1, 1, -0.1, 2])
    # Each step pays 1 and none ends the episode, which is worth 1 / (1 - gamma).
    assert [tiltyard.load(run).value(seen) for run in (first, second)] == pytest.approx([2, 2])


@pytest.mark.parametrize("model", [None, own_model])
def test_the_warm_up_moves_neither_shared_convolutions_nor_a_users_actor(model, tmp_path):
    pictures = np.arange(0, 250, 10, dtype=np.uint8).repeat(36).reshape(-1, 6, 6, 1)
    table = follow_table(len(pictures)).assign(observation=pictures.tolist())
    own = {"policy.model": model, "policy.hidden": [256, 256]} if model else {}  # as by default
    cloned = clone(tmp_path / "bc", written(table, tmp_path), {"env.id": Lamp} | own)
    keys = {"init": cloned, "env.count": 2, "collect.steps": 8, "policy.compiled": False}
    run = tiltyard.train("ppo", keys | {"stop.updates": 1}, out=tmp_path / "ppo", **LOCAL)
    before, after = (tiltyard.load(each).act_batch(pictures) for each in (cloned, run))
    np.testing.assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("policy", ["sac", "td3"])
def test_a_squashed_actor_plays_as_the_clone_from_its_first_step(cloned, run, policy):
    keys = {"init": cloned, "policy.compiled": False, "policy.warmup_steps": 40, "stop.updates": 1}
    tiltyard.train("sac", keys | {"policy.name": policy, "policy.minibatch": 8}, out=run, **LOCAL)
    np.testing.assert_allclose(actions_of(run), Follow.best(SHOWN), atol=0.2)
    assert rows(run)[0]["train/gradient_steps"] == 10
    assert rows(run)[0]["train/mean_return"] > -10  # Random actions get about -25.


def test_ppo_strays_less_under_the_pull(cloned, tmp_path):
    keys = {"init": cloned, "env.count": 2, "collect.steps": 64, "policy.compiled": False}
    keys |= {"policy.critic_warmup": 0, "policy.lr": 0.003, "policy.epochs": 2, "stop.updates": 6}
    keys |= {"policy.entropy_coef": 10, "policy.target_kl": None}  # This widens the deviation.
    keys |= {"policy.minibatch": 64}
    free, pulled = (
        tiltyard.train("ppo", keys | {"policy.bc_coef": coef}, out=tmp_path / str(coef), **LOCAL)
        for coef in (0, 1000)
    )
    first = clone_start.PPO_KEYS["initial_std"]
    widened = [column(run, "train/action_std")[-1] - first for run in (free, pulled)]
    assert abs(widened[1]) < widened[0] / 2


def test_a_clone_trains_on_ray_as_it_does_locally(tmp_path, shared_workers):
    keys = QUICK | {"demonstrations": str(RECORDING), "policy.eval_share": 0.5}
    result = cli("train", "bc", *as_arguments(keys), "--out", tmp_path / "ray")
    assert result.returncode == 0, result.stderr
    assert untimed(tmp_path / "ray") == untimed(clone(tmp_path / "local", RECORDING, keys))


def test_a_resumed_sac_is_still_pulled_towards_the_clone_and_not_towards_itself(cloned, run):
    keys = {"init": cloned, "policy.compiled": False, "policy.warmup_steps": 0, "collect.steps": 10}
    keys |= {"policy.minibatch": 8, "policy.lr": 0.01, "policy.bc_coef": 0, "stop.updates": 1}
    with mock.patch.object(clone_start, "CRITIC_STEPS", 1):
        tiltyard.train("sac", keys, out=run, **LOCAL)
    strayed = np.abs(actions_of(run) - actions_of(cloned)).mean()
    keys = {"policy.bc_coef": 1e4, "policy.lr": 0.003, "stop.updates": 12}
    tiltyard.train(None, keys, out=run, resume=True, **LOCAL)
    assert np.abs(actions_of(run) - actions_of(cloned)).mean() < strayed / 3


def test_stages_hand_on_the_clone_and_its_environment(run):
    keys = QUICK | {"demonstrations": RECORDING}
    recipe = {"stages": ["bc", "ppo"], "policy.compiled": False}
    tiltyard.train(recipe, keys | {"stop.updates": 1, "collect.steps": 8}, out=run, **LOCAL)
    before, after = (RunFolder(run / name).checkpoints.choose("last") for name in ("bc", "ppo"))
    name = "model.actor.layers.1.weight"
    np.testing.assert_array_equal(after.weights[name], before.weights[name])
    assert after.config["policy"]["critic_warmup"] > 0


@pytest.mark.parametrize(
    ("recipe", "keys", "message"),
    [
        ("ppo", {"policy.hidden": [8]}, "do not fit this model"),
        ("ppo", {"policy.normalise_observations": False}, "do not fit this model"),
        ("ppo", {"demonstrations": "steps.parquet"}, "Only policy.name=bc learns from"),
        ("bc", {}, "Give demonstrations="),
    ],
)
def test_what_cannot_follow_a_clone_is_refused(cloned, run, recipe, keys, message):
    with pytest.raises(tiltyard.BadInput, match=message):
        train(run, FOLLOW | {"init": cloned} | keys, recipe)
