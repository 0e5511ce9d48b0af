"""The players' orders, the three styles that choose among them, and the monster's minions."""

import math
from enum import IntEnum
from typing import Any

from tiltyard.core.jit import inlined, inner
from tiltyard.monsters.arena import combat, ground, layout
from tiltyard.monsters.arena.layout import MONSTER, NOBODY, NOTHING, UNITS, Scene

# As the declaration lists them.
Order = IntEnum(
    "Order",
    "OwnWay Hold Approach Withdraw Circle Attack Power Guard TakeCover TakeAltar "
    "North East South West",
    start=0,
)
_HESITATION = 0.35  # the share of ticks that a player of no skill wastes
_ALERTNESS = 0.25  # the chance in each tick that one of full skill answers a wind-up
_TOO_CLOSE, _FAR_OFF = 4.5, 8.0
_ELBOW_ROOM = 1.5


@inlined
def _target(scene: Scene, place: int) -> int:
    """The nearest foe, though a skilled player looks past minions."""
    unit, target, least = scene.units[place], NOBODY, math.inf
    for other in range(UNITS):
        if ground.is_foe(scene, place, other) and not scene.units[other].hidden:
            far = ground.apart(unit, scene.units[other]) - 2 * unit.skill * (other == MONSTER)
            if far < least:
                target, least = other, far
    return target


@inner
def _attack(unit: Any) -> int:
    return layout.RANGED if unit.kind == layout.KITER else layout.MELEE


@inlined
def _power(scene: Scene, place: int, target: int) -> int:
    """The slot of one that it can use now."""
    for slot in (layout.STUN, layout.SPECIAL, layout.AREA, layout.BUFF):
        is_wasted = slot == layout.BUFF and scene.units[place].since_hit > 30
        if not is_wasted and combat.can_use(scene, place, slot, target, 0.0):
            return slot
    return NOTHING


@inner
def _own_way(scene: Scene, place: int, target: int) -> int:
    unit, monster = scene.units[place], scene.units[MONSTER]
    if target == NOBODY:
        return Order.TakeAltar.value
    far = ground.apart(unit, scene.units[target])
    is_threatened = monster.winding_up and monster.target == place and monster.slot <= layout.AREA
    if is_threatened and combat.can_evade(unit) and _notices(scene, unit):
        return Order.Guard.value
    if _power(scene, place, target) != NOTHING:
        return Order.Power.value
    if combat.can_use(scene, place, _attack(unit), target, 0.0):
        return Order.Attack.value
    if unit.kind == layout.DEFENDER and scene.fight.has_altar and far > _FAR_OFF:
        return Order.TakeAltar.value
    if unit.kind == layout.KITER and far < _TOO_CLOSE:
        return Order.Withdraw.value
    if unit.kind == layout.KITER and far < _FAR_OFF:
        return Order.Circle.value
    return Order.Approach.value


@inner
def _notices(scene: Scene, unit: Any) -> bool:
    alertness = _ALERTNESS * (2 if unit.kind == layout.DEFENDER else 1)
    return bool(ground.chance(scene.fight) < alertness * unit.skill)


@inner
def obey(scene: Scene, place: int, order: int) -> None:
    """An order that a player cannot carry out is a moment's rest."""
    fight, unit = scene.fight, scene.units[place]
    if unit.stunned or ground.chance(fight) < _HESITATION * (1 - unit.skill):
        return
    target = _target(scene, place)
    if order == Order.OwnWay:
        order = _own_way(scene, place, target)
    them = scene.units[place if target == NOBODY else target]
    if not unit.winding_up:
        ground.turn(unit, them.x, them.y, False)
    if order == Order.Attack or order == Order.Power:
        slot = _attack(unit) if order == Order.Attack else _power(scene, place, target)
        if slot != NOTHING and combat.can_use(scene, place, slot, target, 0.0):
            combat.wind_up(scene, place, slot, target, layout.PLAIN, 1.0)
    elif order == Order.Guard and combat.can_evade(unit):
        if unit.kind == layout.KITER:
            combat.dodge(fight, unit, them)
        else:
            combat.guard(unit)
    else:
        _walk(scene, place, them, order)


@inner
def _walk(scene: Scene, place: int, them: Any, order: int) -> None:
    fight, unit = scene.fight, scene.units[place]
    metres = ground.stride(scene, unit)
    if order == Order.Approach:
        ground.go_to(fight, unit, them.x, them.y, metres, 1.4)
    elif order == Order.Withdraw:
        ground.back_away(fight, unit, them, metres)
    elif order == Order.Circle:
        ground.circle(fight, unit, them, metres, 1.0 if place % 2 else -1.0)
    elif order == Order.TakeCover:
        ground.seek_cover(fight, unit, them, metres)
    elif order == Order.TakeAltar:
        ground.go_to(fight, unit, 0.0, 0.0, metres, 1.0)
    elif order >= Order.North:
        angle = (order - Order.North.value) * math.pi / 2
        ground.shift(fight, unit, math.sin(angle), math.cos(angle), metres)


@inner
def lead_minion(scene: Scene, place: int) -> None:
    unit, target = scene.units[place], _target(scene, place)
    if unit.stunned or target == NOBODY:
        return
    them = scene.units[target]
    ground.turn(unit, them.x, them.y, True)
    if combat.can_use(scene, place, layout.MELEE, target, 0.0):
        combat.wind_up(scene, place, layout.MELEE, target, layout.PLAIN, 1.0)
    else:
        ground.go_to(scene.fight, unit, them.x, them.y, ground.stride(scene, unit), 1.2)


@inlined
def make_room(scene: Scene, place: int) -> None:
    """Players spread out round their target, and so do minions."""
    unit = scene.units[place]
    for other in range(place):
        them = scene.units[other]
        is_friend = them.health > 0 and not ground.is_foe(scene, place, other)
        if is_friend and ground.apart(unit, them) < _ELBOW_ROOM:
            ground.shift(scene.fight, unit, unit.x - them.x + 1e-3, unit.y - them.y, 0.15)
