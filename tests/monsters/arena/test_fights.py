"""The arena's mechanics, in fights staged through its JSON."""

import json
from itertools import groupby

import gymnasium
import numpy as np
import pytest

from tests.running import cli_here, make_plan
from tests.toy_games import at_random, named
from tiltyard import BadInput, Game
from tiltyard.monsters.arena.behaviour import Order
from tiltyard.monsters.arena.env import Arena
from tiltyard.monsters.arena.species import SHIPPED, Species
from tiltyard.monsters.game.declaration import read_declaration
from tiltyard.monsters.game.scenarios import SettingsSampler

DECLARATION = read_declaration(Arena(1).declare())
PATHS = DECLARATION.sides["monster"].actions
BLOW = {"damage": 10, "windup": 0.2}
DUMMY = {
    "name": "dummy",
    "family": "test",
    "health": 100,
    "speed": 5,
    "sunlight_damage": 10,
    "abilities": {
        "melee": BLOW,
        "special": BLOW | {"type": "fire", "drain": 0.5},
        "ranged": BLOW,
        "stun": {"stun": 1, "reach": 8, "windup": 0.2},
        "area": BLOW | {"reach": 8, "radius": 2},
        "summon": {"count": 2, "lasts": 2, "windup": 0.2},
        "buff": {"boost": 0.5, "windup": 0.2},
        "leap": BLOW,
    },
}


class Stage:
    """The monster at the origin, and players of full skill at `places`, who stand unless told."""

    def __init__(self, *places, style="kiter", pillar=None, monster=(), player=(), **settings):
        self.arena = Arena(1, Species.model_validate(DUMMY))
        given = {"players": len(places), "style": style, "skill": 1, "pillars": 0} | settings
        self.arena.reset(
            np.arange(1), np.arange(1), [SettingsSampler(DECLARATION, given)("empty", 0)]
        )
        fight = json.loads(self.arena.save(0))
        fight["units"][0] |= {"x": 0, "y": 0} | dict(monster)
        for unit, (x, y) in zip(fight["units"][1:], places, strict=False):
            unit |= {"x": x, "y": y, "facing_x": -1, "facing_y": 0} | dict(player)
        if pillar:
            fight["pillars"][0], fight["pillar_count"] = [*pillar, 1], 1
        self.arena.restore(0, json.dumps(fight).encode())
        self.units = self.arena.units[0]

    def do(self, name, ticks=1, order=Order.Hold, then=0):
        for path in [name] * ticks + ["WalkRoute/Hold"] * then:
            self.arena.step(np.array([[self.number(path), order]]))
        return self

    @staticmethod
    def number(name):
        return next(n for n, path in enumerate(PATHS) if "/".join(path).endswith(f"/{name}"))

    def may(self, name):
        return self.arena.legal(0)[0, self.number(name)]

    @property
    def lost(self):
        return (self.units["most_health"] - self.units["health"])[:3].round(6).tolist()


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("Swing", [0, 10, 5]),
        ("Thrust", [0, 10, 0]),
        ("Shove", [0, 3, 3]),
        ("Special", [0, 7, 0]),  # a kiter resists fire
        ("Shoot", [0, 5, 0]),  # at point blank
        ("Blast", [0, 10, 10]),
        ("Leap", [0, 10, 0]),
    ],
)
def test_a_blow_lands_after_its_wind_up_and_then_cools_down(name, lost):
    stage = Stage((1.5, 0.3), (1.2, -1.3)).do(name, then=1)
    assert stage.lost == [0, 0, 0]
    assert stage.do("WalkRoute/Hold").lost == lost
    assert not stage.may(name)


def test_buffs_drains_ambushes_and_backstabs_change_the_damage():
    assert Stage((1.5, 0)).do("Roar", then=2).do("Swing", then=2).lost[1] == 15
    assert Stage((1.5, 0), monster={"health": 50}).do("Special", then=2).lost[:2] == [46.5, 7]
    assert Stage((6, 0), monster={"hidden": 1}).do("Leap", then=2).lost[1] == 15
    assert not Stage((1.5, 0)).may("Backstab")
    assert Stage((-1.5, 0)).do("Backstab", then=2).lost[1] == 20
    assert not Stage((1.5, 0)).may("Execute")
    assert Stage((1.5, 0), player={"health": 25}).do("Execute", then=2).units["health"][1] == 5


