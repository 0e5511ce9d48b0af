"""The runtime, held to training's own abstraction, rules, clocks and network."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiltyard
from tests.toy_bundles import (
    altered,
    arena_bundle,
    ladder_bundle,
    on_the_ladder,
    runtime_of,
    setup_of,
    sitting,
)
from tests.toy_games import JUMP, SIT
from tiltyard.monsters.game.match import Match
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.runtime import Runtime

RUBBISH = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["height", "wind", "time", "distance"]), inner)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def both():
    return setup_of(ladder_bundle()), Monster.of(Bundle.read(ladder_bundle()))


@pytest.fixture
def runtime():
    return runtime_of(ladder_bundle())


def test_it_sees_masks_and_chooses_exactly_as_training_does(tmp_path):
    def boundless(described, weights):
        described["bounds"] = (np.ones_like(described["bounds"]) * [[-1e9], [1e9]]).tolist()

    class Unstaggered(Monster):
        def decide(self, npcs, *others):
            npcs["serial"] = 0
            return super().decide(npcs, *others)

    setup, monster = (
        setup_of(arena_bundle()),
        Unstaggered.of(Bundle.read(altered(arena_bundle(), tmp_path / "bundle", boundless))),
    )
    runtime, trained = Runtime(monster), tiltyard.load(arena_bundle() / "origin")._mode
    npcs, cornered = [runtime.begin() for _ in range(32)], 0
    with closing(setup.source.open(32)) as game:
        match = Match(game, setup.match_config)
        match.begin(range(32))
        while not len(match.over):
            actions, view = runtime.decide(npcs, *match.raw_state), match.observation
            np.testing.assert_array_equal(runtime.last.features, view.features)
            np.testing.assert_array_equal(runtime.last.masks, view.masks)
            with torch.no_grad():
                np.testing.assert_array_equal(actions, trained.act(view.features, view.masks)[:, 0])
            np.testing.assert_array_equal(runtime.last.violates, view.rules_conflict)
            cornered += view.rules_conflict.sum()
            match.step(actions)
    assert (match.statistics.steps.min() > 30, cornered > 0) == (True, True)


@given(birds=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=12))
def test_the_nearest_entities_are_trainings_in_whatever_order_they_come(both, birds):
    state = tiltyard.GameState(
        np.zeros((2, 3), np.float32),
        np.float32(birds * 2).reshape(-1, 2),
        np.int32([len(birds)] * 2),
    )
    setup, monster = both
    np.testing.assert_array_equal(
        monster.encoder.encode(*state).features, setup.observer.abstraction.observe(state)
    )


def test_a_crowd_changes_its_mind_over_all_the_ticks_of_a_hold(tmp_path):
    def flat_footed(described, weights):
        described["holds"] = [6, 6, 6, 6, 6]

    runtime = runtime_of(altered(ladder_bundle(), tmp_path / "bundle", flat_footed))
    states = {runtime.begin(): on_the_ladder() for _ in range(60)}
    runtime.act(states)
    runtime.load(altered(tmp_path / "bundle", tmp_path / "lazy", sitting))
    resting = [
        sum(one.startswith("Rest") for one in runtime.act(states).values()) for _ in range(6)
    ]
    assert resting == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (on_the_ladder(height=float("nan")), "nan"),
        (on_the_ladder(birds=[1, float("inf")]), "nan"),
        (on_the_ladder(height=None), "nan"),
        (on_the_ladder() | {"world": {"time": 0}}, "missing"),
        (on_the_ladder(birds=["near"]), "missing"),
        (on_the_ladder(height=1e6, wind=0.9), "far"),
        (on_the_ladder(birds=[190], wind=0.9), "far"),
    ],
)
def test_the_script_acts_for_one_npc_within_the_rules_and_that_is_counted(runtime, state, cause):
    troubled, sound = runtime.begin(), runtime.begin()
    chosen = runtime.act({troubled: state | {"legal": ["Jump", "Down"]}, sound: on_the_ladder()})
    assert chosen == {troubled: "Rest/Sit/Down", sound: "Climb/Rash/Jump"}
    assert {name: count for name, count in runtime.fallbacks.items() if count} == {cause: 1}


def test_past_its_deadline_the_script_acts():
    runtime = runtime_of(ladder_bundle(), deadline_ms=0)
    most_used = Monster.of(Bundle.read(ladder_bundle())).described["fallback"][0]
    chosen = runtime.act({runtime.begin(): on_the_ladder()}).popitem()[1]
    assert chosen == runtime.actions[most_used]
    assert chosen.startswith("Climb/")
    assert runtime.fallbacks["deadline"] == 1


def test_the_validator_refuses_what_comes_of_weights_that_are_no_numbers(tmp_path):
    def spoiled(described, weights):
        weights["layer0.bias"][0] = np.nan

    runtime = runtime_of(altered(ladder_bundle(), tmp_path / "bundle", spoiled))
    assert runtime.act({runtime.begin(): on_the_ladder(legal=["Sit"])}).popitem()[1][:4] == "Rest"
    assert runtime.fallbacks["invalid"] == 1


@given(
    st.fixed_dictionaries({}, optional=dict.fromkeys(["self", "world", "entities"], RUBBISH)),
    RUBBISH,
)
def test_whatever_the_state_a_legal_action_comes(state, other):
    runtime, legal = runtime_of(ladder_bundle()), np.arange(6) == SIT
    npc = runtime.begin()
    assert (
        runtime.act({npc: state | {"legal": legal}, "stranger": other})[npc] == runtime.actions[SIT]
    )
    assert runtime.decide([npc, -3], other, [legal, legal]).tolist() == [SIT, SIT]
    assert runtime.decide([npc], state, other).tolist() in ([-1], [JUMP], [0])


def test_an_old_number_is_not_a_newer_npcs_and_any_remark_is_logged():
    runtime = runtime_of(ladder_bundle(), telemetry=(fights := []).append)
    runtime.end(old := runtime.begin(), "won", rating="4", broken=KeyError("floor"))
    new = runtime.begin()
    runtime.end(old, "won")
    assert runtime.act({new: on_the_ladder(legal=["dance", "down"])}) == {new: "Rest/Sit/Down"}
    assert [(one["rating"], one["broken"]) for one in fights] == [(4, "'floor'")]
    assert not any(runtime.fallbacks.values())


def test_with_nothing_legal_there_is_no_action_and_the_others_go_on(runtime):
    stuck, free = runtime.begin(), runtime.begin()
    chosen = runtime.act(
        {stuck: on_the_ladder(birds=[1], legal=[]), free: on_the_ladder(birds=[2])}
    )
    assert chosen == {stuck: None, free: "Climb/Rash/Jump"}
    assert runtime.act({}) == {}


def test_a_fight_becomes_a_line_of_telemetry_with_no_torch_ray_or_numba(tmp_path):
    program = f"""
import sys
from tiltyard.runtime import Player, Runtime
runtime = Runtime({str(ladder_bundle())!r}, any_signer=True, telemetry={str(tmp_path)!r})
npc = runtime.begin(Player("robin"), level=1)
for state in {[on_the_ladder(0, birds=[1, 2]), on_the_ladder(2, birds=[3]), {}]}:
    runtime.act({{npc: state}})
runtime.end(npc, "won", rating=4)
assert not sys.modules.keys() & {{"torch", "ray", "numba", "gymnasium", "pydantic"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    fight = json.loads(text := next(tmp_path.iterdir()).read_text())
    assert (fight["time_to_kill"], fight["rating"], fight["fallbacks"]["missing"]) == (0.3, 4, 1)
    assert (fight["state"]["self.height"], fight["state"]["entity.distance"]) == (1, 2.25)
    assert 0 < fight["latency_ms"] <= fight["most_latency_ms"]
    assert "robin" not in text
