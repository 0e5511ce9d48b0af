import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.toy_bundles import ladder_bundle, on_the_ladder, runtime_of, setup_of
from tiltyard.monsters.bundles.game_setup import mean_scores
from tiltyard.monsters.runtime.difficulty import DIFFICULTY_FIELDS, Difficulty, Player

TABLES = {"targets": {"easy": 0.8, "hard": 0.2}, "strengths": [-4, 0, 2], "slowest_ticks": 6}
DIFFICULTY = Difficulty({"difficulty": TABLES | {"turn": 37, "aggressive": [0], "risky": [1]}}, 3)


def test_a_level_and_a_step_of_skill_by_hand():
    player = Player("ana", 0.5, skill=1)
    assert DIFFICULTY.level(player) == 750
    assert DIFFICULTY.level(Player("bo", "Easy")) == round(500 - 125 * np.log(4))
    DIFFICULTY.record(player, won=True)
    assert (player.skill, player.fights) == (pytest.approx(1 + 1.2 * 0.5), 1)


@pytest.mark.parametrize("setting", ["easy", "hard"])
@pytest.mark.parametrize("talent", [-1, 0.5])
def test_wins_settle_at_the_target_though_the_curve_is_wrong_for_the_player(setting, talent):
    player, rng, wins = Player("ana", setting), np.random.default_rng(0), []
    for _ in range(400):
        wins.append(rng.logistic() < talent - 12 * (DIFFICULTY.level(player) / 1000 - 0.4))
        DIFFICULTY.record(player, wins[-1])
    assert np.mean(wins[30:]) == pytest.approx(TABLES["targets"][setting], abs=0.03)


@given(st.integers(0, 1000))
def test_it_attacks_risks_and_reacts_in_proportion_to_its_level(level):
    npcs = np.zeros(1000, DIFFICULTY_FIELDS)
    npcs["level"], npcs["ticks"] = level, np.arange(1000)
    allowed = DIFFICULTY.restrict(npcs, np.ones((1000, 3), bool)).sum(0)
    assert allowed.tolist() == [level, level**2 // 1000, 1000]
    reactions = sum(DIFFICULTY.reacts(npcs[:1])[0] for _ in range(200))
    assert reactions == pytest.approx(200 / (1 + 6 * (1 - level / 1000)), abs=1.5)


def test_holding_back_never_leaves_it_without_an_action():
    runtime = runtime_of(ladder_bundle())
    npc = runtime.begin(level=0)
    assert runtime.act({npc: on_the_ladder(legal=["Up"])}) == {npc: "Climb/Steady/Up"}


def test_a_lower_level_wins_less_in_the_game():
    runtime, setup = runtime_of(ladder_bundle()), setup_of(ladder_bundle())

    def wins(level):
        npcs = [runtime.begin(level=level) for _ in range(32)]
        return mean_scores(setup.play(runtime, setup.fight_specs(range(32)), npcs))["success_rate"]

    assert (wins(0), wins(1)) == (0, 1)
