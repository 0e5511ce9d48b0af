"""SAC and TD3: their formulas, what `init` and a resume keep, and what they refuse."""

import runpy
import sys

import gymnasium
import numpy as np
import pytest
import torch
from torch import distributions, nn

import tiltyard
from tests.running import ROOT, Roles, column, make_plan, toy, train
from tiltyard.core import references
from tiltyard.policies import registry
from tiltyard.policies.kernels.twin_critics import CriticBatch
from tiltyard.policies.networks.squashed import squashed_sample

SMALL = {
    "env.id": "Pendulum-v1",
    "collect.steps": 8,
    "policy.hidden": [32, 32],
    "policy.minibatch": 32,
    "policy.warmup_steps": 32,
    "policy.replay_size": 10_000,
}
USERS = ROOT / "tests/fixtures/users-sac"
both = pytest.mark.parametrize("name", ["sac", "td3"])


class Aim(gymnasium.Env):
    """One step, which pays 10 for the action 3 + 2 * observation, and less for any other."""

    observation_space = gymnasium.spaces.Box(-0.5, 0.5, (1,))
    action_space = gymnasium.spaces.Box(1, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, 10 - 4 * float(action[0] - 3 - 2 * self.seen[0]) ** 2, True, False, {}


def one_output(spaces):
    return nn.Linear(spaces.observation.size, 1)


def set_outputs(mlp, *outputs):
    nn.init.zeros_(mlp.linears[-1].weight)
    mlp.linears[-1].bias.data[:] = torch.tensor(outputs)


def test_a_squashed_sample_has_the_density_of_torch_s_distributions():
    outputs, noise = torch.tensor([[0.3, -1, -0.5, 0.2]]), torch.tensor([[1.5, -0.4]])
    actions, log_probs = squashed_sample(outputs, noise)
    normal = distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(log_probs, squashed.log_prob(actions).sum(1))
    # Where tanh rounds to 1, the logarithm of its slope is log 4 - 2 * 30.
    _, far = squashed_sample(torch.tensor([[30.0, 0]]), torch.zeros(1, 1))
    assert far.item() == pytest.approx(60 - np.log(4) - np.log(2 * np.pi) / 2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"policy.name": "td3"}, 3), ({"policy.name": "sac", "policy.entropy_coef": 2}, 4.8379)],
)
def test_a_next_state_is_worth_the_lower_target_and_for_sac_its_entropy(keys, expected):
    mode = Roles(SMALL | keys).learner._mode
    set_outputs(mode.network.model, *[0.0] * mode.network.outputs_per_action)
    for critic, value in zip(mode.targets["critics"], (5.0, 3.0), strict=True):
        set_outputs(critic.body, value)
    batch = CriticBatch(*[None] * 4, torch.zeros(1, 3), None, None, torch.zeros(1, 1))
    assert mode.next_values(batch).item() == pytest.approx(expected, abs=1e-4)  # 3 + log(2 pi)


@pytest.mark.parametrize(("target", "sign"), [(-5, -1), (5, 1)])
def test_the_temperature_moves_the_entropy_towards_its_target(target, sign):
    roles = Roles(SMALL | {"policy.name": "sac", "policy.target_entropy": target})
    assert np.sign([roles.update() for _ in range(2)][-1]["entropy_coef"] - 1) == sign


def test_td3_s_actor_and_targets_wait_for_the_delay():
    keys = {"policy.name": "td3", "policy.policy_delay": 3, "policy.replay_ratio": 1 / 32}
    roles = Roles(SMALL | keys | {"policy.warmup_steps": 0})
    mode, moved = roles.learner._mode, []
    parts = mode.network.critics, mode.network.model, *mode.targets.values()
    for _ in range(3):
        before = [next(part.parameters()).clone() for part in parts]
        roles.update()
        moved.append(
            [not next(p.parameters()).equal(b) for p, b in zip(parts, before, strict=True)]
        )
    assert moved == [[True, False, False, False]] * 2 + [[True] * 4]


