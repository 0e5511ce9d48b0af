"""The verifier, on the ladder, where a step lasts two ticks."""

import json
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toy_games import ladder, write_rules
from tests.toy_monsters import ladder_world
from tiltyard import BadInput
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.moves import FIELDS
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.policy.verifier import StepVerifier, check_replies, episode_reward
from tiltyard.tasks.interface import Episode, Problem, Reply

ROW = np.array([0])


def step(path="Climb/Steady/Up/Stay", height="up", **changes):
    intent, *params = path.split("/")
    named = dict(zip(("tactic", "execution", "otherwise"), params, strict=True))
    values = intent, "nearest", named, {"holds": 1}, {}, {"self.height": height}
    action = dict(zip(FIELDS, values, strict=True)) | changes
    return f"<think>So.</think><action>{json.dumps(action)}</action>"


@pytest.fixture(scope="module")
def briefing(tmp_path_factory):
    rules = write_rules(tmp_path_factory.mktemp("rules"), {"never": "Down"})
    lore = write_rules(tmp_path_factory.mktemp("lore"), {"avoid": "Rest", "reason": "It is keen."})
    return GamePrompter(ladder_world(rules, lore))


@pytest.mark.parametrize(
    ("reply", "fault", "why"),
    [
        (step(), None, ""),
        ("Up, I think.", "schema", "Reply as <think>"),
        (step("Climb/Steady/Upp/Stay"), "schema", "Did you mean Up?"),
        (step(timing={"holds": 99}), "schema", "from 1 to 4"),
        (step("Rest/Sit/Down/Stay"), "rules", "against the rule r0, never Down"),
        (step("Rest/Sit/Stay/Down", "same"), "character", "It is keen."),
        (step(height="down"), "state", 'self.height is "up"'),
    ],
)
def test_it_says_why_a_step_fails_and_leaves_the_fight_as_it_was(briefing, reply, fault, why):
    with closing(StepVerifier(briefing)) as verifier:
        fights = verifier.begin([briefing.spec.scenario(0)])
        before = fights.features.copy()
        (finding,) = verifier.check(fights, ROW, [reply])
        assert (finding.fault, why in finding.why) == (fault, True)
        assert (fights.features == before).all()


_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.sampled_from([name for name in FIELDS if name != "metadata"]), _JSON)
def test_any_junk_in_a_field_is_a_fault_of_the_schema(briefing, name, junk):
    features, masks = np.zeros((1, len(briefing.spec.outline.features))), np.ones((1, 6), bool)
    assert check_replies(briefing, [step(**{name: junk})], features, masks)[0].fault == "schema"


@pytest.mark.parametrize("saves", [True, False])
def test_looking_ahead_gives_what_each_move_would_gain(saves):
    """Two ticks of the move, and then eighteen of the script, at 0.01 a rung."""
    briefing = GamePrompter(ladder_world(saves=saves))
    with closing(StepVerifier(briefing)) as verifier:
        fights = verifier.begin(
            [briefing.spec.scenario(0)._replace(settings={"top": 30, "birds": 0})]
        )
        fights.play(ROW, np.array([0]), np.array([1]))
        gains = verifier.lookahead.gains(fights, ROW, np.ones((1, 6), bool))
    assert gains[0] == pytest.approx([0.20, 0.18, 0.22, 0.18, 0.18, 0.16])


def test_an_episode_earns_its_success_less_its_violations_and_worse_moves(briefing):
    assert episode_reward(False, 3, 2) == pytest.approx(-0.4)
    replies = iter(["No.", step("Rest/Sit/Down/Stay"), step("Rest/Sit/Stay/Down"), step(), step()])
    with closing(GameTask(briefing, None).open()) as task:
        problem = Problem(task.fights([0])[0])
        episode = Episode(problem, task.prompt(problem))
        assert "Lore: avoid Rest" in episode.prompt[0]["content"]
        while not episode.replies or task.next_prompts([episode])[0]:
            episode.replies.append(Reply(next(replies), [], False))
        (score,) = task.score_outcomes([episode])
    assert score.reward == pytest.approx(1 - 2 * 0.1 - 0.05)
    assert (score.metrics["violation_rate"], score.metrics["worse_rate"]) == (2 / 5, 1 / 5)


def test_scenarios_set_every_fight_in_training_and_in_planning(tmp_path):
    path = tmp_path / "scenarios.yaml"
    path.write_text(
        "places: {shed: {top: 3}, tower: {top: 20}}\ndifficulties: {calm: {birds: 0}, wild: "
        "{birds: 5}}\nscenarios:\n  - {place: Shed}\n  - {place: tower, difficulty: wild}\n"
    )
    env, seen = ladder(scenarios=path), set()
    for seed in range(30):
        env.reset(seed=seed)
        seen.add(tuple(env.match.game.game.fights[0, 3:]))
    assert seen == {(3, 0), (3, 5), (20, 5)}
    path.write_text(path.read_text().replace("place: tower", "place: towr"))
    with pytest.raises(BadInput, match=r"line 5.*Did you mean tower"):
        ladder(scenarios=path)
