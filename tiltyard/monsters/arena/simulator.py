"""The arena's reset and step kernels. `tables` holds the fields of `Scene`, for every fight."""

import math
from typing import Any

from tiltyard.core.jit import compiled, inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import mechanics, monster, players
from tiltyard.monsters.arena.mechanics import random_uniform
from tiltyard.monsters.arena.observations import party_health
from tiltyard.monsters.arena.state import (
    FIRST_MINION,
    FIRST_PLAYER,
    MONSTER,
    MOST_PILLARS,
    NOTHING,
    RUSHER,
    TICK,
    UNITS,
    Scene,
)
from tiltyard.monsters.game.interface import Game

SETTINGS = ("players", "skill", "style", "might", "pillars", "dawn", "altar")
ALTAR = 2.5  # the altar's radius
_HOLDING_TICKS = 120  # The players win by holding the altar alone for this long.
_ROUND_TICKS = 300  # the time limit for the patrol of an empty arena
_CARE = 0.3  # the weight of the monster's health and the altar, where the players' health has 1
_SCRIPT, _WAIT, _PLAYING, _DRAW = Game.SCRIPT, Game.WAIT, Game.PLAYING, Game.DRAW


@compiled
def reset(tables: Any, rows: Array, seeds: Array, settings: Array) -> None:
    """Begin the fights in `rows`, whose records must have been zeroed."""
    fights, units, kinds, abilities = tables
    for number, row in enumerate(rows):
        scene, fight = Scene(fights[row], units[row], kinds, abilities), fights[row]
        count, skill, style, might, pillars, dawn, altar = settings[number]
        fight.random, fight.outcome, fight.action = seeds[number], _PLAYING, NOTHING
        # This keeps near seeds from sharing draws.
        fight.random = int(random_uniform(fight) * 2**32)
        fight.players, fight.dawn, fight.has_altar = count, round(dawn / TICK), altar
        fight.first_waypoint = int(4 * random_uniform(fight))
        _place_pillars(fight, int(pillars))
        angle = 2 * math.pi * random_uniform(fight)
        mechanics.spawn(scene, MONSTER, 0, -2 * math.cos(angle), -2 * math.sin(angle), 1.0)
        for place in range(FIRST_PLAYER, FIRST_PLAYER + fight.players):
            kind = int(style) if style else RUSHER + int(3 * random_uniform(fight))
            way = angle + 0.35 * (place - (count + 1) / 2)
            mechanics.spawn(scene, place, kind, 10.5 * math.cos(way), 10.5 * math.sin(way), might)
            scene.units[place].skill = skill
            mechanics.turn(scene.units[place], 0.0, 0.0, True)


@inner
def _place_pillars(fight: Any, count: int) -> None:
    """Put each in its own sixth of a ring, clear of the others, the altar and the waypoints."""
    fight.pillar_count, first = count, 2 * math.pi * random_uniform(fight)
    for pillar in range(count):
        sector = pillar * MOST_PILLARS // count + 0.3 * random_uniform(fight)
        angle, out = first + 2 * math.pi * sector / MOST_PILLARS, 5.5 + 2 * random_uniform(fight)
        fight.pillars[pillar, 0] = out * math.cos(angle)
        fight.pillars[pillar, 1] = out * math.sin(angle)
        fight.pillars[pillar, 2] = 0.8 + 0.5 * random_uniform(fight)


@compiled
def step(tables: Any, table: Array, actions: Array, rewards: Array) -> None:
    """Play one tick of every fight, and write the rewards and the script's actions in place."""
    fights, units, kinds, abilities = tables
    for row in range(len(fights)):
        scene, fight = Scene(fights[row], units[row], kinds, abilities), fights[row]
        if fight.outcome != _PLAYING or actions[row, 0] == _WAIT:
            continue
        monster.choose_targets(scene)
        if actions[row, 0] == _SCRIPT:
            actions[row, 0] = monster.scripted_action(scene, table)
        actions[row, 1] = max(actions[row, 1], players.Order.OwnWay.value)
        before, fight.action = _potential(scene), actions[row, 0]
        _tick(scene, table[fight.action], actions[row, 1])
        rewards[row, 0] = _potential(scene) - before
        rewards[row, 1] = -rewards[row, 0]


@inner
def _potential(scene: Scene) -> float:
    """Return the potential whose change is the reward, so that nothing is earned twice."""
    fight, boss = scene.fight, scene.units[MONSTER]
    if fight.players:
        own = boss.health / boss.most_health - fight.objective
        return float(_CARE * own - party_health(scene))
    x, y = monster.waypoint(fight)
    return float(
        (fight.waypoints - mechanics.length(x - boss.x, y - boss.y) / 14) / monster.WAYPOINTS
    )


@inner
def _tick(scene: Scene, choice: Any, order: int) -> None:
    monster.act(scene, choice)
    for place in range(FIRST_PLAYER, UNITS):
        if scene.units[place].health > 0:
            if place < FIRST_MINION:
                players.act(scene, place, order)
            else:
                players.minion_act(scene, place)
            players.spread_out(scene, place)
    for place in range(UNITS):
        scene.units[place].struck = NOTHING
        if scene.units[place].health > 0:
            _pass_time(scene, place)
    scene.fight.tick += 1
    _contest_altar(scene)
    scene.fight.outcome = _outcome(scene)


@inlined
def _pass_time(scene: Scene, place: int) -> None:
    unit, kind = scene.units[place], scene.kinds[scene.units[place].kind]
    if unit.winding_up == 1:
        mechanics.land_ability(scene, place)
    for slot in range(len(unit.cooldowns)):
        unit.cooldowns[slot] = max(unit.cooldowns[slot] - 1, 0)
    unit.winding_up, unit.buffed = max(unit.winding_up - 1, 0), max(unit.buffed - 1, 0)
    unit.stunned, unit.unstunnable = max(unit.stunned - 1, 0), max(unit.unstunnable - 1, 0)
    unit.guarding, unit.dodging = max(unit.guarding - 1, 0), max(unit.dodging - 1, 0)
    unit.evasion_cooldown = max(unit.evasion_cooldown - 1, 0)
    unit.since_hit += 1
    is_sunlit = scene.fight.tick >= scene.fight.dawn and not mechanics.has_cover(scene.fight, unit)
    is_burning = kind.sunlight_damage and is_sunlit
    mechanics.heal(unit, TICK * (-kind.sunlight_damage if is_burning else kind.regeneration))
    if place >= FIRST_MINION:
        unit.lasts -= 1
        unit.health *= unit.lasts > 0


@inner
def _contest_altar(scene: Scene) -> None:
    fight, boss, is_held = scene.fight, scene.units[MONSTER], False
    for place in range(FIRST_PLAYER, FIRST_MINION):
        player = scene.units[place]
        is_held |= player.health > 0 and mechanics.length(player.x, player.y) < ALTAR
    if mechanics.length(boss.x, boss.y) < ALTAR:
        fight.objective = max(fight.objective - 1 / _HOLDING_TICKS, 0.0)
    elif is_held and fight.has_altar:
        fight.objective = min(fight.objective + 1 / _HOLDING_TICKS, 1.0)


@inner
def _outcome(scene: Scene) -> int:
    fight = scene.fight
    if scene.units[MONSTER].health <= 0 or fight.objective >= 1:
        return 1
    if fight.players:
        return _PLAYING if party_health(scene) else 0
    if fight.waypoints >= monster.WAYPOINTS:
        return 0
    return _DRAW if fight.tick >= _ROUND_TICKS else _PLAYING
