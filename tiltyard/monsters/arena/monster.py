"""The monster's actions. A tactic says whom or what it goes for, and an execution what it does."""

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
    Scene,
)
from tiltyard.monsters.game.outline import ActionPath

Execution = IntEnum(
    "Execution",
    "Hold Approach Creep MoveAway Sprint StrafeLeft StrafeRight SeekCover Advance Rest Hide Parry "
    "Dodge Swing Thrust Execute Backstab Shove Special Shoot Stun Blast Call Roar Leap",
)
WAYPOINTS = 4
_WAYPOINT_OUT = 9.5  # from the altar: beyond any pillar
_FINISHING = 0.35  # of a player's health
_FOLLOW_THROUGH = 15  # ticks for which a tactic outlasts its ability, so that it keeps its clock
_REST = 0.004  # of its health in a tick, once it has been left alone for so many:
_LEFT_ALONE = 15
_TOE_TO_TOE = 1.4  # metres
_NOTICED = 2.5  # metres, within which nothing stays hidden

# A tactic's target, and the ability that it is for.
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
# An execution's ability, its stroke, and what its damage is multiplied by.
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
# "Always charging", from the least to the most wanted.
_CHARGE = (
    ("MeleeCombo", "Approach"),
    ("MeleeCombo", "Swing"),
    ("SpecialAbility", "Special"),
)


def tabulate_actions(paths: tuple[ActionPath, ...]) -> Array:
    plays = [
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
    return np.array(plays, _ACTION)


@inner
def choose_targets(scene: Scene) -> None:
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
def is_legal(scene: Scene, play: Any) -> bool:
    """A stun changes nothing here: the monster goes on choosing, and its body does not follow."""
    monster, target = scene.units[MONSTER], scene.fight.targets[play.aim]
    them = scene.units[max(target, 0)]
    if play.needs != NOTHING:
        whole, left = scene.abilities[0, play.needs].cooldown, monster.cooldowns[play.needs]
        if not whole or 0 < left < whole - _FOLLOW_THROUGH:
            return False
    if play.aim == state.WEAKEST and (
        target == NOBODY or them.health > _FINISHING * them.most_health
    ):
        return False
    if play.slot != NOTHING:
        further = mechanics.LUNGE if play.stroke == state.PIERCE else 0.0
        is_open = play.do != Execution.Backstab or not mechanics.faces(them, monster)
        return is_open and mechanics.can_use(scene, MONSTER, play.slot, target, further)
    if play.do == Execution.Parry or play.do == Execution.Dodge:
        return mechanics.can_evade(monster)
    return bool(play.do != Execution.Hide or not _is_watched(scene, math.inf))


@inner
def scripted_action(scene: Scene, plays: Array) -> int:
    """The script: run at the nearest player, and hit as hard as it can."""
    best = 0
    for action in range(len(plays)):
        if plays[action].eagerness > plays[best].eagerness and is_legal(scene, plays[action]):
            best = action
    return best


@inner
def act(scene: Scene, play: Any) -> None:
    fight, monster = scene.fight, scene.units[MONSTER]
    if monster.stunned or not is_legal(scene, play):
        return
    target, metres = fight.targets[play.aim], mechanics.stride(scene, monster)
    them = scene.units[max(target, 0)]  # with no player, itself: a move about it goes nowhere
    mechanics.turn(monster, them.x, them.y, True)
    if play.slot != NOTHING:
        mechanics.wind_up(scene, MONSTER, play.slot, target, play.stroke, play.force)
    elif play.do == Execution.Parry:
        mechanics.guard(monster)
    elif play.do == Execution.Dodge:
        mechanics.dodge(fight, monster, them)
    elif play.do == Execution.Hide:
        monster.hidden = 1
    elif play.do == Execution.Rest and monster.since_hit >= _LEFT_ALONE:
        mechanics.heal(monster, _REST * monster.most_health)
    elif play.do == Execution.Advance:
        _patrol(fight, monster, play, metres)
    elif play.do == Execution.Approach:
        mechanics.go_to(
            fight, monster, them.x, them.y, metres, _approach_distance(scene, play, them)
        )
        monster.hidden = 0
    else:
        _move(fight, monster, them, play.do, metres)
    if monster.hidden and (not play.is_stealthy or _is_watched(scene, _NOTICED)):
        monster.hidden = 0


@inner
def _approach_distance(scene: Scene, play: Any, them: Any) -> float:
    """For the ability that the tactic is for."""
    if play.needs == NOTHING or not mechanics.can_see(scene.fight, scene.units[MONSTER], them):
        return _TOE_TO_TOE
    return float(max(0.6 * scene.abilities[0, play.needs].reach, _TOE_TO_TOE))


@inner
def _move(fight: Any, monster: Any, them: Any, do: int, metres: float) -> None:
    if do == Execution.Creep:
        mechanics.go_to(fight, monster, them.x, them.y, 0.6 * metres, _TOE_TO_TOE)
    elif do == Execution.MoveAway:
        mechanics.back_away(fight, monster, them, metres)
    elif do == Execution.Sprint:  # faster, with its back turned
        mechanics.back_away(fight, monster, them, 1.3 * metres)
        monster.facing_x, monster.facing_y = -monster.facing_x, -monster.facing_y
    elif do == Execution.StrafeLeft or do == Execution.StrafeRight:
        mechanics.circle(fight, monster, them, metres, 1.0 if do == Execution.StrafeLeft else -1.0)
    elif do == Execution.SeekCover:
        mechanics.seek_cover(fight, monster, them, metres)


@inner
def _patrol(fight: Any, monster: Any, play: Any, metres: float) -> None:
    x, y = (0.0, 0.0) if play.guards_altar else waypoint(fight)
    mechanics.turn(monster, x, y, True)
    mechanics.go_to(fight, monster, x, y, metres, 0.0)
    if not play.guards_altar and mechanics.length(x - monster.x, y - monster.y) < 1:
        fight.waypoints += 1
