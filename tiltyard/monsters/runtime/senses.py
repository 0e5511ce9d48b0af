"""Raw states as the features that the network trained on. `envs/game/features.py` defines them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS, Outline


class Sensed(NamedTuple):
    features: Array  # [rows, features], with nothing yet of the past or the rules
    is_nan: Array  # [rows]
    is_far: Array


class Senses:
    def __init__(self, described: Mapping[str, Any], outline: Outline) -> None:
        self.own_names, self.entity_names = described["own"], described["entity"]
        self._outline, self._distance = outline, described["distance"]
        widths = [len(self.own_names)]
        # Each [own, entity], of [2, features]: the least and the most.
        self._ranges = np.hsplit(np.array(described["ranges"], np.float32), widths)
        self._bounds = np.hsplit(np.array(described["bounds"], np.float32), widths)
        self.own = slice(outline.own.start, outline.own.start + widths[0])

    def sense(self, own: Array, entities: Array, counts: Array) -> Sensed:
        rows = np.repeat(np.arange(len(own)), counts)
        is_nan = np.asarray(~np.isfinite(own).all(1))
        if not np.isfinite(entities).all():
            is_nan[rows[~np.isfinite(entities).all(1)]] = True
        features = np.zeros((len(own), len(self._outline.features)), np.float32)
        features[:, self.own] = _within(own, self._ranges[0])
        is_far = _is_outside(own, self._bounds[0])
        if len(entities):
            slots = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            kept = slots < SLOTS
            nearest, rows = entities[self._order(entities, rows)[kept]], rows[kept]
            is_far[rows[_is_outside(nearest, self._bounds[1])]] = True
            filled = self.slots(features)
            filled[rows, slots[kept], 0] = 1
            filled[rows, slots[kept], 1:] = _within(nearest, self._ranges[1])
        features[is_nan] = 0
        return Sensed(features, is_nan, is_far)

    def slots(self, features: Array) -> Array:
        """A view, [rows, SLOTS, width]."""
        return features[:, self._outline.entities].reshape(-1, SLOTS, self._outline.entity_width)

    def _order(self, entities: Array, rows: Array) -> Array:
        """By row and distance. A tie goes by the other features, not by the game's order."""
        ranks = np.argsort(entities[:, self._distance])
        order = ranks[np.argsort(rows[ranks].astype(np.min_scalar_type(rows[-1])), kind="stable")]
        distances = entities[order, self._distance]
        is_tied = (distances[1:] == distances[:-1]) & (rows[1:] == rows[:-1])
        if is_tied.any():
            places = np.flatnonzero(np.r_[is_tied, False] | np.r_[False, is_tied])
            tied = order[places]
            order[places] = tied[
                np.lexsort((*entities[tied].T[::-1], distances[places], rows[tied]))
            ]
        return order

    def summary(self, features: Array) -> Array:
        """[rows, own + entity]: its own features, and the mean entity's."""
        totals = np.einsum("rsw->rw", self.slots(features))
        return np.hstack([features[:, self.own], totals[:, 1:] / np.maximum(totals[:, :1], 1)])


def _within(values: Array, ends: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(values, ends[0]), ends[1]))


def _is_outside(values: Array, ends: Array) -> Array:
    return np.asarray(((values < ends[0]) | (values > ends[1])).any(1))
