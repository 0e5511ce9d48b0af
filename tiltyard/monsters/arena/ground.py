"""The floor, its walls and pillars: who can see whom, and how they get about."""

import math
from typing import Any

from tiltyard.core.jit import inlined, inner
from tiltyard.monsters.arena.layout import (
    FIRST_MINION,
    FIRST_PLAYER,
    HALF,
    NOBODY,
    TICK,
    UNITS,
    Scene,
)

BODY = 0.5  # anyone's radius
COVER = 1.5  # from a pillar
CROWD = 3.0
_TURN_COS, _TURN_SIN = math.cos(0.3), math.sin(0.3)  # in a tick, slowly enough to be outflanked
_WORD = 2**32 - 1


@inner
def chance(fight: Any) -> float:
    """Uniform below 1: a counter through MurmurHash3's finaliser, so one number is the state."""
    fight.random = mixed = (fight.random + 0x9E3779B9) & _WORD
    mixed = ((mixed ^ mixed >> 16) * 0x85EBCA6B) & _WORD
    mixed = ((mixed ^ mixed >> 13) * 0xC2B2AE35) & _WORD
    return float((mixed ^ mixed >> 16) / 2**32)


@inner
def length(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)


@inner
def apart(one: Any, other: Any) -> float:
    return length(other.x - one.x, other.y - one.y)


@inner
def is_player(place: int) -> bool:
    return FIRST_PLAYER <= place < FIRST_MINION


@inlined
def is_foe(scene: Scene, place: int, other: int) -> bool:
    """And alive."""
    return bool(scene.units[other].health > 0 and is_player(place) != is_player(other))


@inlined
def neighbours(scene: Scene, place: int) -> int:
    count = 0
    for other in range(UNITS):
        if other != place and scene.units[other].health > 0 and not is_foe(scene, place, other):
            count += apart(scene.units[place], scene.units[other]) < CROWD
    return count


@inner
def can_see(fight: Any, one: Any, other: Any) -> bool:
    x, y = other.x - one.x, other.y - one.y
    inverse = 1 / max(x * x + y * y, 1e-9)
    for pillar in range(fight.pillar_count):
        to_x, to_y = fight.pillars[pillar, 0] - one.x, fight.pillars[pillar, 1] - one.y
        along = min(max((to_x * x + to_y * y) * inverse, 0.0), 1.0)
        if (to_x - along * x) ** 2 + (to_y - along * y) ** 2 < fight.pillars[pillar, 2] ** 2:
            return False
    return True


@inner
def has_cover(fight: Any, unit: Any) -> bool:
    for pillar in range(fight.pillar_count):
        x, y = fight.pillars[pillar, 0] - unit.x, fight.pillars[pillar, 1] - unit.y
        if x * x + y * y < (fight.pillars[pillar, 2] + COVER) ** 2:
            return True
    return False


@inner
def faces(unit: Any, other: Any) -> bool:
    return bool(unit.facing_x * (other.x - unit.x) + unit.facing_y * (other.y - unit.y) >= 0)


@inner
def turn(unit: Any, x: float, y: float, at_once: bool) -> None:
    """Towards a place."""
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
def shift(fight: Any, unit: Any, x: float, y: float, metres: float) -> None:
    """In a direction, going round any pillar in the way."""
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
    return float(scene.kinds[unit.kind].speed * TICK * (0.5 if unit.winding_up else 1.0))


@inner
def go_to(fight: Any, unit: Any, x: float, y: float, metres: float, short_by: float) -> None:
    x, y = x - unit.x, y - unit.y
    shift(fight, unit, x, y, min(metres, max(length(x, y) - short_by, 0.0)))


@inner
def back_away(fight: Any, unit: Any, other: Any, metres: float) -> None:
    """Along a wall, once it is near one."""
    x, y, far = unit.x - other.x, unit.y - other.y, max(apart(unit, other), 1e-9)
    if max(abs(unit.x + 2 * x / far), abs(unit.y + 2 * y / far)) > HALF - BODY:
        side = math.copysign(1.0, y * unit.x - x * unit.y)  # the one with more room
        x, y = -y * side, x * side
    shift(fight, unit, x, y, metres)


@inner
def circle(fight: Any, unit: Any, other: Any, metres: float, leftwards: float) -> None:
    x, y = other.x - unit.x, other.y - unit.y
    inwards = metres / (2 * max(length(x, y), 1.0))  # or it would spiral out
    shift(fight, unit, x * inwards - y * leftwards, y * inwards + x * leftwards, metres)


@inner
def seek_cover(fight: Any, unit: Any, other: Any, metres: float) -> None:
    """Behind the nearest pillar, as `other` sees it."""
    nearest, least = NOBODY, math.inf
    for pillar in range(fight.pillar_count):
        far = length(fight.pillars[pillar, 0] - unit.x, fight.pillars[pillar, 1] - unit.y)
        if far < least:
            nearest, least = pillar, far
    if nearest != NOBODY:
        x, y = fight.pillars[nearest, 0], fight.pillars[nearest, 1]
        beyond = (fight.pillars[nearest, 2] + 0.7) / max(length(x - other.x, y - other.y), 1e-9)
        go_to(fight, unit, x + (x - other.x) * beyond, y + (y - other.y) * beyond, metres, 0.0)
