"""Sets what the monster sees of a fight. What follows from the rest, such as cover, cannot be."""

from typing import Any

import numpy as np

from tiltyard.monsters.arena.ground import BODY
from tiltyard.monsters.arena.layout import HALF, MELEE, MONSTER, RANGED, SLOTS, TICK, Scene

_LEAST_HEALTH = 1e-3  # or the entities after it would change places
_TIMERS = ("stunned", "since_hit", "evasion_cooldown")
_NEVER = 2**31


def edit(scene: Scene, entity: int, feature: str, value: float) -> bool:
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
    slots = {f"{one}_cooldown": slot for slot, one in enumerate(SLOTS) if has[slot]}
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
