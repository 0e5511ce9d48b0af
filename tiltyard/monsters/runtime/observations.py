"""Turns a game's raw states into features, exactly as `game/observations.py` does in training."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS, ActionTree, GameLayout

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)

REMEMBERED = 10
CLOCK_FIELDS = [
    ("recent", np.int32, REMEMBERED),  # The newest is first, and -1 fills the rest.
    ("ticks_left", np.int32, 2),
    ("serial", np.int64),  # the number of NPCs that began before this one
]


class StateBatch(NamedTuple):
    """The raw states of some NPCs, as arrays. A state that could not be read `is_missing`."""

    own: Array  # [rows, own]
    entities: Array  # [all rows' entities, entity]
    counts: Array  # [rows]
    legal: Array  # [rows, actions]
    is_missing: Array  # [rows]

    def of_rows(self, kept: Array) -> Self:
        """Return the states of the rows where `kept`, which is [rows] bool, is true."""
        own, entities, counts, legal, is_missing = self
        theirs = entities[np.repeat(kept, counts)]
        return type(self)(own[kept], theirs, counts[kept], legal[kept], is_missing[kept])


class StateReader:
    """Reads a game's states into a `StateBatch`. It marks malformed ones, and never raises."""

    def __init__(self, own: Sequence[str], entity: Sequence[str], tree: ActionTree) -> None:
        self._widths, self._actions = (len(own), len(entity)), len(tree.paths)
        self._own = [name.split(".") for name in own]
        self._entity = itemgetter(*entity) if entity else None
        self._named = tree.by_name()

    def from_arrays(self, rows: int, state: Any, legal: Any) -> StateBatch:
        """Read a `GameState` and its flags. Malformed flags leave no action legal."""
        try:
            flags = np.ones((rows, self._actions), bool) if legal is None else np.asarray(legal) > 0
            flags = _shaped(flags, (rows, self._actions))
        except _MALFORMED:
            return self._missing(np.zeros((rows, self._actions), bool))
        try:
            own, entities, counts = state
            counts = _shaped(np.asarray(counts, np.int64), (rows,))
            shape = int(counts.sum()), self._widths[1]
            if (counts < 0).any() or (shape[0] and not shape[1]):
                raise ValueError
            own = _shaped(np.asarray(own, np.float32), (rows, self._widths[0]))
            entities = np.asarray(entities, np.float32) if shape[0] else np.zeros(shape, np.float32)
            return StateBatch(own, _shaped(entities, shape), counts, flags, np.zeros(rows, bool))
        except _MALFORMED:
            return self._missing(flags)

    def from_mappings(self, states: Sequence[Any]) -> StateBatch:
        """Read a mapping for each NPC, with `self`, `world`, `entities` and perhaps `legal`."""
        legal = np.zeros((len(states), self._actions), bool)
        own, no_entities, counts, _, is_missing = self._missing(legal)
        entities = [no_entities]
        for row, state in enumerate(states):
            try:
                legal[row] = self._flags(state.get("legal"))
                own[row] = [state[group][name] for group, name in self._own]
                if self._entity:
                    listed = np.array(list(map(self._entity, state["entities"])), np.float32)
                    entities.append(listed.reshape(len(listed), self._widths[1]))
                    counts[row] = len(listed)
                is_missing[row] = False
            except _MALFORMED:
                continue
        return StateBatch(own, np.concatenate(entities), counts, legal, is_missing)

    def _flags(self, legal: Any) -> Any:
        """Accept flags, or names of actions at any level. An unknown name allows nothing."""
        if legal is None:
            return True
        if isinstance(legal, str | Mapping):
            raise TypeError
        if all(isinstance(name, str) for name in legal):
            known = [self._named[name] for name in map(str.lower, legal) if name in self._named]
            return np.any(known, 0)
        return _shaped(np.asarray(legal) > 0, (self._actions,))

    def _missing(self, legal: Array) -> StateBatch:
        rows, (own, entity) = len(legal), self._widths
        nothing = np.zeros((rows, own), np.float32), np.zeros((0, entity), np.float32)
        return StateBatch(*nothing, np.zeros(rows, np.int64), legal, np.ones(rows, bool))


class EncodedStates(NamedTuple):
    """A batch of features, with the rows that hold a NaN or lie far outside what training saw."""

    features: Array  # [rows, features], without the recent actions and the rules' scores
    is_nan: Array  # [rows]
    is_far: Array


