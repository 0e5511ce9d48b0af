"""The mechanics that all units share: line of sight, movement, and abilities.

Every ability has a visible wind-up, and then lands.
"""

import math
from typing import Any

from tiltyard.core.jit import inlined, inner
from tiltyard.monsters.arena.state import (
    AREA,
    BODY,
    BUFF,
    FIRST_MINION,
    FIRST_PLAYER,
    HALF,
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
    TICK,
    UNITS,
    Scene,
)

COVER = 1.5  # A unit has cover within this many metres of a pillar.
CROWD = 3.0  # Allies within this many metres are neighbours.
_TURN_COS, _TURN_SIN = math.cos(0.3), math.sin(0.3)  # A unit turns 0.3 radians a tick.
_WORD = 2**32 - 1

LUNGE = 0.7  # A thrust adds this to the reach, and a target may slip this far during a wind-up.
_AMBUSH, _GUARDED, _GLANCING = 1.5, 0.25, 0.5  # multipliers of damage
_GUARD_TICKS, _DODGE_TICKS, _UNSTUNNABLE_TICKS = 5, 3, 20
_SHOVE_METRES, _DODGE_METRES = 4.0, 2.5
_POINT_BLANK = 2.5  # A shot from within this many metres only glances.


@inner
def random_uniform(fight: Any) -> float:
    """Return a number in [0, 1). It hashes a counter, so one integer is all the random state."""
    fight.random = mixed = (fight.random + 0x9E3779B9) & _WORD
    mixed = ((mixed ^ mixed >> 16) * 0x85EBCA6B) & _WORD  # MurmurHash3's finaliser
    mixed = ((mixed ^ mixed >> 13) * 0xC2B2AE35) & _WORD
    return float((mixed ^ mixed >> 16) / 2**32)


@inner
def length(x: float, y: float) -> float:
    """Return the length of a vector."""
    return math.sqrt(x * x + y * y)


@inner
def distance(unit: Any, other: Any) -> float:
    """Return the distance between two units' centres."""
    return length(other.x - unit.x, other.y - unit.y)


@inner
def is_player(place: int) -> bool:
    """Say whether a place belongs to a player, and not to the monster or a minion."""
    return FIRST_PLAYER <= place < FIRST_MINION


@inlined
def is_foe(scene: Scene, place: int, other: int) -> bool:
    """Say whether the unit at `other` is alive and on the other side from the one at `place`."""
    return bool(scene.units[other].health > 0 and is_player(place) != is_player(other))


@inlined
def count_neighbours(scene: Scene, place: int) -> int:
    """Count a unit's living allies within `CROWD` metres."""
    count = 0
    for other in range(UNITS):
        if other != place and scene.units[other].health > 0 and not is_foe(scene, place, other):
            count += distance(scene.units[place], scene.units[other]) < CROWD
    return count


@inner
def can_see(fight: Any, unit: Any, other: Any) -> bool:
    """Say whether no pillar stands between two units."""
    x, y = other.x - unit.x, other.y - unit.y
    inverse = 1 / max(x * x + y * y, 1e-9)
    for pillar in range(fight.pillar_count):
        to_x, to_y = fight.pillars[pillar, 0] - unit.x, fight.pillars[pillar, 1] - unit.y
        along = min(max((to_x * x + to_y * y) * inverse, 0.0), 1.0)
        if (to_x - along * x) ** 2 + (to_y - along * y) ** 2 < fight.pillars[pillar, 2] ** 2:
            return False
    return True


@inner
def has_cover(fight: Any, unit: Any) -> bool:
    """Say whether a unit is within `COVER` metres of a pillar."""
    for pillar in range(fight.pillar_count):
        x, y = fight.pillars[pillar, 0] - unit.x, fight.pillars[pillar, 1] - unit.y
        if x * x + y * y < (fight.pillars[pillar, 2] + COVER) ** 2:
            return True
    return False


@inner
def faces(unit: Any, other: Any) -> bool:
    """Say whether `other` is anywhere in front of `unit`."""
    return bool(unit.facing_x * (other.x - unit.x) + unit.facing_y * (other.y - unit.y) >= 0)


