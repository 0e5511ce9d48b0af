"""The measures of keeping to the lore, and the lore as hard rules."""

import numpy as np
import pytest

from tests.toy_games import DOWN, JUMP, RASH_STAY, SIT, STAY, UP, at_random, ladder, write_rules
from tiltyard.core.errors import BadInput


def lore_and_rules(folder, lore, rules=()):
    (folder / "lore").mkdir()
    return {"lore": write_rules(folder / "lore", *lore), "rules": write_rules(folder, *rules)}


def play(env, actions):
    env.reset(seed=0)
    return [env.step(action) for action in actions][-1][-1]


def test_adherence_is_the_share_of_behaviours_that_a_fight_has_shown(tmp_path):
    asked = [{"avoid": "Rest"}, {"prefer": "Jump"}, {"avoid": "Up", "when": "self.height > 20"}]
    info = play(ladder(lore=write_rules(tmp_path, *asked)), [UP] * 8)
    assert info["lore_adherence"] == info["lore_compliance"] == 0.5  # the third never arose
    assert (info["lore_compliance/r0"], info["lore_compliance/r1"]) == (1, 0)
    assert "lore_compliance/r2" not in info


def test_compliance_counts_the_lapses_of_a_committed_monster(tmp_path):
    """The intent is free on ticks 0 and 6, where it stays. It goes up on the eight others."""
    env = ladder(lore=write_rules(tmp_path, {"avoid": "Up"}))
    info = play(env, [STAY, *[UP] * 5, STAY, *[UP] * 3])
    assert (info["lore_adherence"], info["lore_compliance"]) == (1, 0.2)


def test_a_fight_is_restored_with_its_counts_or_without_those_of_committed_ticks(tmp_path):
    env = ladder(lore=write_rules(tmp_path, {"avoid": "Up"}))
    play(env, [STAY, UP, UP])
    saved = env.save()
    for share in (1 / 9, 1 / 7):
        env.reset(seed=1)
        env.restore(saved)
        assert [env.step(UP) for _ in range(6)][-1][-1]["lore_compliance"] == share
        saved["memory"].pop("lore_committed", None)


def test_a_behaviour_whose_id_cannot_name_a_metric_goes_by_its_number(tmp_path):
    env = ladder(lore=write_rules(tmp_path, {"avoid": "Rest"}, {"id": "x" * 100, "avoid": "Down"}))
    assert play(env, [UP] * 8)["lore_compliance/#2"] == 1


@pytest.mark.parametrize(
    ("lore", "rules", "allowed"),
    [
        ([{"prefer": "Jump"}], [], [JUMP]),
        ([{"avoid": "Stay"}], [], [UP, JUMP, DOWN]),
        ([{"prefer": "Jump"}, {"prefer": "Rest"}], [], [JUMP, SIT, DOWN]),  # They conflict.
        ([{"prefer": "Jump"}], [{"never": "Jump"}], [UP, STAY, RASH_STAY, SIT, DOWN]),
        ([{"avoid": "Rest"}], [{"prefer": "Rest"}], [UP, STAY, JUMP, RASH_STAY, SIT, DOWN]),
    ],
)
def test_hard_lore_masks_each_lapse_and_gives_way_to_the_rules(tmp_path, lore, rules, allowed):
    env = ladder(hard_lore=True, **lore_and_rules(tmp_path, lore, rules))
    assert np.flatnonzero(env.reset(seed=0)[1]["action_mask"]).tolist() == allowed


def test_hard_lore_ends_a_commitment_as_a_hard_rule_does(tmp_path):
    lore = write_rules(tmp_path, {"avoid": "Climb", "when": "self.height > 1"})
    mask = play(ladder(hard_lore=True, lore=lore), [UP, UP])["action_mask"]
    assert np.flatnonzero(mask).tolist() == [SIT, DOWN]


def test_under_hard_lore_random_play_never_lapses_and_breaks_no_rule(tmp_path):
    lore = [{"prefer": "Jump", "when": "world.wind > 0.3"}, {"avoid": "Stay"}]
    files = lore_and_rules(tmp_path, lore, [{"prefer": "Rest", "when": "self.height > 2"}])
    env, rng, shares = ladder(32, hard_lore=True, **files), np.random.default_rng(0), []
    info = env.reset(seed=0)[1]
    for _ in range(60):
        *_, terminated, truncated, info = env.step(at_random(rng, info["action_mask"]))
        if (ended := terminated | truncated).any():
            shares += info["lore_compliance"][ended].tolist()
            assert not info["violation_rate"].any()
    assert set(shares) == {1}


def test_hard_lore_needs_lore():
    with pytest.raises(BadInput, match=r"hard_lore needs the behaviours"):
        ladder(hard_lore=True)
