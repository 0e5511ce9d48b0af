"""A fight as JSON, with every number exact."""

import json
from functools import lru_cache
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.arena.layout import FIGHT, KINDS, MOST_PILLARS, SLOTS, UNIT, UNITS

FORMAT = 1
_FIGHT_FIELDS = [name for name in FIGHT.names or () if name != "targets"]
# Kernels look things up by these, unchecked.
_PLACES = {
    "kind": len(KINDS),
    "slot": len(SLOTS),
    "target": UNITS,
    "pillar_count": MOST_PILLARS + 1,
}


def to_json(species: str, fight: Any, units: Array) -> bytes:
    names = UNIT.names or ()
    columns = zip(*(units[name].tolist() for name in names), strict=True)
    written = {
        "format": FORMAT,
        "species": species,
        **{name: fight[name].tolist() for name in _FIGHT_FIELDS},
        "units": [dict(zip(names, unit, strict=True)) for unit in columns],
    }
    return json.dumps(written).encode()


@lru_cache(maxsize=64)  # a search goes back to one fight again and again
def from_json(saved: bytes) -> tuple[str, Array, Array]:
    fight, units = np.zeros((), FIGHT), np.zeros(UNITS, UNIT)
    try:
        written = json.loads(saved)
        if written["format"] != FORMAT:
            raise BadInput(f"The fight is in format {written['format']}: upgrade Tiltyard.")
        for name in _FIGHT_FIELDS:
            _put(fight, name, written[name])
        for name in UNIT.names or ():
            _put(units, name, [unit[name] for unit in written["units"]])
        if not units["most_health"][0] > 0 or (units["health"] > units["most_health"]).any():
            raise ValueError("some health is over its most_health")
        return written["species"], fight, units
    except BadInput:
        raise
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"That is no saved fight of the arena: {why}.") from None


def _put(records: Array, name: str, given: Any) -> None:
    values = np.array(given, records[name].dtype)
    if values.shape != records[name].shape or not np.isfinite(values).all():
        raise ValueError(f"{name} should be finite numbers, shaped {records[name].shape}")
    if name in _PLACES and not (values.min() >= 0 and values.max() < _PLACES[name]):
        raise ValueError(f"{name} should be from 0 to {_PLACES[name] - 1}")
    records[name] = values