def test_a_guard_stops_a_swing_but_not_a_thrust():
    lost = [
        Stage((1.5, 0), style="defender").do(name, order=Order.Guard, then=2).lost[1]
        for name in ("Swing", "Thrust")
    ]
    assert lost == [7.5 * 0.25, 7.5]


def test_a_stun_holds_a_player_and_cannot_be_chained():
    stage = Stage((6, 0)).do("Stun", then=2).do("WalkRoute/Hold", 9, Order.East)
    assert (stage.units["x"][1], stage.units["unstunnable"][1]) == (6, 20)
    assert stage.do("WalkRoute/Hold", 2, Order.East).units["x"][1] == pytest.approx(6.8)
    assert not Stage((6, 0), player={"unstunnable": 9}).do("Stun", then=2).units["stunned"][1]


def test_a_pillar_blocks_sight_and_shots_and_is_walked_round():
    assert (Stage((6, 0)).may("Shoot"), Stage((6, 0)).may("Hide")) == (True, False)
    stage = Stage((6, 0), pillar=(3, 0))
    assert (stage.may("Shoot"), stage.may("Hide")) == (False, True)
    assert stage.do("WalkRoute/Hold", 20, Order.Attack).lost[0] == 0
    assert stage.do("MeleeCombo/Approach", 20).may("Swing")


def test_minions_fight_for_as_long_as_they_last():
    stage = Stage((4, 0)).do("Call", then=15)
    assert ((stage.units["health"][5:] > 0).sum(), stage.lost[1]) == (2, 8)
    assert not stage.do("WalkRoute/Hold", 10).units["health"][5:].any()


def test_the_sun_burns_out_of_the_shade():
    assert Stage((9, 0), dawn=1).do("WalkRoute/Hold", 15).lost[0] == 5
    assert Stage((9, 0), dawn=1, pillar=(0, 2)).do("WalkRoute/Hold", 15).lost[0] == 0


def test_players_win_by_holding_the_altar_and_the_monster_by_walking_an_empty_arena():
    assert Stage((1, 0), altar=1, monster={"x": -9}).do("Rest", 121).arena.outcome() == [1]
    assert Stage((1, 0), altar=1).do("Rest", 121).arena.outcome() == [Game.PLAYING]
    assert Stage().do("WalkRoute/Advance", 120).arena.outcome() == [0]
    assert Stage().do("Rest", 300).arena.outcome() == [Game.DRAW]


def test_every_tactic_does_something_that_no_other_does():
    def courses(tactic):
        found = set()
        for path in (path for path in PATHS if path[1] == tactic):
            stage = Stage(
                (1.6, 0), (-5, 3), (-5, 5), pillar=(3, -4), monster={"health": 50, "y": 0.1}
            )
            stage.units["health"][2], stage.units["most_health"][3] = 5, 74
            stage.units["health"][3] = 74
            found.add(stage.do("/".join(path[1:]), 25).units.tobytes())
        return frozenset(found)

    tactics = {path[1] for path in PATHS}
    assert len(set(map(courses, tactics))) == len(tactics)


def test_each_feature_is_the_one_that_its_name_says():
    env = gymnasium.make(
        "tiltyard/Arena-v0", settings={"players": 1, "style": "defender"}
    ).unwrapped
    env.reset(seed=0)
    saved = env.save()
    fight = saved["fight"]
    fight |= {"tick": 70, "dawn": 60, "objective": 0.5, "has_begun": 1, "pillar_count": 0}
    fight["units"][0] |= {"x": 3, "y": 4, "health": 150, "stunned": 4, "buffed": 6, "since_hit": 9}
    fight["units"][0] |= {"cooldowns": [1, 2, 3, 4, 5, 6, 7, 8], "evasion_cooldown": 11}
    fight["units"][1] |= {"x": 9, "y": -4, "health": 30, "most_health": 120, "skill": 0.7}
    fight["units"][1] |= {"facing_x": 1, "facing_y": 0, "winding_up": 2, "stunned": 3, "buffed": 1}
    fight["units"][1] |= {"cooldowns": [5, 0, 0, 0, 0, 0, 12, 0]}
    seen = named(env, env.restore(saved)[0])
    expected = """
        self.health .5 x 3 y 4 room 8 stunned .4 winding_up 0 buffed .6 since_hit .9 minions 0
        evasion_cooldown 1.1 melee_cooldown .1 area_cooldown .5 buff_cooldown 5 leap_cooldown .8
        world.phase 2 time 7 players 1 player_health .25 objective .5 altar_distance 5 sunlight 1
        entity1.distance 10 health .25 foe 1 line_of_sight 1 cover 0 x 9 y -4 facing_away 1 kiter 0
        defender 1 skill .7 resists_physical .25 resists_shadow .15 attack_cooldown .5
        power_cooldown 1.2 winding_up .2 stunned .3 buffed 1 guarding 0""".split()  # noqa: SIM905
    for name, value in zip(expected[::2], expected[1::2], strict=True):
        if "." in name:
            group, name = name.split(".")
        assert seen[f"{group}.{name}"] == pytest.approx(float(value)), name


