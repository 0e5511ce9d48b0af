"""Explanations, of policies whose reasons are known."""

import json

import numpy as np
import pytest
import torch

from tests.running import cli_here
from tests.toy_bundles import altered, arena_bundle, ladder_bundle, on_the_ladder
from tiltyard import BadInput
from tiltyard.monsters.playtest.simulation import load_monster
from tiltyard.monsters.policy.tree_model import TreeDistribution
from tiltyard.monsters.studio.explanation import action_probabilities, explain_state, shapley_values
from tiltyard.monsters.studio.reference import ReferenceData


@pytest.fixture
def explained(tmp_path):
    def of(state, bundle=None):
        (tmp_path / "state.json").write_text(state if isinstance(state, str) else json.dumps(state))
        return explain_state(bundle or ladder_bundle(), str(tmp_path / "state.json"))

    return of


def resting_by(layer, row, bias):
    """A change, after which it rests where that one input is high, and otherwise climbs."""

    def change(described, weights):
        for one in weights.values():
            one[:] = 0
        pooled = len(weights["own.weight"])
        weights[layer][row, 0] = 1
        weights["layer0.weight"][pooled, 0] = layer == "entity.weight"
        weights["layer1.weight"][0, 0] = 1
        weights["layer2.weight"][0, 1], weights["layer2.bias"][1] = bias

    return change


@pytest.mark.parametrize(
    ("change", "state", "feature"),
    [
        (resting_by("layer0.weight", 2, (40, -25)), on_the_ladder(7, 0.75, [3]), "world.wind"),
        (resting_by("layer0.weight", 0, (4, -24)), on_the_ladder(7, 0.75, [3]), "self.height"),
        (resting_by("entity.weight", 1, (4, -8)), on_the_ladder(7, 0.75, [5]), "entity1.distance"),
    ],
)
def test_the_one_feature_that_a_policy_depends_on_is_found(
    explained, tmp_path, change, state, feature
):
    found = explained(state, altered(ladder_bundle(), tmp_path / "planted", change))
    first, *others = found["features"]
    assert (found["action"].startswith("Rest"), first["name"], first["effect"] > 0.05) == (
        True,
        feature,
        True,
    )
    assert (
        all(one["name"].startswith("entity") for one in others)
        if "entity" in feature
        else not others
    )


def test_chances_are_those_of_training_and_effects_add_up():
    reference = ReferenceData(load_monster(arena_bundle()))
    monster, decided = (
        reference.loaded.monster,
        reference.fights[0].inputs().decide(reference.loaded.monster),
    )
    features, masks, actions = decided.features, decided.masks, decided.actions
    logits = np.random.default_rng(0).normal(size=(len(masks), len(monster.outline.tree.nodes)))
    scores = features[:, monster.outline.scores] @ monster.outline.tree.named.T
    given = map(torch.tensor, (np.hstack([logits, scores]), actions, masks))
    logs = TreeDistribution(monster.outline.tree).log_probs_and_entropies(*given)[0]
    found = action_probabilities(monster, logits, features, masks)
    assert found[np.arange(len(masks)), actions] == pytest.approx(logs.exp().numpy())
    assert found.sum(1) == pytest.approx(1)

    states = np.vstack([features[:1], reference.background])
    states[:, monster.outline.scores] = features[0, monster.outline.scores]
    own, *usual = action_probabilities(monster, monster.network.logits(states), states, masks[:1])[
        :, actions[0]
    ]
    each = shapley_values(monster, features[0], masks[0], actions[0], reference.background)
    assert sum(one["effect"] for one in each) == pytest.approx(own - np.mean(usual), abs=2e-3)


def test_rules_clocks_and_difficulty_are_told(explained, tmp_path):
    found = explained(on_the_ladder(wind=0.9))
    (rule,) = found["rules"]
    assert (rule["masked"], rule["score"], len(found["alternatives"])) == (
        ["Climb/Rash/Jump"],
        None,
        3,
    )
    assert [one["source"] for one in found["examples"]] == ["own"] * 3
    assert "r0: never Jump. So." in cli_here("explain", ladder_bundle(), tmp_path / "state.json")

    resting = {"recent": ["rest/sit/stay"], "ticks_left": [3, 0]}
    found = explained(on_the_ladder(level=0, memory=resting))
    assert [one["held"] for one in found["levels"]] == [True, False, False]
    assert [one["held"] for one in found["alternatives"]] == [False, True, True]
    assert found["difficulty"]["held_back"] == ["Climb/Steady/Up", "Climb/Rash/Jump"]
    found = explained(on_the_ladder(20, legal=["Climb", "Down"], memory=resting))
    assert (found["confidence"], found["as_if_free"]) == (1, True)
    assert explained(on_the_ladder(wind=None))["fallback"] == "nan"


def test_a_state_as_people_save_it_is_the_same(explained):
    text = json.dumps(on_the_ladder(2, birds=[4]), indent="\t")
    assert explained("\ufeff" + text.upper().replace("\n", "\r\n")) == explained(json.loads(text))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"self": {"height": 1}}, "lacks world.time, world.wind"),
        (
            on_the_ladder() | {"self": {"hieght": 1}},
            "self.hieght is not a feature. Did you mean height",
        ),
        (on_the_ladder("tall"), "height: 'tall' should be a valid number"),
        (on_the_ladder(legal=["Jmup"]), "Did you mean Jump"),
        (on_the_ladder(legal=[1, 0]), "6 flags"),
        (on_the_ladder(format=2), "newer Tiltyard"),
        ("{", "line 1"),
    ],
)
def test_a_bad_state_is_named(explained, state, message):
    with pytest.raises(BadInput, match=message):
        explained(state)
