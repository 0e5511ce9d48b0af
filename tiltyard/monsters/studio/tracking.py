"""Tell which entity is which in two states, since a game gives its entities no ids."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.atlas import Atlas

GONE = -1
MOST_IN_A_TICK = 1.0  # a cost: a move across a quarter of the map, or a change of side
_PLACE_WEIGHT = 4


def match_entities(atlas: Atlas, before: StateBatch, after: StateBatch, most: float = 1e6) -> Array:
    """Return the row in `after` of each entity of `before`, or `GONE`. Each has one state.

    The pairs are those that differ least in all. A pair that costs `most` is no match.
    """
    costs = np.minimum(_costs(atlas, before, after), most)
    old, new = linear_sum_assignment(costs)
    rows = np.full(len(before.entities), GONE)
    rows[old] = np.where(costs[old, new] < most, new, GONE)
    return rows


def _costs(atlas: Atlas, before: StateBatch, after: StateBatch) -> Array:
    """Return [before, after]. Place and health count most, since flags can flip at any tick."""
    if not (len(before.entities) and len(after.entities)):
        return np.zeros((len(before.entities), len(after.entities)))
    old, new = (atlas.places_of(one.own[0], one.entities) for one in (before, after))
    moves = np.linalg.norm(np.nan_to_num(old[:, None] - new), axis=-1) / np.ptp(atlas.bounds()[0])
    spans = [high - low for low, high in map(atlas.ranges.__getitem__, atlas.entity)]
    shares = np.abs(np.nan_to_num(before.entities[:, None] - after.entities)) / spans
    costs = _PLACE_WEIGHT * moves + shares.mean(-1)
    for column, weight in ((atlas.entity_health, 0.5), (atlas.foe, 1)):
        if column is not None:
            costs += weight * shares[..., column]
    return np.asarray(costs)