@pytest.mark.parametrize(("buffer", "deviation"), [(None, 3**-0.5), ("steps", 0.1)])
def test_only_a_new_actor_acts_at_random(buffer, deviation):
    roles = Roles(SMALL | {"policy.name": "td3", "collect.steps": 100})
    set_outputs(roles.learner._network.model, 0.0)
    if buffer:
        getattr(roles.learner._network, buffer).fill_(1)
    assert roles.collect()[1].actions.std() == pytest.approx(deviation, rel=0.1)


@both
def test_it_learns_and_init_goes_on_with_the_critics(tmp_path, name):
    keys = SMALL | {"env.id": f"{__name__}:Aim", "eval.episodes": 16, "policy.lr": 3e-3}
    own = {"policy.normalise_rewards": True, "stop.updates": 40}
    first = train(tmp_path / "first", keys | own, name).path
    agent, seen = tiltyard.load(first), np.float32([0.25])
    assert agent.act(seen) == pytest.approx([3.5], abs=0.2)
    assert agent.value(seen) == pytest.approx(10, abs=0.5)
    drawn = [agent.act(seen, deterministic=False)[0] for _ in range(30)]
    assert (np.mean(drawn), np.std(drawn) > 0.05) == (pytest.approx(3.5, abs=0.3), True)

    second = train(tmp_path / "second", keys | {"init": first, "stop.updates": 2}, name).path
    assert column(second, "train/mean_return")[0] > 9  # Random actions would get about 3.
    assert column(second, "train/gradient_steps")[-1] == 40 * 32
    assert tiltyard.load(second).value(seen) == pytest.approx(10, abs=1.5)


@both
@pytest.mark.parametrize("keys", [toy("AnySpaces", observation="pixels", action="matrix"), {}])
def test_images_and_a_user_s_own_actor_learn_by_autograd(name, keys):
    width = 2 if name == "sac" else 1
    own = {"policy.model": lambda spaces: nn.Linear(spaces.observation.size, width)}
    roles = Roles(SMALL | {"policy.name": name, "policy.replay_ratio": 0.1} | (keys or own))
    before = roles.learner.broadcast().weights
    roles.update(), roles.update()
    after, names = roles.learner.broadcast().weights, roles.learner._parameter_names
    assert [each for each in names if np.array_equal(before[each], after[each])] == []


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env.id": "CartPole-v1"}, "SAC needs continuous actions.* Use ppo or dqn"),
        (toy("AnySpaces", action="unbounded"), "Give the action space finite bounds"),
        ({"policy.model": one_output}, r"log deviation for each, shaped \(2, 2\)"),
    ],
)
def test_what_it_cannot_learn_is_refused(keys, cause):
    with pytest.raises(tiltyard.BadInput, match=cause):
        make_plan(SMALL | {"policy.name": "sac"} | keys)


def test_a_user_s_own_sac_works_by_its_module_and_by_its_registered_name(tmp_path, monkeypatch):
    keys = {"stop.updates": 2, "policy.warmup_steps": 100, "policy.replay_ratio": 0.02}
    try:
        runs = [train(tmp_path / "module", keys | {"env.id": "Pendulum-v1"}, USERS / "sac.yaml")]
        assert tiltyard.load(runs[0].path).act(np.zeros(3)).shape == (1,)
    finally:
        sys.modules.pop("sac", None)
    whole = tiltyard.train

    def briefly(recipe, given):
        runs.append(whole(recipe, given | keys, out=tmp_path / "name", local=True, quiet=True))

    monkeypatch.setattr(tiltyard, "train", briefly)
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(references, "_registered", {})
    runpy.run_path(str(USERS / "sac.py"), run_name="__main__")
    assert [column(run.path, "train/temperature")[-1] < 1 for run in runs] == [True, True]
