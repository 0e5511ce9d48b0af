"""Abilities, the same for everyone: each is wound up in plain view, and then lands."""

import math
from typing import Any

from tiltyard.core.jit import inlined, inner
from tiltyard.monsters.arena.ground import (
    apart,
    can_see,
    chance,
    faces,
    go_to,
    is_foe,
    is_player,
    length,
    shift,
)
from tiltyard.monsters.arena.layout import (
    AREA,
    BUFF,
    FIRST_MINION,
    LEAP,
    MELEE,
    MINION,
    NOBODY,
    NOTHING,
    PIERCE,
    RANGED,
    SHOVE,
    SUMMON,
    SWEEP,
    UNITS,
    Scene,
)

LUNGE = 0.7  # what a thrust adds to the reach, and how far a target may slip during a wind-up
_AMBUSH, _GUARDED, _GLANCING = 1.5, 0.25, 0.5  # on the damage
_GUARD_TICKS, _DODGE_TICKS, _UNSTUNNABLE_TICKS = 5, 3, 20
_SHOVE_METRES, _DODGE_METRES = 4.0, 2.5
_POINT_BLANK = 2.5  # within which a shot only glances


@inner
def enter(scene: Scene, place: int, kind: int, x: float, y: float, might: float) -> None:
    unit = scene.units[place]
    unit.kind, unit.x, unit.y, unit.might, unit.facing_x, unit.facing_y = kind, x, y, might, 1, 0
    unit.health = unit.most_health = scene.kinds[kind].health * might
    unit.winding_up = unit.stunned = unit.buffed = 0
    unit.struck, unit.since_hit = NOTHING, 100


@inlined
def is_ready(scene: Scene, unit: Any, slot: int) -> bool:
    has_it = scene.abilities[unit.kind, slot].cooldown > 0
    return bool(has_it and not unit.cooldowns[slot] and not unit.winding_up)


@inlined
def can_use(scene: Scene, place: int, slot: int, target: int, further: float) -> bool:
    unit = scene.units[place]
    if not is_ready(scene, unit, slot):
        return False
    if slot in (SUMMON, BUFF):
        return True
    if target == NOBODY:
        return False
    ability, other = scene.abilities[unit.kind, slot], scene.units[target]
    in_reach = apart(unit, other) <= (ability.reach or ability.radius) + further
    return bool(in_reach and can_see(scene.fight, unit, other))


@inner
def wind_up(scene: Scene, place: int, slot: int, target: int, stroke: int, force: float) -> None:
    unit = scene.units[place]
    ability, aim = scene.abilities[unit.kind, slot], scene.units[max(target, 0)]
    unit.slot, unit.stroke, unit.target = slot, stroke, max(target, 0)
    unit.force = force * (_AMBUSH if unit.hidden else 1.0)
    unit.aim_x, unit.aim_y = aim.x, aim.y
    unit.winding_up, unit.cooldowns[slot] = ability.windup + 1, ability.cooldown
    unit.guarding = unit.hidden = 0


@inner
def centre_of_area(scene: Scene, unit: Any) -> tuple[float, float]:
    return (unit.aim_x, unit.aim_y) if scene.abilities[unit.kind, AREA].reach else (unit.x, unit.y)


@inner
def is_in_area(scene: Scene, unit: Any, other: Any) -> bool:
    x, y = centre_of_area(scene, unit)
    return bool(length(other.x - x, other.y - y) <= scene.abilities[unit.kind, AREA].radius)


@inner
def can_evade(unit: Any) -> bool:
    return not (unit.evasion_cooldown or unit.winding_up)


@inner
def guard(unit: Any) -> None:
    unit.guarding, unit.evasion_cooldown = _GUARD_TICKS, 3 * _GUARD_TICKS


