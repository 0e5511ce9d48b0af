import math

import numpy as np
import pytest
import torch

from tests.running import make_plan
from tests.toy_games import JUMP, LADDER, SIT, UP, ladder, write_rules
from tiltyard import Agent
from tiltyard.monsters.game.outline import SLOTS, ActionTree
from tiltyard.monsters.policy.tree_model import TreeDistribution

TREE = ladder().outline.tree
# Climb, Rest; Steady, Rash, Sit; then the six paths.
ODDS = torch.tensor([[3.0, 1, 1, 4, 9, 1, 1, 2, 6, 1, 9]])


def outputs(odds=ODDS, scores=(0,) * 6):
    return torch.cat([odds.log(), torch.tensor([scores])], 1)


def chances(mask, tree=TREE, **given):
    logs, _ = TreeDistribution(tree).log_probs_and_entropies(
        outputs(**given).expand(6, -1), torch.arange(6), torch.tensor([mask] * 6, dtype=torch.bool)
    )
    return logs.exp().numpy() * mask


def test_a_path_is_as_likely_as_its_three_choices():
    expected = [0.75 * 0.2 * 0.5] * 2 + [0.75 * 0.8 * 0.25, 0.75 * 0.8 * 0.75, 0.025, 0.225]
    assert chances([1] * 6) == pytest.approx(expected)


def test_each_level_is_masked_before_it_chooses():
    # Rash is shut, and all its share goes to Steady: none of it to Rest.
    assert chances([1, 0, 0, 0, 1, 1]) == pytest.approx([0.75, 0, 0, 0, 0.025, 0.225])


def test_a_score_draws_the_levels_above_only_while_its_action_is_allowed():
    down = [0, 0, 0, 0, 0, math.log(3)]
    assert chances([1] * 6, scores=down)[4:] == pytest.approx([0.5 / 28, 0.5 * 27 / 28])
    assert chances([1, 1, 1, 1, 1, 0], scores=down)[4] == pytest.approx(0.25)
    # Avoiding one execution does not put it off the whole intent.
    assert chances([1] * 6, scores=[0, 0, 0, 0, 0, -math.log(9)])[4:] == pytest.approx([0.125] * 2)


def test_a_flat_tree_is_one_choice():
    flat, odds = ActionTree(TREE.paths, flat=True), torch.tensor([[1.0, 2, 3, 4, 5, 6]])
    assert chances([1, 0, 1, 0, 0, 1], flat, odds=odds) == pytest.approx([0.1, 0, 0.3, 0, 0, 0.6])


def test_a_level_that_is_held_gets_no_credit():
    def credited(mask):
        logits = outputs().requires_grad_()
        log, entropy = TreeDistribution(TREE).log_probs_and_entropies(
            logits, torch.tensor([UP]), torch.tensor([mask], dtype=torch.bool)
        )
        (log + entropy).sum().backward()
        return np.flatnonzero(logits.grad[0].abs() > 1e-9).tolist(), entropy.item()

    assert credited([1, 1, 0, 0, 0, 0]) == ([5, 6], pytest.approx(math.log(2)))
    assert credited([1, 1, 1, 1, 0, 0])[0] == [2, 3, 5, 6]
    assert credited([1] * 6)[0] == [0, 1, 2, 3, 5, 6]


def test_the_sampler_draws_what_the_learner_weighs():
    mask, scores, count = [1, 1, 0, 1, 0, 1], [0, -1, 5, 1, 0, 0.5], 20_000
    logits, masks = outputs(scores=scores).numpy().repeat(count, 0), np.array([mask] * count, bool)
    paths, logs = TreeDistribution(TREE).choose(logits, masks, np.random.default_rng(0))
    assert np.bincount(paths) / count == pytest.approx(chances(mask, scores=scores), abs=0.01)
    assert np.exp(logs) == pytest.approx(chances(mask, scores=scores)[paths], rel=1e-5)


def test_the_order_of_entities_and_what_empty_slots_hold_do_not_matter():
    model = make_plan(LADDER).blueprint.network().model
    seen = torch.tensor(ladder(settings={"birds": 3}).reset(seed=0)[0])[None]
    shuffled, moved = seen.clone(), seen.clone()
    slots = shuffled[0, model.outline.entities].view(SLOTS, -1)
    slots[:] = slots[[5, 2, 7, 0, 3, 4, 1, 6]]
    slots[0, 1:] = 99
    moved[0, 1] = 150
    torch.testing.assert_close(model(shuffled), model(seen))
    assert model(moved)[1] != model(seen)[1]
    assert model(torch.zeros_like(seen))[0].isfinite().all()


@pytest.mark.parametrize(("weight", "expected"), [({}, SIT), ({"weight": 1}, JUMP)])
def test_no_habit_outweighs_a_soft_rule_of_the_default_weight(tmp_path, weight, expected):
    mode = make_plan(LADDER).blueprint.eval_mode()
    bias = list(mode.network.model.actor.parameters())[-1]
    seen, info = ladder(rules=write_rules(tmp_path, {"prefer": "Sit"} | weight)).reset()
    with torch.no_grad():
        bias[:] = torch.tensor([50, -50, 0, 5, 0, 0, 0, 5, 0, 5, 0])
        assert mode.act(seen[None], info["action_mask"][None]).item() == expected


def test_an_agent_samples_paths_by_its_probabilities():
    torch.manual_seed(0)
    agent, (seen, info) = Agent(make_plan(LADDER).blueprint.eval_mode()), ladder().reset()
    list(agent.model.actor.parameters())[-1].data.normal_()
    mask = np.array(info["action_mask"], bool) & (np.arange(6) != 1)
    drawn = agent.act_batch(np.tile(seen, (2000, 1)), np.tile(mask, (2000, 1)), deterministic=False)
    shares = np.bincount(drawn, minlength=6) / 2000
    assert agent.probabilities(seen, mask) == pytest.approx(shares, abs=0.04)
    assert agent.value(seen) == pytest.approx(agent.model(agent.features(seen))[1].item())
