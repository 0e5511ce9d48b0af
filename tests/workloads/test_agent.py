"""What a loaded `Agent` answers beside its best action."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

import tiltyard
from tests.running import ROOT, make_plan, toy, train
from tests.toy_envs import SPACES, Steady
from tiltyard import Agent, BadInput
from tiltyard.runs.folder import RunFolder

DQN = {"policy.name": "dqn", "policy.epsilon": {"start": 1, "end": 0.3, "steps": 10}}


def untrained(keys):
    torch.manual_seed(0)
    return Agent(make_plan(keys).blueprint.eval_mode())


def with_outputs(agent, outputs):
    """Make the default model give these outputs for every observation."""
    last = getattr(agent.model, "actor", None) or agent.model.body
    last.linears[-1].weight.data.zero_()
    last.linears[-1].bias.data = torch.tensor(outputs, dtype=torch.float32)
    return agent


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({}, [1 / 8, 3 / 8, 0, 4 / 8]), (DQN | {"policy.duelling": False}, [0.1, 0.1, 0, 0.8])],
)
def test_samples_follow_the_probabilities_of_the_allowed_actions(keys, expected):
    agent = with_outputs(untrained(toy("Masked") | keys), np.log([1, 3, 9, 4]))
    mask, count = [1, 1, 0, 1], 4000
    assert agent.probabilities({"turn": 0}, mask) == pytest.approx(expected, abs=1e-6)
    batch = {"turn": np.zeros(count, int)}, np.tile(mask, (count, 1))
    shares = np.bincount(agent.act_batch(*batch, deterministic=False)) / count
    assert (shares[2], shares) == (0, pytest.approx(expected, abs=0.03))
    assert set(agent.act_batch(*batch)) == {3}
    with pytest.raises(BadInput, match="Give an action_mask"):
        agent.probabilities({"turn": 0})


def test_dqn_values_the_best_allowed_action_and_sums_over_combinations():
    plain = DQN | {"policy.duelling": False}
    agent = with_outputs(untrained(toy("Masked") | plain), [1, 3, 9, 4])
    assert agent.value({"turn": 0}, [1, 1, 0, 0]) == 3
    with pytest.raises(BadInput, match="best allowed action"):
        agent.value({"turn": 0})

    keys = toy("AnySpaces", observation="scalar", action="choices") | plain
    first, rest = with_outputs(untrained(keys), np.eye(8)[0b101]).probabilities(0.5)
    np.testing.assert_allclose([first, *rest["on"]], [[0.15, 0.85], [0.85, 0.15], [0.15, 0.85]])


def test_continuous_samples_have_the_learned_deviation_and_repeat_with_torchs_seed():
    keys = toy("AnySpaces", observation="scalar", action="unbounded") | {"policy.initial_std": 0.5}
    agent = with_outputs(untrained(keys), [3, -1])

    def draw():
        return agent.act_batch(np.zeros(4000), deterministic=False)

    torch.manual_seed(1)
    first, second = draw(), draw()
    np.testing.assert_allclose([first.mean(0), first.std(0)], [[3, -1], [0.5, 0.5]], atol=0.03)
    torch.manual_seed(1)
    assert (np.array_equal(draw(), first), np.array_equal(second, first)) == (True, False)
    with pytest.raises(BadInput, match="continuous, so none has a probability"):
        agent.probabilities(0.5)


@pytest.mark.parametrize("name", SPACES)
def test_a_batch_in_any_space_acts_as_its_observations_do_alone(name):
    agent, space = untrained(toy("AnySpaces", observation=name, action=name)), SPACES[name]
    space.seed(0)
    listed, batched = [space.sample() for _ in range(3)], batch_space(space, 3)
    alone = [spaces.flatten(space, agent.act(observation)) for observation in listed]
    for observations in (listed, concatenate(space, listed, create_empty_array(space, 3))):
        actions = iterate(batched, agent.act_batch(observations))
        np.testing.assert_allclose([spaces.flatten(space, a) for a in actions], alone, atol=1e-5)
        assert batched.contains(agent.act_batch(observations, deterministic=False))


def test_probabilities_are_nested_as_the_action_is():
    agent = untrained(toy("AnySpaces", observation="scalar"))
    found = with_outputs(agent, np.log([1, 3, 1, 1, 4, 1, 1, 2, 5, 1, 1])).probabilities(0.5)
    np.testing.assert_allclose(found["deep"]["flags"], [[0.25, 0.75], [0.5, 0.5], [0.8, 0.2]], 1e-6)
    assert found["pair"] == (None, pytest.approx([1 / 8, 2 / 8, 5 / 8]))


def test_masks_in_a_batch_and_bad_batches():
    agent, masks = untrained(toy("Masked", where="observation")), np.eye(4, dtype=np.int8)
    listed = [{"turn": 0, "action_mask": mask} for mask in masks]
    for observations in (listed, {"turn": np.zeros(4), "action_mask": masks}):
        assert agent.act_batch(observations, deterministic=False).tolist() == [0, 1, 2, 3]
    assert agent.act_batch(listed, masks[::-1].tolist()).tolist() == [3, 2, 1, 0]
    with pytest.raises(BadInput, match="1 masks for 4 observations"):
        agent.act_batch(listed, [masks[0]])
    with pytest.raises(BadInput, match="Give one to act"):
        agent.act_batch(listed[0])
    with pytest.raises(BadInput, match="a batch to act_batch"):
        agent.act(listed)
    for bad in ([], [listed], None):
        with pytest.raises(BadInput, match=r"one or more observations|does not fit"):
            agent.act_batch(bad)


def test_only_acting_advances_a_memory_and_each_row_of_a_batch_has_its_own():
    keys = toy("AnySpaces", observation="scalar", action="unbounded") | {"policy.model": "lstm"}
    agent = untrained(keys)
    fresh = agent.value(0.5)
    assert agent.value(0.5) == fresh
    first, second = agent.act(0.5), agent.act(0.5)
    assert agent.value(0.5) != fresh
    with pytest.raises(BadInput, match="memory of 1 episode, and was given 2 observations"):
        agent.act_batch([0.5, 0.5])

    agent.reset()
    agent.act_batch([0.5, 0.5], deterministic=False)
    agent.reset([True, False])
    np.testing.assert_allclose(agent.act_batch([0.5, 0.5]), [first, second], atol=1e-7)
    assert np.abs(first - second).max() > 1e-5


class Rich(Steady):
    """Pays 50 a step until a time limit of 4, so its value at a discount of 0.5 is 100."""

    count = 0

    def step(self, action):
        self.count += 1
        return np.ones(1, np.float32), 50.0, False, self.count % 4 == 0, {}


@pytest.mark.parametrize(
    ("recipe", "keys"), [("ppo", {"policy.target_kl": None}), ("dqn", {"policy.warmup_steps": 0})]
)
def test_a_value_is_in_the_environments_units_though_rewards_were_normalised(run, recipe, keys):
    keys = keys | {"env.id": Rich, "policy.gamma": 0.5, "policy.normalise_rewards": True}
    fast = {"policy.lr": 0.01, "stop.updates": 12, "policy.hidden": [8]}
    train(run, keys | fast | ({"policy.target_every": 10} if recipe == "dqn" else {}), recipe)
    for checkpoint in ("best", "last"):
        assert tiltyard.load(run, checkpoint=checkpoint).value([1]) == pytest.approx(100, rel=0.05)


def test_weights_without_the_rewards_scale_take_it_from_the_state_and_resume(run):
    train(run, {"stop.updates": 1})
    exact = tiltyard.load(run).value([1] * 4)
    store = RunFolder(run).checkpoints
    for kind in ("best", "last"):
        saved = store.newest(kind, with_state=True)
        weights = {name: saved.weights[name] for name in saved.weights if "reward" not in name}
        store.save(kind, replace(saved, weights=weights), 1)
    assert tiltyard.load(run).value([1] * 4) == exact != 0
    assert np.isfinite(tiltyard.load(ROOT / "tests/fixtures/format-1/ppo").value([1] * 4))

    earlier = tiltyard.load(run)
    train(run, {"stop.updates": 2}, resume=True)
    with pytest.warns(UserWarning, match="approximate: the weights are of update 1"):
        earlier.value([1] * 4)
    agent, observation = tiltyard.load(run, checkpoint="last"), [0.1, 1, 0.1, -1]
    assert np.isfinite(agent.value(observation))
    logits, _ = agent.model(agent.features(observation))
    assert logits.softmax(1)[0].tolist() == pytest.approx(agent.probabilities(observation))


def test_a_policy_that_lacks_a_method_is_told_which():
    class Plain(tiltyard.EvalMode):
        def act(self, observations, masks):
            return np.zeros((len(observations), 1))

    mode = make_plan({}).blueprint.eval_mode()
    agent = Agent(Plain(mode.config, mode.spaces, mode.network, mode.rng))
    asked = {
        "sample": lambda observation: agent.act(observation, deterministic=False),
        "values": agent.value,
        "probabilities": agent.probabilities,
    }
    for method, ask in asked.items():
        with pytest.raises(BadInput, match=rf"Plain, has no method {method}\(observations, masks"):
            ask([0] * 4)