class FeatureEncoder:
    """Encodes raw states as features, as `StateAbstraction` does in training."""

    def __init__(self, described: Mapping[str, Any], outline: GameLayout) -> None:
        self.own_names, self.entity_names = described["own"], described["entity"]
        self._outline, self._distance = outline, described["distance"]
        widths = [len(self.own_names)]
        # Each is a pair, own and entity, of [2, features]: the lowest and the highest values.
        self._ranges = np.hsplit(np.array(described["ranges"], np.float32), widths)
        self._bounds = np.hsplit(np.array(described["bounds"], np.float32), widths)
        self.own = slice(outline.own.start, outline.own.start + widths[0])

    def encode(self, own: Array, entities: Array, counts: Array) -> EncodedStates:
        """Sort the entities into slots, and clip every feature to its range."""
        rows = np.repeat(np.arange(len(own)), counts)
        is_nan = np.asarray(~np.isfinite(own).all(1))
        if not np.isfinite(entities).all():
            is_nan[rows[~np.isfinite(entities).all(1)]] = True
        features = np.zeros((len(own), len(self._outline.features)), np.float32)
        features[:, self.own] = _clip(own, self._ranges[0])
        is_far = _is_outside(own, self._bounds[0])
        if len(entities):
            slots = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
            kept = slots < SLOTS
            nearest, rows = entities[self._order(entities, rows)[kept]], rows[kept]
            is_far[rows[_is_outside(nearest, self._bounds[1])]] = True
            filled = self.slots(features)
            filled[rows, slots[kept], 0] = 1
            filled[rows, slots[kept], 1:] = _clip(nearest, self._ranges[1])
        features[is_nan] = 0
        return EncodedStates(features, is_nan, is_far)

    def slots(self, features: Array) -> Array:
        """Return a view of the entity slots, shaped [rows, SLOTS, width]."""
        return features[:, self._outline.entities].reshape(-1, SLOTS, self._outline.entity_width)

    def _order(self, entities: Array, rows: Array) -> Array:
        """Sort by row and distance. Break a tie by the other features, not by the game's order."""
        ranks = np.argsort(entities[:, self._distance])
        order = ranks[np.argsort(rows[ranks].astype(np.min_scalar_type(rows[-1])), kind="stable")]
        distances = entities[order, self._distance]
        is_tied = (distances[1:] == distances[:-1]) & (rows[1:] == rows[:-1])
        if is_tied.any():
            places = np.flatnonzero(np.r_[is_tied, False] | np.r_[False, is_tied])
            tied = order[places]
            keys = *entities[tied].T[::-1], distances[places], rows[tied]
            order[places] = tied[np.lexsort(keys)]
        return order

    def summary(self, features: Array) -> Array:
        """Return [rows, own + entity]: each NPC's own features, and the mean over its entities."""
        totals = np.einsum("rsw->rw", self.slots(features))
        return np.hstack([features[:, self.own], totals[:, 1:] / np.maximum(totals[:, :1], 1)])


class Clocks:
    """The recent actions and the holds of NPCs, which are rows with `CLOCK_FIELDS`."""

    def __init__(self, described: Mapping[str, Any], outline: GameLayout) -> None:
        tree = outline.tree
        self._levels, self._ancestors = tree.depth - 1, tree.ancestors
        self._holds = np.array(described["holds"], np.int32)
        self._seconds = described["tick_ms"] / 1000
        # The last row is all zeros, and stands for no action.
        self._named = np.pad(tree.named, ((0, 1), (0, 0))).astype(np.uint8)
        end, names = outline.scores.start - self._levels, len(tree.names)
        self._recent, self._last = slice(end - 2 * names, end - names), slice(end - names, end)
        self._clocks = slice(end, outline.scores.start)
        # Each level has [actions, actions]: whether two actions share their node there.
        self._same_node = [nodes[:, None] == nodes for nodes in tree.ancestors.T[:-1]]

    def recall(self, npcs: Array, features: Array) -> None:
        """Fill in the features `recent.*`, `last.*` and `clock.*`."""
        named = self._named.take(npcs["recent"].T, 0)
        features[:, self._recent] = named.sum(0, dtype=np.uint8) / np.float32(REMEMBERED)
        features[:, self._last] = named[0]
        features[:, self._clocks] = npcs["ticks_left"][:, : self._levels] * self._seconds

    def narrow(self, npcs: Array, allowed: Array) -> tuple[Array, Array]:
        """Return masks that keep the held levels, and how many levels each NPC holds."""
        masks, kept = allowed.copy(), np.zeros(len(npcs), np.int32)
        for level, same_node in enumerate(self._same_node):
            within = allowed & same_node.take(npcs["recent"][:, 0], 0)
            holds = (npcs["ticks_left"][:, level] > 0) & within.any(1)
            masks[holds], kept[holds] = within[holds], level + 1
        return masks, kept

    def tick(self, npcs: Array, actions: Array, kept: Array) -> None:
        """Record the actions. An NPC's first holds are shortened, to stagger a crowd's choices."""
        cut = np.where(npcs["recent"][:, 0] < 0, npcs["serial"], 0)
        for level in range(self._levels):
            hold = self._holds[self._ancestors[actions, level]]
            left = np.where(level < kept, npcs["ticks_left"][:, level], hold - cut % hold)
            npcs["ticks_left"][:, level] = np.maximum(left - 1, 0)
        npcs["recent"] = np.column_stack([actions, npcs["recent"][:, :-1]])


def _shaped(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise ValueError
    return values


def _clip(values: Array, ends: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(values, ends[0]), ends[1]))


def _is_outside(values: Array, ends: Array) -> Array:
    return np.asarray(((values < ends[0]) | (values > ends[1])).any(1))
