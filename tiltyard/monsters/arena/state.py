"""The arena's state: the records that its kernels work on, and building, saving and editing them.

Times are in ticks, and lengths in metres. A unit's `place` is its index in a fight.
"""

import json
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.text_files import read_yaml
from tiltyard.monsters.arena.species import Ability, Fighter, Species, Summon
from tiltyard.runs.files import check_format

TICK = 0.1  # seconds
HALF = 12.0  # the distance from the altar, in the middle, to a wall
BODY = 0.5  # the radius of every unit
MOST_PILLARS = 6
MONSTER, FIRST_PLAYER, FIRST_MINION, UNITS = 0, 1, 5, 8  # places in a fight
NOBODY = NOTHING = -1

KINDS = ("monster", "rusher", "kiter", "defender", "minion")
RUSHER, KITER, DEFENDER, MINION = range(1, 5)
SLOTS = ("melee", "special", "ranged", "stun", "area", "summon", "buff", "leap")
MELEE, SPECIAL, RANGED, STUN, AREA, SUMMON, BUFF, LEAP = range(8)
DAMAGE_TYPES = ("physical", "fire", "holy", "shadow")
PLAIN, SWEEP, PIERCE, SHOVE = range(4)  # how a melee blow is struck
NEAREST, WEAKEST, DEADLIEST, CROWDED, FRAILEST = range(5)  # the ways to choose a target

SAVE_FORMAT = 1
_MINION_SPEED = 5.0
# Kernels index by these fields without checking them, so a loaded fight is checked here.
_PLACES = {
    "kind": len(KINDS),
    "slot": len(SLOTS),
    "target": UNITS,
    "pillar_count": MOST_PILLARS + 1,
}
_LEAST_HEALTH = 1e-3  # A unit that died would shift the indices of later entities.
_TIMERS = ("stunned", "since_hit", "evasion_cooldown")
_NEVER = 2**31


def _fields(kind: str, names: str) -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


ABILITY = np.dtype(
    [
        *_fields("f8", "damage reach radius drain boost heal"),
        *_fields("i8", "type windup cooldown stun lasts count"),  # A cooldown of 0 means absent.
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
        *_fields("f8", "might boost"),  # These scale its damage: always, and while it is buffed.
        *_fields("f8", "force aim_x aim_y"),  # These belong to the ability being used.
        *_fields("i4", "kind slot stroke target winding_up"),
        *_fields("i4", "stunned unstunnable buffed guarding dodging evasion_cooldown"),
        *_fields("i4", "hidden since_hit lasts"),
        ("struck", "i4"),  # the slot of the ability that landed in the last tick
        ("cooldowns", "i4", len(SLOTS)),
    ],
    align=True,
)
FIGHT = np.dtype(
    [
        *_fields("i8", "random tick dawn outcome players has_altar has_begun"),
        ("action", "i8"),  # the monster's last action
        *_fields("i8", "first_waypoint waypoints pillar_count"),
        ("objective", "f8"),
        ("pillars", "f8", (MOST_PILLARS, 3)),  # x, y, radius
        ("targets", "i8", 5),  # These are derived from the rest, and not saved.
    ]
)
_FIGHT_FIELDS = [name for name in FIGHT.names or () if name != "targets"]


class Scene(NamedTuple):
    """The records of one fight, with the tables that all fights share."""

    fight: Any
    units: Array
    kinds: Array
    abilities: Array  # [kinds, slots]


def tabulate_fighters(species: Species) -> tuple[Array, Array]:
    """Return the `kinds` and `abilities` of a `Scene`, for a species, the players and minions."""
    kinds = np.zeros(len(KINDS), KIND)
    abilities = np.zeros((len(KINDS), len(SLOTS)), ABILITY)
    fighters = species, *_players(), _minion(species.abilities.summon or Summon())
    for kind, row, fighter in zip(kinds, abilities, fighters, strict=True):
        for name in ("health", "speed", "regeneration", "sunlight_damage"):
            kind[name] = getattr(fighter, name)
        kind["resistances"] = [getattr(fighter.resistances, name) for name in DAMAGE_TYPES]
        for record, slot in zip(row, SLOTS, strict=True):
            if ability := getattr(fighter.abilities, slot):
                _fill_ability(record, ability)
        kind["threat"] = (row["damage"] / np.maximum(row["cooldown"], 1)).sum() / TICK
    return kinds, abilities