def test_the_arena_keeps_the_contract_and_its_rules_pass_their_check():
    assert json.loads(cli_here("game", "check", "--json"))["ok"]
    rules = SHIPPED["vampire"].parents[1] / "rules.yaml"
    found = json.loads(cli_here("rules", "check", rules, "--json"))
    assert found["problems"] == found["notes"] == []
    assert [(one.name,) for one in Order] == list(DECLARATION.sides["players"].actions)


def test_a_fight_goes_on_from_its_json_and_an_unsound_one_is_refused():
    env, other = (gymnasium.make("tiltyard/Arena-v0", scripted=True).unwrapped for _ in range(2))
    env.reset(seed=4)
    for _ in range(40):
        env.step(0)
    saved = json.loads(json.dumps(env.save()))
    other.restore(saved)
    np.testing.assert_equal([other.step(0) for _ in range(60)], [env.step(0) for _ in range(60)])
    with pytest.raises(BadInput, match="a vampire's, not a lich's"):
        gymnasium.make("tiltyard/Arena-v0", species="lich").unwrapped.restore(saved)
    for number, why in ((0, "has format 0, which never existed"), (2, "needs a newer Tiltyard")):
        with pytest.raises(BadInput, match=why):
            other.restore(saved | {"fight": saved["fight"] | {"format": number}})
    saved["fight"]["units"][0]["target"] = 99
    with pytest.raises(BadInput, match="target should be from 0 to 7"):
        other.restore(saved)


def first_fights(count, **kwargs):
    """Of random play, or the script's: who won, and each step's action."""
    env, rng = gymnasium.make_vec("tiltyard/Arena-v0", count, **kwargs), np.random.default_rng(0)
    info, won, steps = env.reset(seed=0)[1], np.full(count, np.nan), []
    while np.isnan(won).any():
        steps.append(np.where(np.isnan(won), actions := at_random(rng, info["action_mask"]), -1))
        *_, terminated, truncated, info = env.step(actions)
        if (ended := (terminated | truncated) & np.isnan(won)).any():
            won[ended] = info["success"][ended]
    return won.mean(), np.transpose(steps)


def test_neither_chance_nor_charging_wins_the_full_game():
    assert first_fights(128)[0] <= 0.2
    assert 0.1 < first_fights(128, scripted=True)[0] <= 0.5


def test_skill_tells():
    wins = [first_fights(64, scripted=True, settings={"skill": skill})[0] for skill in (0, 1)]
    assert wins[0] > wins[1] + 0.25


def test_intents_and_tactics_keep_to_their_times():
    tactics = np.array([path[1] for path in PATHS])
    intents = np.array([path[0] for path in PATHS])
    fights = first_fights(16, rules=None)[1]
    for names, least in ((intents, 5), (tactics, 2)):
        spells = [
            length
            for fight in fights
            for length in [len(list(run)) for _, run in groupby(names[fight[fight >= 0]])][:-1]
        ]
        assert np.mean(np.array(spells) >= least) > 0.99


def test_the_network_and_the_features_are_within_their_limits():
    plan = make_plan({"env.id": "tiltyard/Arena-v0", "policy.hidden": [96, 96]})
    assert sum(one.numel() for one in plan.blueprint.network().parameters()) < 200_000
    assert len(plan.environment.spaces.outline.features) <= 512