@inner
def turn(unit: Any, x: float, y: float, at_once: bool) -> None:
    """Turn a unit towards a point: at once, or slowly enough that it can be outflanked."""
    x, y = x - unit.x, y - unit.y
    far = length(x, y)
    if far < 1e-6:
        return
    if at_once or unit.facing_x * x + unit.facing_y * y >= _TURN_COS * far:
        unit.facing_x, unit.facing_y = x / far, y / far
        return
    sine = math.copysign(_TURN_SIN, unit.facing_x * y - unit.facing_y * x)
    x, y = unit.facing_x, unit.facing_y
    unit.facing_x, unit.facing_y = x * _TURN_COS - y * sine, x * sine + y * _TURN_COS


@inner
def move_by(fight: Any, unit: Any, x: float, y: float, metres: float) -> None:
    """Move a unit in the direction (x, y), round any pillar in the way and within the walls."""
    scale = metres / max(length(x, y), 1e-9)
    x, y = x * scale, y * scale
    for pillar in range(fight.pillar_count):
        middle_x, middle_y = fight.pillars[pillar, 0], fight.pillars[pillar, 1]
        out_x, out_y = unit.x + x - middle_x, unit.y + y - middle_y
        clear = fight.pillars[pillar, 2] + BODY
        if out_x * out_x + out_y * out_y < clear * clear:
            side = math.copysign(min(metres, clear) / clear, out_x * y - out_y * x)
            out_x, out_y = out_x - out_y * side + 1e-6, out_y + out_x * side
            scale = clear / length(out_x, out_y)
            x, y = middle_x + out_x * scale - unit.x, middle_y + out_y * scale - unit.y
    unit.x = min(max(unit.x + x, BODY - HALF), HALF - BODY)
    unit.y = min(max(unit.y + y, BODY - HALF), HALF - BODY)


@inlined
def stride(scene: Scene, unit: Any) -> float:
    """Return how far a unit moves in a tick. A wind-up halves it."""
    return float(scene.kinds[unit.kind].speed * TICK * (0.5 if unit.winding_up else 1.0))


@inner
def go_to(fight: Any, unit: Any, x: float, y: float, metres: float, short_by: float) -> None:
    """Move a unit up to `metres` towards a point, and stop `short_by` metres before it."""
    x, y = x - unit.x, y - unit.y
    move_by(fight, unit, x, y, min(metres, max(length(x, y) - short_by, 0.0)))


@inner
def back_away(fight: Any, unit: Any, other: Any, metres: float) -> None:
    """Move a unit away from another, and along the wall once it is near one."""
    x, y, far = unit.x - other.x, unit.y - other.y, max(distance(unit, other), 1e-9)
    if max(abs(unit.x + 2 * x / far), abs(unit.y + 2 * y / far)) > HALF - BODY:
        side = math.copysign(1.0, y * unit.x - x * unit.y)  # Take the side with more room.
        x, y = -y * side, x * side
    move_by(fight, unit, x, y, metres)


@inner
def circle(fight: Any, unit: Any, other: Any, metres: float, leftwards: float) -> None:
    """Move a unit round another. `leftwards` is 1 or -1."""
    x, y = other.x - unit.x, other.y - unit.y
    inwards = metres / (2 * max(length(x, y), 1.0))  # This keeps it from spiralling out.
    move_by(fight, unit, x * inwards - y * leftwards, y * inwards + x * leftwards, metres)


@inner
def seek_cover(fight: Any, unit: Any, other: Any, metres: float) -> None:
    """Move a unit towards the far side of the nearest pillar, as `other` sees it."""
    nearest, least = NOBODY, math.inf
    for pillar in range(fight.pillar_count):
        far = length(fight.pillars[pillar, 0] - unit.x, fight.pillars[pillar, 1] - unit.y)
        if far < least:
            nearest, least = pillar, far
    if nearest != NOBODY:
        x, y = fight.pillars[nearest, 0], fight.pillars[nearest, 1]
        beyond = (fight.pillars[nearest, 2] + 0.7) / max(length(x - other.x, y - other.y), 1e-9)
        go_to(fight, unit, x + (x - other.x) * beyond, y + (y - other.y) * beyond, metres, 0.0)


@inner
def spawn(scene: Scene, place: int, kind: int, x: float, y: float, might: float) -> None:
    """Put a new unit of a kind into a place, at full health."""
    unit = scene.units[place]
    unit.kind, unit.x, unit.y, unit.might, unit.facing_x, unit.facing_y = kind, x, y, might, 1, 0
    unit.health = unit.most_health = scene.kinds[kind].health * might
    unit.winding_up = unit.stunned = unit.buffed = 0
    unit.struck, unit.since_hit = NOTHING, 100


