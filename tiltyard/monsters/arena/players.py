"""The players' orders, the script that chooses among them, and the monster's minions."""

import math
from enum import IntEnum
from typing import Any

from tiltyard.core.jit import inlined, inner
from tiltyard.monsters.arena import mechanics, state
from tiltyard.monsters.arena.state import MONSTER, NOBODY, NOTHING, UNITS, Scene

# These are in the order in which game.yaml lists them.
Order = IntEnum(
    "Order",
    "OwnWay Hold Approach Withdraw Circle Attack Power Guard TakeCover TakeAltar "
    "North East South West",
    start=0,
)
_HESITATION = 0.35  # the share of ticks that a player of no skill wastes
_ALERTNESS = 0.25  # the chance in each tick that a fully skilled player reacts to a wind-up
_TOO_CLOSE, _FAR_OFF = 4.5, 8.0
_ELBOW_ROOM = 1.5


@inlined
def _choose_target(scene: Scene, place: int) -> int:
    """Return the nearest foe's place. A skilled player looks past minions to the monster."""
    unit, target, least = scene.units[place], NOBODY, math.inf
    for other in range(UNITS):
        if mechanics.is_foe(scene, place, other) and not scene.units[other].hidden:
            far = mechanics.distance(unit, scene.units[other]) - 2 * unit.skill * (other == MONSTER)
            if far < least:
                target, least = other, far
    return target


@inner
def _attack_slot(unit: Any) -> int:
    return state.RANGED if unit.kind == state.KITER else state.MELEE


@inlined
def _power_slot(scene: Scene, place: int, target: int) -> int:
    """Return the slot of a special ability that the player can use now, or `NOTHING`."""
    for slot in (state.STUN, state.SPECIAL, state.AREA, state.BUFF):
        is_wasted = slot == state.BUFF and scene.units[place].since_hit > 30
        if not is_wasted and mechanics.can_use(scene, place, slot, target, 0.0):
            return slot
    return NOTHING


@inner
def _scripted_order(scene: Scene, place: int, target: int) -> int:
    unit, monster = scene.units[place], scene.units[MONSTER]
    if target == NOBODY:
        return Order.TakeAltar.value
    far = mechanics.distance(unit, scene.units[target])
    is_threatened = monster.winding_up and monster.target == place and monster.slot <= state.AREA
    if is_threatened and mechanics.can_evade(unit) and _notices(scene, unit):
        return Order.Guard.value
    if _power_slot(scene, place, target) != NOTHING:
        return Order.Power.value
    if mechanics.can_use(scene, place, _attack_slot(unit), target, 0.0):
        return Order.Attack.value
    if unit.kind == state.DEFENDER and scene.fight.has_altar and far > _FAR_OFF:
        return Order.TakeAltar.value
    if unit.kind == state.KITER and far < _TOO_CLOSE:
        return Order.Withdraw.value
    if unit.kind == state.KITER and far < _FAR_OFF:
        return Order.Circle.value
    return Order.Approach.value


@inner
def _notices(scene: Scene, unit: Any) -> bool:
    alertness = _ALERTNESS * (2 if unit.kind == state.DEFENDER else 1)
    return bool(mechanics.random_uniform(scene.fight) < alertness * unit.skill)


@inner
def act(scene: Scene, place: int, order: int) -> None:
    """Carry out a player's order for one tick. A player who cannot carry it out does nothing."""
    fight, unit = scene.fight, scene.units[place]
    if unit.stunned or mechanics.random_uniform(fight) < _HESITATION * (1 - unit.skill):
        return
    target = _choose_target(scene, place)
    if order == Order.OwnWay:
        order = _scripted_order(scene, place, target)
    them = scene.units[place if target == NOBODY else target]
    if not unit.winding_up:
        mechanics.turn(unit, them.x, them.y, False)
    if order == Order.Attack or order == Order.Power:
        slot = _attack_slot(unit) if order == Order.Attack else _power_slot(scene, place, target)
        if slot != NOTHING and mechanics.can_use(scene, place, slot, target, 0.0):
            mechanics.wind_up(scene, place, slot, target, state.PLAIN, 1.0)
    elif order == Order.Guard and mechanics.can_evade(unit):
        if unit.kind == state.KITER:
            mechanics.dodge(fight, unit, them)
        else:
            mechanics.guard(unit)
    else:
        _walk(scene, place, them, order)


@inner
def _walk(scene: Scene, place: int, them: Any, order: int) -> None:
    fight, unit = scene.fight, scene.units[place]
    metres = mechanics.stride(scene, unit)
    if order == Order.Approach:
        mechanics.go_to(fight, unit, them.x, them.y, metres, 1.4)
    elif order == Order.Withdraw:
        mechanics.back_away(fight, unit, them, metres)
    elif order == Order.Circle:
        mechanics.circle(fight, unit, them, metres, 1.0 if place % 2 else -1.0)
    elif order == Order.TakeCover:
        mechanics.seek_cover(fight, unit, them, metres)
    elif order == Order.TakeAltar:
        mechanics.go_to(fight, unit, 0.0, 0.0, metres, 1.0)
    elif order >= Order.North:
        angle = (order - Order.North.value) * math.pi / 2
        mechanics.move_by(fight, unit, math.sin(angle), math.cos(angle), metres)


@inner
def minion_act(scene: Scene, place: int) -> None:
    """Make a minion chase and bite the nearest player for one tick."""
    unit, target = scene.units[place], _choose_target(scene, place)
    if unit.stunned or target == NOBODY:
        return
    them = scene.units[target]
    mechanics.turn(unit, them.x, them.y, True)
    if mechanics.can_use(scene, place, state.MELEE, target, 0.0):
        mechanics.wind_up(scene, place, state.MELEE, target, state.PLAIN, 1.0)
    else:
        mechanics.go_to(scene.fight, unit, them.x, them.y, mechanics.stride(scene, unit), 1.2)


@inlined
def spread_out(scene: Scene, place: int) -> None:
    """Push a unit away from any ally that stands too close."""
    unit = scene.units[place]
    for other in range(place):
        them = scene.units[other]
        is_friend = them.health > 0 and not mechanics.is_foe(scene, place, other)
        if is_friend and mechanics.distance(unit, them) < _ELBOW_ROOM:
            mechanics.move_by(scene.fight, unit, unit.x - them.x + 1e-3, unit.y - them.y, 0.15)
