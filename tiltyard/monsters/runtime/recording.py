"""A fight as lines of JSON, from which the studio works out every decision again."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.difficulty import FULL
from tiltyard.monsters.runtime.states import States

FORMAT = 1

Line = dict[str, Any]


def ticks(bundle: str, npcs: Array, states: States, actions: Array) -> Iterator[Line]:
    """One for each NPC. A state that could not be read has no `own`."""
    entities = np.split(states.entities, states.counts.cumsum())
    for row, npc in enumerate(npcs):
        yield {
            "recording": FORMAT,
            "fight": int(npc["serial"]),
            "bundle": bundle,
            "level": int(npc["level"]) / FULL,
            "own": [] if states.is_missing[row] else numbers(states.own[row]),
            "entities": [] if states.is_missing[row] else numbers(entities[row]),
            "legal": states.legal[row].astype(int).tolist(),
            "action": int(actions[row]),
        }


def ending(serial: int, outcome: str) -> Line:
    return {"recording": FORMAT, "fight": serial, "outcome": outcome}


def numbers(values: Array) -> list[float | None]:
    """In the fewest digits that give each float32 back, and null for what is no finite number."""
    short = map(float, values.astype(np.float32).ravel().astype(str))
    return [one if math.isfinite(one) else None for one in short]
