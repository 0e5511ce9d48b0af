"""The records that the arena's kernels work on. Times are in ticks, and lengths in metres."""

from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.payloads import Array

TICK = 0.1  # seconds
HALF = 12.0  # from the altar, in the middle, to a wall
MOST_PILLARS = 6
MONSTER, FIRST_PLAYER, FIRST_MINION, UNITS = 0, 1, 5, 8  # places in a fight
NOBODY = NOTHING = -1

KINDS = ("monster", "rusher", "kiter", "defender", "minion")
RUSHER, KITER, DEFENDER, MINION = range(1, 5)
SLOTS = ("melee", "special", "ranged", "stun", "area", "summon", "buff", "leap")
MELEE, SPECIAL, RANGED, STUN, AREA, SUMMON, BUFF, LEAP = range(8)
DAMAGE_TYPES = ("physical", "fire", "holy", "shadow")
PLAIN, SWEEP, PIERCE, SHOVE = range(4)  # how a melee blow is struck
NEAREST, WEAKEST, DEADLIEST, CROWDED, FRAILEST = range(5)  # whom the monster may go for


def _fields(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


ABILITY = np.dtype(
    [
        *_fields("f8", "damage reach radius drain boost heal"),
        *_fields("i8", "type windup cooldown stun lasts count"),  # with no cooldown, it is lacking
    ]
)
KIND = np.dtype(
    [
        *_fields("f8", "health speed regeneration sunlight_damage"),
        ("threat", "f8"),  # damage a second
        ("resistances", "f8", len(DAMAGE_TYPES)),
    ]
)
UNIT = np.dtype(
    [
        *_fields("f8", "x y facing_x facing_y health most_health skill"),
        *_fields("f8", "might boost"),  # on its damage: always, and while it is buffed
        *_fields("f8", "force aim_x aim_y"),  # of the ability in hand
        *_fields("i4", "kind slot stroke target winding_up"),
        *_fields("i4", "stunned unstunnable buffed guarding dodging evasion_cooldown"),
        *_fields("i4", "hidden since_hit lasts"),
        ("struck", "i4"),  # the slot of what it landed in the last tick
        ("cooldowns", "i4", len(SLOTS)),
    ],
    align=True,
)
FIGHT = np.dtype(
    [
        *_fields("i8", "random tick dawn outcome players has_altar has_begun"),
        ("action", "i8"),  # the monster's last
        *_fields("i8", "first_waypoint waypoints pillar_count"),
        ("objective", "f8"),
        ("pillars", "f8", (MOST_PILLARS, 3)),  # x, y, radius
        ("targets", "i8", 5),  # worked out from the rest
    ]
)


class Scene(NamedTuple):
    """One fight."""

    fight: Any
    units: Array
    kinds: Array
    abilities: Array  # [kinds, slots]
