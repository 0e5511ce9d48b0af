"""What the monster, the players and the minions do in one tick, and the scripts that play them.

In a monster's action, the tactic chooses the target, and the execution says what is done to it.
The players are all given one order.
"""

import math
from enum import IntEnum
from typing import Any

import numpy as np

from tiltyard.core.jit import inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena import mechanics, state
from tiltyard.monsters.arena.state import (
    FIRST_MINION,
    FIRST_PLAYER,
    MONSTER,
    NOBODY,
    NOTHING,
    UNITS,
    Scene,
)
from tiltyard.monsters.game.outline import ActionPath

Execution = IntEnum(
    "Execution",
    "Hold Approach Creep MoveAway Sprint StrafeLeft StrafeRight SeekCover Advance Rest Hide Parry "
    "Dodge Swing Thrust Execute Backstab Shove Special Shoot Stun Blast Call Roar Leap",
)
WAYPOINTS = 4
_WAYPOINT_OUT = 9.5  # metres from the altar, which is beyond any pillar
_FINISHING = 0.35  # A finishing move needs a player below this share of its health.
_FOLLOW_THROUGH = 15  # A tactic stays legal this many ticks after its ability is used.
_REST = 0.004  # the share of its health that the monster regains in a tick of rest
_LEFT_ALONE = 15  # Resting heals only this many ticks after the last hit.
_CLOSE_RANGE = 1.4  # metres
_NOTICED = 2.5  # Nothing stays hidden within this many metres of a player who sees it.

# Each tactic has a way to choose its target, and the ability that it needs.
_TACTICS = {
    "UseRanged": (state.NEAREST, state.RANGED),
    "SpecialAbility": (state.NEAREST, state.SPECIAL),
    "FinishMove": (state.WEAKEST, state.MELEE),
    "StunPriority": (state.DEADLIEST, state.STUN),
    "AOEAtCluster": (state.CROWDED, state.AREA),
    "HuntBackline": (state.FRAILEST, NOTHING),
    "CallMinions": (state.NEAREST, state.SUMMON),
    "Rally": (state.NEAREST, state.BUFF),
    "Pounce": (state.FRAILEST, state.LEAP),
}
# Each of these executions has an ability, a stroke and a multiplier of damage.
_BLOWS = {
    "Swing": (state.MELEE, state.SWEEP, 1),
    "Thrust": (state.MELEE, state.PIERCE, 1),
    "Execute": (state.MELEE, state.PLAIN, 2),
    "Backstab": (state.MELEE, state.PLAIN, 2),
    "Shove": (state.MELEE, state.SHOVE, 0.3),
    "Special": (state.SPECIAL, state.PLAIN, 1),
    "Shoot": (state.RANGED, state.PLAIN, 1),
    "Stun": (state.STUN, state.PLAIN, 1),
    "Blast": (state.AREA, state.PLAIN, 1),
    "Call": (state.SUMMON, state.PLAIN, 1),
    "Roar": (state.BUFF, state.PLAIN, 1),
    "Leap": (state.LEAP, state.PLAIN, 1),
}
_ACTION = np.dtype(
    [
        *((name, "i8") for name in ("do", "aim", "needs", "slot", "stroke")),
        ("force", "f8"),
        *((name, "i8") for name in ("is_stealthy", "guards_altar", "eagerness")),
    ]
)
# The script takes the last of these that is legal.
_CHARGE = (
    ("MeleeCombo", "Approach"),
    ("MeleeCombo", "Swing"),
    ("SpecialAbility", "Special"),
)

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


def tabulate_actions(paths: tuple[ActionPath, ...]) -> Array:
    """Return a record for each action, with what the kernels need to know of it."""
    table = [
        (
            Execution[execution],
            *_TACTICS.get(tactic, (state.NEAREST, NOTHING)),
            *_BLOWS.get(execution, (NOTHING, state.PLAIN, 0)),
            intent == "Ambush",
            tactic == "GuardAltar",
            _CHARGE.index((tactic, execution)) + 1 if (tactic, execution) in _CHARGE else 0,
        )
        for intent, tactic, execution in paths
    ]
    return np.array(table, _ACTION)


@inner
def choose_targets(scene: Scene) -> None:
    """Find the player that each way of choosing a target picks."""
    for aim in range(len(scene.fight.targets)):
        scene.fight.targets[aim], least = NOBODY, math.inf
        for place in range(FIRST_PLAYER, FIRST_MINION):
            rank = _rank(scene, aim, place) if scene.units[place].health > 0 else math.inf
            if rank < least:
                scene.fight.targets[aim], least = place, rank


@inlined
def _rank(scene: Scene, aim: int, place: int) -> float:
    player, rank = scene.units[place], 0.0
    if aim == state.WEAKEST:
        rank = player.health / player.most_health
    elif aim == state.DEADLIEST:
        rank = 100.0 if player.unstunnable else -scene.kinds[player.kind].threat
    elif aim == state.CROWDED:
        rank = -mechanics.count_neighbours(scene, place)
    elif aim == state.FRAILEST:
        rank = player.most_health
    return rank + 1e-3 * mechanics.distance(scene.units[MONSTER], player)


@inner
def waypoint(fight: Any) -> tuple[float, float]:
    """Return the position of the next waypoint on the monster's patrol."""
    angle = (fight.first_waypoint + fight.waypoints) * math.pi / 2
    return _WAYPOINT_OUT * math.cos(angle), _WAYPOINT_OUT * math.sin(angle)


