"""What each side observes in the arena, in the order in which game.yaml lists the features."""

from typing import Any

from tiltyard.core.jit import compiled, inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import mechanics, monster, state
from tiltyard.monsters.arena.state import (
    FIRST_MINION,
    FIRST_PLAYER,
    HALF,
    MONSTER,
    TICK,
    UNITS,
    Scene,
)

_MOST_COOLDOWN = (2.0, 5.0, 2.0, 5.0, 5.0, 5.0, 5.0, 5.0)  # by slot


@inlined
def party_health(scene: Scene) -> float:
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
    out[3], out[4], out[5] = party_health(scene), fight.objective, mechanics.length(unit.x, unit.y)
    out[6], out[7] = min(fight.waypoints / monster.WAYPOINTS, 1.0), fight.tick >= fight.dawn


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
        monster.choose_targets(scene)
        for action in range(len(table)):
            legal[row, action] = monster.is_legal(scene, table[action])