@cache
def _players() -> list[Fighter]:
    styles = read_yaml(Path(__file__).with_name("players.yaml"))
    return [Fighter.model_validate(styles[name]) for name in KINDS[1:-1]]


def _minion(summon: Summon) -> Fighter:
    bite = {"melee": {"damage": summon.damage, "type": summon.type}} if summon.damage else {}
    return Fighter.model_validate(
        {"health": summon.health, "speed": _MINION_SPEED, "abilities": bite}
    )


def _fill_ability(record: np.void, ability: Ability) -> None:
    for name, value in ability:
        if name in ("windup", "cooldown"):
            record[name] = max(round(value / TICK), 1)
        elif name in ("stun", "lasts"):
            record[name] = round(value / TICK)
        elif name == "type":
            record[name] = DAMAGE_TYPES.index(value)
        elif name not in ("name", "health"):
            record[name] = value


def fight_to_json(species: str, fight: Any, units: Array) -> bytes:
    """Return a fight as JSON in which every number is exact."""
    names = UNIT.names or ()
    columns = zip(*(units[name].tolist() for name in names), strict=True)
    written = {
        "format": SAVE_FORMAT,
        "species": species,
        **{name: fight[name].tolist() for name in _FIGHT_FIELDS},
        "units": [dict(zip(names, unit, strict=True)) for unit in columns],
    }
    return json.dumps(written).encode()


@lru_cache(maxsize=64)  # A search restores the same fight many times.
def fight_from_json(saved: bytes) -> tuple[str, Array, Array]:
    """Return a saved fight's species, its record and its units' records, or raise `BadInput`."""
    fight, units = np.zeros((), FIGHT), np.zeros(UNITS, UNIT)
    try:
        written = json.loads(saved)
        check_format(written["format"], SAVE_FORMAT, "The fight")
        if written["format"] != SAVE_FORMAT:
            raise ValueError(f"it has format {written['format']}, which never existed")
        for name in _FIGHT_FIELDS:
            _set_field(fight, name, written[name])
        for name in UNIT.names or ():
            _set_field(units, name, [unit[name] for unit in written["units"]])
        if not units["most_health"][0] > 0 or (units["health"] > units["most_health"]).any():
            raise ValueError("some health is over its most_health")
        return written["species"], fight, units
    except BadInput:
        raise
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"That is no saved fight of the arena: {why}.") from None


def _set_field(records: Array, name: str, given: Any) -> None:
    values = np.array(given, records[name].dtype)
    if values.shape != records[name].shape or not np.isfinite(values).all():
        raise ValueError(f"{name} should be finite numbers, shaped {records[name].shape}")
    if name in _PLACES and not (values.min() >= 0 and values.max() < _PLACES[name]):
        raise ValueError(f"{name} should be from 0 to {_PLACES[name] - 1}")
    records[name] = values


def edit_feature(scene: Scene, entity: int, feature: str, value: float) -> bool:
    """Set a feature that the monster sees. Return False for a derived one, such as cover."""
    group, _, name = feature.partition(".")
    if group == "world":
        return _edit_world(scene.fight, name, value)
    seen = np.flatnonzero((scene.units["health"] > 0) & (scene.units["hidden"] == 0))
    place = MONSTER if group == "self" else seen[seen != MONSTER][entity]
    return _edit_unit(scene, scene.units[place], name, value)


def _edit_world(fight: Any, name: str, value: float) -> bool:
    if name == "objective":
        fight["objective"] = value
    elif name == "sunlight":
        fight["dawn"] = 0 if value else _NEVER
    return name in ("objective", "sunlight")


def _edit_unit(scene: Scene, unit: Any, name: str, value: float) -> bool:
    has = scene.abilities["cooldown"][unit["kind"]] > 0
    slots = {f"{key}_cooldown": slot for slot, key in enumerate(SLOTS) if has[slot]}
    slots["attack_cooldown"] = MELEE if has[MELEE] else RANGED
    if name in ("x", "y"):
        unit[name] = np.clip(value, BODY - HALF, HALF - BODY)
    elif name == "health":
        unit[name] = max(value, _LEAST_HEALTH) * unit["most_health"]
    elif name in ("skill", "hidden"):
        unit[name] = value
    elif name in _TIMERS:
        unit[name] = round(value / TICK)
    elif name in slots:
        unit["cooldowns"][slots[name]] = round(value / TICK)
    else:
        return False
    return True