@inner
def _is_watched(scene: Scene, within: float) -> bool:
    for place in range(FIRST_PLAYER, FIRST_MINION):
        player, monster = scene.units[place], scene.units[MONSTER]
        is_near = player.health > 0 and mechanics.distance(player, monster) < within
        if is_near and mechanics.can_see(scene.fight, player, monster):
            return True
    return False


@inlined
def is_legal(scene: Scene, choice: Any) -> bool:
    """Say whether an action is legal. A stunned monster still chooses, to no effect."""
    monster, target = scene.units[MONSTER], scene.fight.targets[choice.aim]
    them = scene.units[max(target, 0)]
    if choice.needs != NOTHING:
        whole, left = scene.abilities[0, choice.needs].cooldown, monster.cooldowns[choice.needs]
        if not whole or 0 < left < whole - _FOLLOW_THROUGH:
            return False
    if choice.aim == state.WEAKEST and (
        target == NOBODY or them.health > _FINISHING * them.most_health
    ):
        return False
    if choice.slot != NOTHING:
        further = mechanics.LUNGE if choice.stroke == state.PIERCE else 0.0
        is_open = choice.do != Execution.Backstab or not mechanics.faces(them, monster)
        return is_open and mechanics.can_use(scene, MONSTER, choice.slot, target, further)
    if choice.do == Execution.Parry or choice.do == Execution.Dodge:
        return mechanics.can_evade(monster)
    return bool(choice.do != Execution.Hide or not _is_watched(scene, math.inf))


@inner
def scripted_action(scene: Scene, table: Array) -> int:
    """Return the script's action: run at the nearest player, and hit as hard as possible."""
    best = 0
    for action in range(len(table)):
        if table[action].eagerness > table[best].eagerness and is_legal(scene, table[action]):
            best = action
    return best


@inner
def monster_act(scene: Scene, choice: Any) -> None:
    """Carry out the monster's action for one tick."""
    fight, monster = scene.fight, scene.units[MONSTER]
    if monster.stunned or not is_legal(scene, choice):
        return
    target, metres = fight.targets[choice.aim], mechanics.stride(scene, monster)
    player = scene.units[max(target, 0)]  # With no player left, this is the monster itself.
    mechanics.turn(monster, player.x, player.y, True)
    if choice.slot != NOTHING:
        mechanics.wind_up(scene, MONSTER, choice.slot, target, choice.stroke, choice.force)
    elif choice.do == Execution.Parry:
        mechanics.guard(monster)
    elif choice.do == Execution.Dodge:
        mechanics.dodge(fight, monster, player)
    elif choice.do == Execution.Hide:
        monster.hidden = 1
    elif choice.do == Execution.Rest and monster.since_hit >= _LEFT_ALONE:
        mechanics.heal(monster, _REST * monster.most_health)
    elif choice.do == Execution.Advance:
        _patrol(fight, monster, choice, metres)
    elif choice.do == Execution.Approach:
        mechanics.go_to(
            fight, monster, player.x, player.y, metres, _approach_distance(scene, choice, player)
        )
        monster.hidden = 0
    else:
        _move_monster(fight, monster, player, choice.do, metres)
    if monster.hidden and (not choice.is_stealthy or _is_watched(scene, _NOTICED)):
        monster.hidden = 0


@inner
def _approach_distance(scene: Scene, choice: Any, them: Any) -> float:
    """Return how near to come for the ability that the tactic needs."""
    if choice.needs == NOTHING or not mechanics.can_see(scene.fight, scene.units[MONSTER], them):
        return _CLOSE_RANGE
    return float(max(0.6 * scene.abilities[0, choice.needs].reach, _CLOSE_RANGE))


@inner
def _move_monster(fight: Any, monster: Any, them: Any, do: int, metres: float) -> None:
    if do == Execution.Creep:
        mechanics.go_to(fight, monster, them.x, them.y, 0.6 * metres, _CLOSE_RANGE)
    elif do == Execution.MoveAway:
        mechanics.back_away(fight, monster, them, metres)
    elif do == Execution.Sprint:  # It is faster, but its back is turned.
        mechanics.back_away(fight, monster, them, 1.3 * metres)
        monster.facing_x, monster.facing_y = -monster.facing_x, -monster.facing_y
    elif do == Execution.StrafeLeft or do == Execution.StrafeRight:
        mechanics.circle(fight, monster, them, metres, 1.0 if do == Execution.StrafeLeft else -1.0)
    elif do == Execution.SeekCover:
        mechanics.seek_cover(fight, monster, them, metres)


@inner
def _patrol(fight: Any, monster: Any, choice: Any, metres: float) -> None:
    x, y = (0.0, 0.0) if choice.guards_altar else waypoint(fight)
    mechanics.turn(monster, x, y, True)
    mechanics.go_to(fight, monster, x, y, metres, 0.0)
    if not choice.guards_altar and mechanics.length(x - monster.x, y - monster.y) < 1:
        fight.waypoints += 1


@inlined
def _nearest_foe(scene: Scene, place: int) -> int:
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
def player_act(scene: Scene, place: int, order: int) -> None:
    """Carry out a player's order for one tick. A player who cannot carry it out does nothing."""
    fight, unit = scene.fight, scene.units[place]
    if unit.stunned or mechanics.random_uniform(fight) < _HESITATION * (1 - unit.skill):
        return
    target = _nearest_foe(scene, place)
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
        _move_player(scene, place, them, order)


@inner
def _move_player(scene: Scene, place: int, them: Any, order: int) -> None:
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
    unit, target = scene.units[place], _nearest_foe(scene, place)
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
