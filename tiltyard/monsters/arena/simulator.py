"""The kernels that `Arena` calls, to reset, step and observe every fight.

`tables` holds the fields of `Scene`. Features are in the order in which game.yaml lists them.
"""

import math
from typing import Any

from tiltyard.core.jit import compiled, inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import behaviour, mechanics, state
from tiltyard.monsters.arena.mechanics import random_uniform
from tiltyard.monsters.arena.state import (
    FIRST_MINION,
    FIRST_PLAYER,
    HALF,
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
_MOST_COOLDOWN = (2.0, 5.0, 2.0, 5.0, 5.0, 5.0, 5.0, 5.0)  # by slot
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
        behaviour.choose_targets(scene)
        if actions[row, 0] == _SCRIPT:
            actions[row, 0] = behaviour.scripted_action(scene, table)
        actions[row, 1] = max(actions[row, 1], behaviour.Order.OwnWay.value)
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
        return float(_CARE * own - _party_health(scene))
    x, y = behaviour.waypoint(fight)
    return float(
        (fight.waypoints - mechanics.length(x - boss.x, y - boss.y) / 14) / behaviour.WAYPOINTS
    )


@inner
def _tick(scene: Scene, choice: Any, order: int) -> None:
    behaviour.monster_act(scene, choice)
    for place in range(FIRST_PLAYER, UNITS):
        if scene.units[place].health > 0:
            if place < FIRST_MINION:
                behaviour.player_act(scene, place, order)
            else:
                behaviour.minion_act(scene, place)
            behaviour.spread_out(scene, place)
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
        return _PLAYING if _party_health(scene) else 0
    if fight.waypoints >= behaviour.WAYPOINTS:
        return 0
    return _DRAW if fight.tick >= _ROUND_TICKS else _PLAYING


@compiled
def observe(tables: Any, side: int, own: Array, entities: Array, counts: Array) -> int:
    """Fill in a side's `GameState` for every fight, and return the total number of entities."""
    fights, units, kinds, abilities = tables
    total = 0
    for row in range(len(fights)):
        scene = Scene(fights[row], units[row], kinds, abilities)
        place, first = _viewer(scene, side), total
        _observe_self(scene, place, own[row])
        _observe_world(scene, scene.units[place], own[row, 21:])
        for other in range(UNITS):
            if other != place and scene.units[other].health > 0 and not scene.units[other].hidden:
                _observe_entity(scene, place, other, entities[total])
                total += 1
        counts[row] = total - first
    return total


@compiled
def find_legal(tables: Any, table: Array, legal: Array) -> None:
    """Fill in which of the monster's actions are legal in every fight."""
    fights, units, kinds, abilities = tables
    for row in range(len(fights)):
        scene = Scene(fights[row], units[row], kinds, abilities)
        behaviour.choose_targets(scene)
        for action in range(len(table)):
            legal[row, action] = behaviour.is_legal(scene, table[action])


@inlined
def _party_health(scene: Scene) -> float:
    """Return the players' total health, as a share of what they began with."""
    health = whole = 0.0
    for place in range(FIRST_PLAYER, FIRST_MINION):
        health += scene.units[place].health
        whole += scene.units[place].most_health
    return health / whole if whole else 0.0


@inlined
def _count_alive(scene: Scene, first: int, end: int) -> int:
    count = 0
    for place in range(first, end):
        count += scene.units[place].health > 0
    return count


@inlined
def _cooldown(scene: Scene, unit: Any, slot: int) -> float:
    has_it, most = scene.abilities[unit.kind, slot].cooldown > 0, _MOST_COOLDOWN[slot]
    return float(min(unit.cooldowns[slot] * TICK, most) if has_it else most)


@inner
def _is_in_danger(scene: Scene, place: int) -> bool:
    for other in range(UNITS):
        them = scene.units[other]
        is_casting = them.winding_up and them.slot == state.AREA
        if is_casting and mechanics.is_foe(scene, place, other):  # noqa: SIM102
            if mechanics.is_in_area(scene, them, scene.units[place]):
                return True
    return False


@inner
def _observe_self(scene: Scene, place: int, out: Array) -> None:
    unit = scene.units[place]
    out[0], out[1], out[2] = unit.health / max(unit.most_health, 1e-9), unit.x, unit.y
    out[3] = HALF - max(abs(unit.x), abs(unit.y))
    out[4], out[5] = min(unit.stunned * TICK, 3.0), min(unit.winding_up * TICK, 1.0)
    out[6], out[7] = min(unit.buffed * TICK, 10.0), unit.hidden
    out[8], out[9] = mechanics.has_cover(scene.fight, unit), _is_in_danger(scene, place)
    out[10], out[11] = min(unit.since_hit * TICK, 3.0), _count_alive(scene, FIRST_MINION, UNITS)
    out[12] = min(unit.evasion_cooldown * TICK, 3.0)
    for slot in range(len(_MOST_COOLDOWN)):
        out[13 + slot] = _cooldown(scene, unit, slot)


@inner
def _observe_world(scene: Scene, unit: Any, out: Array) -> None:
    fight, boss = scene.fight, scene.units[MONSTER]
    out[0] = fight.has_begun * min(1 + int(3 * (1 - boss.health / boss.most_health)), 3)
    out[1], out[2] = min(fight.tick * TICK, 60.0), _count_alive(scene, FIRST_PLAYER, FIRST_MINION)
    out[3], out[4], out[5] = _party_health(scene), fight.objective, mechanics.length(unit.x, unit.y)
    out[6], out[7] = min(fight.waypoints / behaviour.WAYPOINTS, 1.0), fight.tick >= fight.dawn


@inlined
def _observe_entity(scene: Scene, place: int, other: int, out: Array) -> None:
    unit, them = scene.units[place], scene.units[other]
    kind, far = scene.kinds[them.kind], mechanics.distance(unit, them)
    attack = state.RANGED if them.kind == state.KITER else state.MELEE
    is_foe = mechanics.is_foe(scene, place, other)
    out_of_reach = far - scene.abilities[them.kind, attack].reach
    out[0], out[1], out[2] = min(far, 20.0), them.health / them.most_health, is_foe
    out[3] = mechanics.can_see(scene.fight, unit, them)
    out[4] = is_foe * min(kind.threat * them.might / (1 + max(out_of_reach, 0.0) / 4), 40.0)
    out[5], out[6], out[7] = mechanics.has_cover(scene.fight, them), them.x, them.y
    out[8], out[9] = not mechanics.faces(them, unit), mechanics.count_neighbours(scene, other)
    for style in range(3):
        out[10 + style] = them.kind == state.RUSHER + style
    out[13] = them.skill
    for damage_type in range(4):
        out[14 + damage_type] = kind.resistances[damage_type]
    out[18], out[19] = _cooldown(scene, them, attack), _MOST_COOLDOWN[-1]
    for slot in (state.SPECIAL, state.STUN, state.AREA, state.BUFF):
        out[19] = min(out[19], _cooldown(scene, them, slot))
    out[20], out[21] = min(them.winding_up * TICK, 1.0), min(them.stunned * TICK, 3.0)
    out[22], out[23] = them.buffed > 0, them.guarding + them.dodging > 0


@inner
def _viewer(scene: Scene, side: int) -> int:
    for place in range(FIRST_PLAYER, FIRST_MINION):
        if side and scene.units[place].health > 0:
            return place
    return FIRST_PLAYER if side else MONSTER
