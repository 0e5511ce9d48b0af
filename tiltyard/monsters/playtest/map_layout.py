"""Where the monster and the entities of a state are on the map, and which entity is which."""

import math
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import Side
from tiltyard.monsters.runtime.observations import StateBatch

GONE = -1
MAX_COST_PER_TICK = 1.0  # This is the cost of crossing a quarter of the map, or of changing side.
_PLACE_WEIGHT = 4


class MapLayout:
    """The columns of a state that hold positions, health and sides, by the declaration's `map`.

    If the game gives no positions, entities lie on a line at their distances.
    """

    def __init__(self, side: Side) -> None:
        self.own = list(side.features.own_ranges)
        self.ranges = side.features.all_ranges
        self.entity = [f"entity.{name}" for name in side.features.entity]
        # This many decimals divide each range into at least 100 steps.
        self.digits = {
            name: 2 - math.floor(math.log10(high - low))
            for name, (low, high) in self.ranges.items()
        }
        self._map = declared = side.map
        own, entity = partial(_columns, self.own), partial(_columns, self.entity)
        self.at = own(*declared.at or ("self.x", "self.y"))
        self.places = entity(*declared.entities or ("entity.x", "entity.y"))
        self.is_relative = declared.relative or not self.places
        self.distance = next(iter(entity("entity.distance")), None)
        self.places = self.places or entity("entity.distance")
        self.health = next(iter(own(declared.health or "self.health", *side.stakes)), None)
        self.entity_health = next(iter(entity("entity.health")), None)
        self.foe = next(iter(entity(declared.foe or "entity.foe")), None)
        self._kinds = entity(*declared.kinds)

    def has(self, feature: str, entity: int, count: int) -> bool:
        """Return whether a state of `count` entities has that feature. The monster is -1."""
        return feature in self.own if entity < 0 else entity < count and feature in self.entity

    def within(self, feature: str, value: float) -> float:
        """Return the value, clipped to the feature's range."""
        low, high = self.ranges[feature]
        return min(max(value, low), high)

    def fractional(self, states: StateBatch) -> set[str]:
        """Return the features that are not a whole number in some of these states."""
        flags = (np.nan_to_num(values) % 1 != 0 for values in (states.own, states.entities))
        return set(compress(self.own + self.entity, np.hstack([flag.any(0) for flag in flags])))

    def ranks(self, entities: Array) -> Array:
        """Return each entity's number as features and rules have it: the nearest is `entity1`."""
        if not len(entities):
            return np.zeros(0, int)
        return np.lexsort((*entities.T[::-1], entities[:, self.distance])).argsort() + 1

    def place(self, own: Array) -> Array:
        """Return the monster's position, as [..., 2]."""
        return _plane(own[..., self.at])

    def places_of(self, own: Array, entities: Array) -> Array:
        """Return the absolute position of each entity, as [entities, 2]."""
        return np.asarray(_plane(entities[:, self.places]) + self.is_relative * self.place(own))

    def nearest_foe(self, entities: Array) -> float:
        """Return the distance to the nearest foe, or NaN if there is none."""
        foes = entities if self.foe is None else entities[entities[:, self.foe] > 0]
        return float(foes[:, self.distance].min()) if len(foes) else np.nan

    def bounds(self) -> list[tuple[float, float]]:
        """Return the range of x, and the range of y if the map has one."""
        names = [self.own[i] for i in self.at] or [self.entity[i] for i in self.places]
        return [self.ranges[name] for name in names] or [(-1, 1)]

    def to_json(self) -> dict[str, Any]:
        """Return the layout as the studio's page reads it."""
        return {
            "own": self.own,
            "entity": self.entity,
            "ranges": self.ranges,
            "digits": self.digits,
            "at": self.at,
            "places": self.places,
            "relative": self.is_relative,
            "health": self.health,
            "entityHealth": self.entity_health,
            "foe": self.foe,
            "kinds": self._kinds,
            "bounds": self.bounds(),
            "landmarks": [(name, *circle) for name, circle in self._map.landmarks.items()],
        }


def match_entities(
    layout: MapLayout, before: StateBatch, after: StateBatch, max_cost: float = 1e6
) -> Array:
    """Return the row in `after` of each entity of `before`, or `GONE`. Each holds one state.

    A game gives its entities no ids, so they are paired at the least total cost of their
    differences. A pair that costs `max_cost` or more is not a match.
    """
    costs = np.minimum(_costs(layout, before, after), max_cost)
    old, new = linear_sum_assignment(costs)
    rows = np.full(len(before.entities), GONE)
    rows[old] = np.where(costs[old, new] < max_cost, new, GONE)
    return rows


def _costs(layout: MapLayout, before: StateBatch, after: StateBatch) -> Array:
    """Return [before, after]. Place and health count most, since flags can flip at any tick."""
    if not (len(before.entities) and len(after.entities)):
        return np.zeros((len(before.entities), len(after.entities)))
    old, new = (layout.places_of(state.own[0], state.entities) for state in (before, after))
    moves = np.linalg.norm(np.nan_to_num(old[:, None] - new), axis=-1) / np.ptp(layout.bounds()[0])
    spans = [high - low for low, high in map(layout.ranges.__getitem__, layout.entity)]
    shares = np.abs(np.nan_to_num(before.entities[:, None] - after.entities)) / spans
    costs = _PLACE_WEIGHT * moves + shares.mean(-1)
    for column, weight in ((layout.entity_health, 0.5), (layout.foe, 1)):
        if column is not None:
            costs += weight * shares[..., column]
    return np.asarray(costs)


def _columns(known: list[str], *names: str) -> list[int]:
    lower = [name.lower() for name in known]
    return [lower.index(name.lower()) for name in names if name.lower() in lower]


def _plane(places: Array) -> Array:
    plane = np.zeros((*places.shape[:-1], 2), places.dtype)
    plane[..., : places.shape[-1]] = places
    return plane
