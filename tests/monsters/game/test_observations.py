import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.toy_games import (
    DECLARATION,
    JUMP,
    RASH_STAY,
    SIT,
    STAY,
    UP,
    ladder,
    named,
    write_rules,
)
from tiltyard import BadInput
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.scenarios import SettingsSampler


def test_gymnasium_accepts_a_game():
    check_env(ladder(), skip_render_check=True)


@pytest.mark.parametrize("birds", [0, 3, 100])
def test_the_nearest_eight_fill_the_slots_in_order(birds):
    env = ladder(settings={"birds": birds})
    seen = named(env, env.reset(seed=0)[0])
    slots = [[seen[f"entity{n}.{one}"] for one in ("present", "distance")] for n in range(1, 9)]
    assert slots == [[1, n] if n <= birds else [0, 0] for n in range(1, 9)]


def test_the_last_ten_actions_are_summed_up():
    env = ladder(settings={"top": 30}, flat=True)
    env.reset(seed=0)
    for action in [SIT] * 5 + [UP] * 3 + [STAY] * 4:
        seen = named(env, env.step(action)[0])
    shares = [seen[f"recent.{name}"] for name in ("Climb", "Rest", "Up", "Stay", "Down")]
    assert shares == pytest.approx([0.7, 0.3, 0.3, 0.7, 0])
    assert (seen["last.Steady"], seen["last.Sit"], seen["self.height"]) == (1, 0, 3)


def test_each_level_chooses_on_its_own_clock():
    env = ladder()
    env.reset(seed=0)
    offered = [np.flatnonzero(env.step(STAY)[4]["action_mask"]).tolist() for _ in range(7)]
    tactic, intent = [UP, STAY], [UP, STAY, JUMP, RASH_STAY]
    assert offered == [tactic, intent, tactic, intent, tactic, list(range(6)), tactic]


@pytest.mark.parametrize(("seed", "held"), [(0, 5), (1, 4), (5, 0), (6, 5), (2**30 + 1, 5)])
def test_stagger_cuts_only_the_first_hold_of_a_training_fight(seed, held):
    env = ladder(stagger=True)
    env.reset(seed=seed)
    clock = env.unwrapped.outline.features.index("clock.intent")
    left = [round(10 * env.step(STAY)[0][clock]) for _ in range(8)]
    assert (left[0], max(left[1:])) == (held, 5)


def test_a_hard_rule_cuts_a_held_intent_short(tmp_path):
    env = ladder(rules=write_rules(tmp_path, {"when": "world.time >= 1", "never": "Climb"}))
    env.reset(seed=0)
    assert np.flatnonzero(env.step(UP)[4]["action_mask"]).tolist() == [4, 5]


def test_a_vector_plays_the_fights_of_single_environments():
    vector, singles = ladder(3), [ladder() for _ in range(3)]
    seen, _ = vector.reset(seed=5)
    np.testing.assert_array_equal(seen, [env.reset(seed=5 + n)[0] for n, env in enumerate(singles)])
    for _ in range(8):
        seen, rewards, ended, _, info = vector.step([UP] * 3)
        np.testing.assert_array_equal(seen, [env.step(UP)[0] for env in singles])
    assert (ended.all(), rewards[0], info["time_to_kill"][0]) == (True, pytest.approx(1.01), 0.8)
    np.testing.assert_array_equal(vector.step([UP] * 3)[0], [env.reset()[0] for env in singles])


def test_a_fight_that_runs_out_of_time_is_cut_off_with_no_time_to_kill():
    env = ladder()
    env.reset(seed=0)
    *_, (_, _, terminated, truncated, info) = (env.step(SIT) for _ in range(30))
    assert (terminated, truncated, info["success"], info["intent/Rest"]) == (False, True, False, 1)
    assert "time_to_kill" not in info


@pytest.mark.parametrize("saves", [True, False])
def test_a_fight_is_restored_from_its_save_or_by_replay(saves):
    env, other = ladder(saves=saves), ladder(saves=saves)
    env.reset(seed=3)
    for action in (JUMP, JUMP, UP):
        seen, *_, info = env.step(action)
    other.reset(seed=9)
    restored, told = other.restore(env.save())
    np.testing.assert_equal((restored, told["action_mask"]), (seen, info["action_mask"]))
    np.testing.assert_equal([other.step(UP) for _ in range(3)], [env.step(UP) for _ in range(3)])


def test_play_goes_on_after_a_crash_in_which_some_fights_were_beginning():
    env = ladder(2, settings={"top": 2}, flat=True)
    env.reset(seed=0)
    assert env.step([JUMP, UP])[2].tolist() == [True, False]
    env.match.game.game.flaw = "crashes"
    with pytest.warns(UserWarning, match="It fell"):
        seen, _, _, truncated, _ = env.step([STAY, STAY])
    assert truncated.tolist() == [False, True]
    assert [named(env, one)["self.height"] for one in seen] == [0, 1]  # begun, and as last seen
    won = [env.step([UP, UP])[2].tolist() for _ in range(3)]
    assert won == [[False, False], [True, False], [False, True]]


@pytest.mark.parametrize("action", [-1, 6])
def test_an_action_that_the_tree_lacks_is_refused(action):
    env = ladder()
    env.reset(seed=0)
    with pytest.raises(BadInput, match="from 0 to 5"):
        env.step(action)


def test_settings_are_drawn_over_their_whole_span():
    draw = SettingsSampler(read_declaration(DECLARATION), {"TOP": [4, 5]})
    drawn = {tuple(draw("high", seed).values()) for seed in range(200)}
    assert drawn == {(top, birds) for top in (4, 5) for birds in range(4)}


WIDE = ", ".join(f"f{n}: flag" for n in range(70))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("number: [0, 200]", WIDE, "features; the limit is 512"),
        ("distance:", "far:", "line 8: features needs entity.distance"),
        ("[-30, 30]", "[30, -30]", "line 9: height.*should rise"),
        ("Sit: [Stay, Down]", "Sit: [Climb]", "Climb at two levels"),
        ("{top: 2}", "{tip: 2}", "line 23: Unknown setting tip. Did you mean top"),
        ("{top: 2}", "{top: 2.5}", "whole number from 1 to 30"),
        ("{settings: {top: 2}}", "{opponents: [crow]}", "Unknown opponent crow"),
        ("tick_ms", "tick", "line 4: unknown key 'tick'. Did you mean tick_ms"),
        ("format: 1", "format: 2", "needs a newer Tiltyard"),
    ],
)
def test_a_faulty_declaration_is_refused(old, new, cause):
    with pytest.raises(BadInput, match=cause):
        ladder(declaration=DECLARATION.replace(old, new))