@inlined
def is_ready(scene: Scene, unit: Any, slot: int) -> bool:
    """Say whether a unit has an ability, off cooldown, and is not winding up another."""
    has_it = scene.abilities[unit.kind, slot].cooldown > 0
    return bool(has_it and not unit.cooldowns[slot] and not unit.winding_up)


@inlined
def can_use(scene: Scene, place: int, slot: int, target: int, further: float) -> bool:
    """Say whether an ability is ready, with its target in sight and within reach plus `further`."""
    unit = scene.units[place]
    if not is_ready(scene, unit, slot):
        return False
    if slot in (SUMMON, BUFF):
        return True
    if target == NOBODY:
        return False
    ability, other = scene.abilities[unit.kind, slot], scene.units[target]
    in_reach = distance(unit, other) <= (ability.reach or ability.radius) + further
    return bool(in_reach and can_see(scene.fight, unit, other))


@inner
def wind_up(scene: Scene, place: int, slot: int, target: int, stroke: int, force: float) -> None:
    """Start an ability and its cooldown. A hidden unit hits harder, and is revealed."""
    unit = scene.units[place]
    ability, aim = scene.abilities[unit.kind, slot], scene.units[max(target, 0)]
    unit.slot, unit.stroke, unit.target = slot, stroke, max(target, 0)
    unit.force = force * (_AMBUSH if unit.hidden else 1.0)
    unit.aim_x, unit.aim_y = aim.x, aim.y
    unit.winding_up, unit.cooldowns[slot] = ability.windup + 1, ability.cooldown
    unit.guarding = unit.hidden = 0


@inner
def is_in_area(scene: Scene, unit: Any, other: Any) -> bool:
    """Say whether `other` stands where `unit`'s area ability will land."""
    ability = scene.abilities[unit.kind, AREA]
    x, y = (unit.aim_x, unit.aim_y) if ability.reach else (unit.x, unit.y)
    return bool(length(other.x - x, other.y - y) <= ability.radius)


@inner
def can_evade(unit: Any) -> bool:
    """Say whether a unit can guard or dodge now."""
    return not (unit.evasion_cooldown or unit.winding_up)


@inner
def guard(unit: Any) -> None:
    """Start a guard, which reduces the damage of blows from the front."""
    unit.guarding, unit.evasion_cooldown = _GUARD_TICKS, 3 * _GUARD_TICKS


@inner
def dodge(fight: Any, unit: Any, other: Any) -> None:
    """Move a unit back and to one side of `other`. It cannot be hit while it dodges."""
    unit.dodging, unit.evasion_cooldown = _DODGE_TICKS, 10 * _DODGE_TICKS
    x, y = unit.x - other.x, unit.y - other.y
    side = math.copysign(1.0, y * unit.x - x * unit.y)
    move_by(fight, unit, x - y * side, y + x * side, _DODGE_METRES)


@inner
def heal(unit: Any, amount: float) -> None:
    """Add to a living unit's health, up to its maximum. A negative amount hurts it."""
    if unit.health > 0:
        unit.health = min(max(unit.health + amount, 0.0), unit.most_health)


@inner
def land_ability(scene: Scene, place: int) -> None:
    """Apply the ability that a unit has finished winding up."""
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
    if distance(unit, them) > reach + LUNGE * (2 if unit.stroke == PIERCE else 1):
        return 0.0
    if other != unit.target and unit.stroke != SHOVE:
        return _GLANCING if unit.stroke == SWEEP and faces(unit, them) else 0.0
    if (
        unit.slot == RANGED
        and is_player(place)
        and random_uniform(scene.fight) > 0.6 + 0.4 * unit.skill
    ):
        return 0.0
    is_cramped = unit.slot == RANGED and distance(unit, them) < _POINT_BLANK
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
        move_by(scene.fight, them, them.x - unit.x, them.y - unit.y, _SHOVE_METRES)
        them.winding_up = 0


@inner
def _summon(scene: Scene, unit: Any, ability: Any) -> None:
    left = ability.count
    for place in range(FIRST_MINION, UNITS):
        if left and scene.units[place].health <= 0:
            left -= 1
            spawn(scene, place, MINION, unit.x, unit.y, 1.0)
            scene.units[place].lasts = ability.lasts
            angle = 2 * math.pi * random_uniform(scene.fight)
            move_by(scene.fight, scene.units[place], math.cos(angle), math.sin(angle), 1.2)