@inner
def dodge(fight: Any, unit: Any, other: Any) -> None:
    """Back and to one side, untouchable on the way."""
    unit.dodging, unit.evasion_cooldown = _DODGE_TICKS, 10 * _DODGE_TICKS
    x, y = unit.x - other.x, unit.y - other.y
    side = math.copysign(1.0, y * unit.x - x * unit.y)
    shift(fight, unit, x - y * side, y + x * side, _DODGE_METRES)


@inner
def heal(unit: Any, amount: float) -> None:
    """Or hurt, below 0. The dead stay dead."""
    if unit.health > 0:
        unit.health = min(max(unit.health + amount, 0.0), unit.most_health)


@inner
def land(scene: Scene, place: int) -> None:
    unit = scene.units[place]
    ability, target = scene.abilities[unit.kind, unit.slot], scene.units[unit.target]
    unit.struck = unit.slot
    if unit.slot == SUMMON:
        _summon(scene, unit, ability)
        return
    if unit.slot == LEAP:
        go_to(scene.fight, unit, target.x, target.y, ability.reach + LUNGE, 1.0)
    for other in range(UNITS):
        them = scene.units[other]
        if is_foe(scene, place, other):
            share = _share_of_blow(scene, place, other)
            if share:
                _hit(scene, unit, them, share)
        elif unit.slot == BUFF and them.health > 0:
            them.buffed, them.boost = ability.lasts, ability.boost
            heal(them, ability.heal * unit.might)


@inner
def _share_of_blow(scene: Scene, place: int, other: int) -> float:
    unit, them = scene.units[place], scene.units[other]
    if unit.slot == BUFF or them.dodging:
        return 0.0
    if unit.slot == AREA:
        return 1.0 if is_in_area(scene, unit, them) else 0.0
    reach = 1.0 if unit.slot == LEAP else scene.abilities[unit.kind, unit.slot].reach
    if apart(unit, them) > reach + LUNGE * (2 if unit.stroke == PIERCE else 1):
        return 0.0
    if other != unit.target and unit.stroke != SHOVE:
        return _GLANCING if unit.stroke == SWEEP and faces(unit, them) else 0.0
    if unit.slot == RANGED and is_player(place) and chance(scene.fight) > 0.6 + 0.4 * unit.skill:
        return 0.0
    is_cramped = unit.slot == RANGED and apart(unit, them) < _POINT_BLANK
    return (_GLANCING if is_cramped else 1.0) if can_see(scene.fight, unit, them) else 0.0


@inner
def _hit(scene: Scene, unit: Any, them: Any, share: float) -> None:
    ability = scene.abilities[unit.kind, unit.slot]
    is_guarded = them.guarding and faces(them, unit) and unit.stroke != PIERCE
    damage = ability.damage * share * unit.force * unit.might
    damage *= (1 + unit.boost if unit.buffed else 1.0) * (_GUARDED if is_guarded else 1.0)
    damage = min(damage * (1 - scene.kinds[them.kind].resistances[ability.type]), them.health)
    them.health -= damage
    heal(unit, damage * ability.drain)
    them.since_hit, them.hidden, scene.fight.has_begun = 0, 0, 1
    if ability.stun and not (is_guarded or them.unstunnable):
        them.stunned, them.unstunnable = ability.stun, ability.stun + _UNSTUNNABLE_TICKS
        them.winding_up = them.guarding = 0
    if unit.slot == MELEE and unit.stroke == SHOVE:
        shift(scene.fight, them, them.x - unit.x, them.y - unit.y, _SHOVE_METRES)
        them.winding_up = 0


@inner
def _summon(scene: Scene, unit: Any, ability: Any) -> None:
    left = ability.count
    for place in range(FIRST_MINION, UNITS):
        if left and scene.units[place].health <= 0:
            left -= 1
            enter(scene, place, MINION, unit.x, unit.y, 1.0)
            scene.units[place].lasts = ability.lasts
            angle = 2 * math.pi * chance(scene.fight)
            shift(scene.fight, scene.units[place], math.cos(angle), math.sin(angle), 1.2)
