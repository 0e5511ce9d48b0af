"""The fast path of a game's network against autograd, which defines its result."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.policies.test_kernels import assert_same_update, both_paths
from tests.running import Roles, make_plan
from tests.toy_games import LADDER
from tiltyard.learner.learner import Learner
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.distil import DISTIL, DistilConfig
from tiltyard.monsters.policy.kernels.passes import BLOCK, Steps, TreePasses
from tiltyard.policies.blueprint import Blueprint

BIRDS = LADDER | {"env.kwargs.settings": {"birds": [0, 10]}}
CASES = {
    "arena": {
        "env.id": "tiltyard/Arena-v0",
        "env.kwargs.lesson": "full_game",
        "env.count": 20,
        "policy.hidden": [96, 96],
        "policy.activation": "relu",
        "policy.minibatch": 2 * BLOCK,
    },
    "no entities": LADDER | {"env.kwargs.lesson": "low", "policy.entropy_coef": 0.5},
    "flat": BIRDS | {"env.kwargs.flat": True, "policy.hidden": [70, 9, 33]},
    "clipped": BIRDS | {"policy.value_clip": 0.05, "policy.clip": 0.01, "policy.kl_coef": 0.7},
    "held to its start": BIRDS | {"policy.start_kl_coef": 2, "policy.lr": 3e-3},
    "warm start": BIRDS | {"policy.critic_warmup": 1, "policy.bc_coef": 1},
}


@pytest.mark.parametrize("case", CASES)
def test_updates_equal_autograd_s(case):
    fast, plain = both_paths({"policy.adam_epsilon": 1e-5} | CASES[case])
    assert (bool(fast.learner._mode._kernel), plain.learner._mode._kernel) == (True, None)
    for _ in range(3):
        assert_same_update(fast, fast.learner, plain.learner)


def test_either_path_resumes_the_other_s_state():
    fast, plain = both_paths({"policy.adam_epsilon": 1e-5} | CASES["held to its start"])
    for source, other in ((fast, plain), (plain, fast)):
        source.update()
        weights, state = source.learner.broadcast().weights, source.learner.state(2**30)
        resumed = [Learner(one.plan.blueprint, "cpu", 0, weights, state) for one in (source, other)]
        assert_same_update(source, *resumed)


def test_a_student_s_updates_equal_autograd_s():
    roles = Roles(BIRDS)
    segment, spaces = roles.collect()[1], roles.plan.blueprint.policy.spaces
    labels = np.where(segment.actions[:, :, 0] == 1, -1, segment.actions[:, :, 0]).astype(int)
    segment = replace(segment, columns={"label": labels, "asked": segment.valid})
    results = []
    for compiled in (True, False):
        torch.manual_seed(0)
        config = DistilConfig(teacher="", minibatch=40, epochs=2, compiled=compiled)
        learner = Learner(Blueprint(DISTIL(config, spaces), None), "cpu", 0, None, {})
        assert bool(learner._mode._passes) == compiled
        results.append([learner.learn({"lr": 1e-3}, segment) for _ in range(2)])
    for ours, theirs in zip(*results, strict=True):
        assert ours == pytest.approx(theirs, rel=2e-3, abs=2e-5)


def test_an_evaluation_scores_as_torch_s_does():
    fast, plain = both_paths(BIRDS | {"eval.episodes": 8})
    fast.update()
    evaluators = [one.plan.evaluator().build(cancelled=lambda: False) for one in (fast, plain)]
    assert [bool(one._mode.network._passes) for one in evaluators] == [True, False]
    ours, theirs = (one.evaluate(fast.learner.broadcast()) for one in evaluators)
    assert ours == theirs


def test_a_network_with_no_hidden_layer_learns_in_torch():
    roles = Roles(BIRDS | {"policy.hidden": []})
    assert (roles.update()["grad_norm"] > 0, roles.learner._mode._kernel) == (True, None)


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([1, 20, 32, 96, 128]), min_size=1, max_size=3),
    st.sampled_from(["tanh", "relu"]),
    st.sampled_from([1, 2, 17, BLOCK + 1]),
    st.sampled_from([0, 0.3, 1]),
)
def test_choices_and_gradients_of_any_shape_equal_torch_s(hidden, activation, rows, density):
    """Entities lie in any slots, and rules give scores. At density 0 no row has a choice."""
    torch.manual_seed(rows)
    keys = {"policy.hidden": hidden, "policy.activation": activation}
    network, rng = make_plan(LADDER | keys).blueprint.network(), np.random.default_rng(rows)
    outline = network.model.outline
    network.model.actor.linears[-1].weight.data.normal_(std=0.5)
    features = rng.standard_normal((rows, len(outline.features)), np.float32)
    features *= rng.random(features.shape) < 0.6
    features[:, outline.entities][:, :: outline.entity_width] = rng.random((rows, SLOTS)) < density
    masks = rng.random((rows, 6)) < density
    masks[np.arange(rows), rng.integers(6, size=rows)] = True

    passes = TreePasses(network)
    for seed in (None, 1):
        ours, theirs = (seed and np.random.default_rng(seed) for _ in range(2))
        paths, log_probs = passes.choose(features, masks, ours)
        with torch.no_grad():
            actions, expected = network.choose(features, masks, theirs)
        assert paths.tolist() == actions[:, 0].tolist()
        np.testing.assert_allclose(log_probs, expected, atol=1e-4)

    outputs, values = network(torch.tensor(features))
    logs, entropies = network.log_probs_and_entropies(outputs, *map(torch.tensor, (actions, masks)))
    sets, weigh = (
        masks & (rng.random((rows, 6)) < 0.4),
        network.distribution.log_probs_and_entropies,
    )
    each = [weigh(outputs, torch.full([rows], path), torch.tensor(masks))[0] for path in range(6)]
    of_sets = torch.stack(each, 1).masked_fill(torch.tensor(~sets), -1e9).logsumexp(1)
    of_sets = of_sets * torch.tensor(sets.any(1))
    slopes, steps = rng.standard_normal((3, rows), np.float32) / rows, Steps(features, masks, paths)
    loss = (torch.stack([logs, values, of_sets]) * torch.tensor(slopes)).sum()
    (loss + 0.3 * entropies.mean()).backward()
    for block in passes.forward(steps, np.arange(rows)):
        found = passes.set_log_probs(steps, block.rows, sets[block.rows])
        np.testing.assert_allclose(found, of_sets.detach()[block.rows], atol=1e-4)
        at_log_probs, at_values, at_sets = (one[block.rows] for one in slopes)
        passes.backward(at_log_probs, 0.3 / rows, at_values, at_sets)
    np.testing.assert_allclose(passes.values(features), values.detach(), atol=1e-4)
    for name, parameter in network.model.named_parameters():
        found = passes.flat.view(parameter, passes.flat.gradients)
        np.testing.assert_allclose(found, parameter.grad, rtol=1e-3, atol=1e-5, err_msg=name)
