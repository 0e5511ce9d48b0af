"""Where things are in a state, by the declaration's `map`."""

import math
from itertools import compress
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import Side
from tiltyard.monsters.runtime.observations import StateBatch


class MapLayout:
    """Each feature is known by its column. With no places, entities lie on a line, by distance."""

    def __init__(self, side: Side) -> None:
        self.own = list(side.features.own_ranges)
        self.ranges = side.features.all_ranges
        self.entity = [f"entity.{name}" for name in side.features.entity]
        # The digits after the point that divide each range into at least 100 steps.
        self.digits = {
            name: 2 - math.floor(math.log10(high - low))
            for name, (low, high) in self.ranges.items()
        }
        given = side.map
        self._map = given

        def own(*names: str) -> list[int]:
            return _columns(self.own, names)

        def entity(*names: str) -> list[int]:
            return _columns(self.entity, names)

        self.at = own(*given.at or ("self.x", "self.y"))
        self.places = entity(*given.entities or ("entity.x", "entity.y"))
        self.is_relative = given.relative or not self.places
        self.distance = next(iter(entity("entity.distance")), None)
        self.places = self.places or entity("entity.distance")
        self.health = next(iter(own(given.health or "self.health", *side.stakes)), None)
        self.entity_health = next(iter(entity("entity.health")), None)
        self.foe = next(iter(entity(given.foe or "entity.foe")), None)
        self._kinds = entity(*given.kinds)

    def has(self, feature: str, entity: int, count: int) -> bool:
        """Return whether a state of `count` entities has that feature. The monster is -1."""
        return feature in self.own if entity < 0 else entity < count and feature in self.entity

    def within(self, feature: str, value: float) -> float:
        low, high = self.ranges[feature]
        return min(max(value, low), high)

    def fractional(self, states: StateBatch) -> set[str]:
        """Return the features that are not a whole number in some of these states."""
        flags = (np.nan_to_num(one) % 1 != 0 for one in (states.own, states.entities))
        return set(compress(self.own + self.entity, np.hstack([one.any(0) for one in flags])))

    def ranks(self, entities: Array) -> Array:
        """Return each entity's number as features and rules have it: the nearest is `entity1`."""
        if not len(entities):
            return np.zeros(0, int)
        return np.lexsort((*entities.T[::-1], entities[:, self.distance])).argsort() + 1

    def place(self, own: Array) -> Array:
        """[..., 2]: the monster's."""
        return _plane(own[..., self.at])

    def places_of(self, own: Array, entities: Array) -> Array:
        """[entities, 2]"""
        return np.asarray(_plane(entities[:, self.places]) + self.is_relative * self.place(own))

    def nearest_foe(self, entities: Array) -> float:
        foes = entities if self.foe is None else entities[entities[:, self.foe] > 0]
        return float(foes[:, self.distance].min()) if len(foes) else np.nan

    def bounds(self) -> list[tuple[float, float]]:
        """Of x, and of y where there is one."""
        names = [self.own[one] for one in self.at] or [self.entity[one] for one in self.places]
        return [self.ranges[name] for name in names] or [(-1, 1)]

    def to_json(self) -> dict[str, Any]:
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
            "landmarks": [(name, *one) for name, one in self._map.landmarks.items()],
        }


def _columns(known: list[str], names: tuple[str, ...]) -> list[int]:
    lower = [name.lower() for name in known]
    return [lower.index(name.lower()) for name in names if name.lower() in lower]


def _plane(places: Array) -> Array:
    plane = np.zeros((*places.shape[:-1], 2), places.dtype)
    plane[..., : places.shape[-1]] = places
    return plane


GONE = -1
MAX_COST_PER_TICK = 1.0  # a cost: a move across a quarter of the map, or a change of side
_PLACE_WEIGHT = 4


def match_entities(
    layout: MapLayout, before: StateBatch, after: StateBatch, most: float = 1e6
) -> Array:
    """Return the row in `after` of each entity of `before`, or `GONE`. Each has one state.

    The pairs are those that differ least in all. A pair that costs `most` is no match.
    """
    costs = np.minimum(_costs(layout, before, after), most)
    old, new = linear_sum_assignment(costs)
    rows = np.full(len(before.entities), GONE)
    rows[old] = np.where(costs[old, new] < most, new, GONE)
    return rows


def _costs(layout: MapLayout, before: StateBatch, after: StateBatch) -> Array:
    """Return [before, after]. Place and health count most, since flags can flip at any tick."""
    if not (len(before.entities) and len(after.entities)):
        return np.zeros((len(before.entities), len(after.entities)))
    old, new = (layout.places_of(one.own[0], one.entities) for one in (before, after))
    moves = np.linalg.norm(np.nan_to_num(old[:, None] - new), axis=-1) / np.ptp(layout.bounds()[0])
    spans = [high - low for low, high in map(layout.ranges.__getitem__, layout.entity)]
    shares = np.abs(np.nan_to_num(before.entities[:, None] - after.entities)) / spans
    costs = _PLACE_WEIGHT * moves + shares.mean(-1)
    for column, weight in ((layout.entity_health, 0.5), (layout.foe, 1)):
        if column is not None:
            costs += weight * shares[..., column]
    return np.asarray(costs)
