"""Whatever a game hands over, as arrays of the right shapes. What does not fit is marked."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import ActionTree

_MISFITS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class States(NamedTuple):
    own: Array  # [rows, own]
    entities: Array  # [all rows' entities, entity]
    counts: Array  # [rows]
    legal: Array  # [rows, actions]
    is_missing: Array  # [rows]

    def of_rows(self, kept: Array) -> Self:
        """`kept` is [rows] bool."""
        own, entities, counts, legal, is_missing = self
        theirs = entities[np.repeat(kept, counts)]
        return type(self)(own[kept], theirs, counts[kept], legal[kept], is_missing[kept])


class Reader:
    def __init__(self, own: Sequence[str], entity: Sequence[str], tree: ActionTree) -> None:
        self._widths, self._actions = (len(own), len(entity)), len(tree.paths)
        self._own = [name.split(".") for name in own]
        self._entity = itemgetter(*entity) if entity else None
        self._named = tree.by_name()

    def from_arrays(self, rows: int, state: Any, legal: Any) -> States:
        """Flags that do not fit leave no legal action, since any might be illegal."""
        try:
            flags = np.ones((rows, self._actions), bool) if legal is None else np.asarray(legal) > 0
            flags = _shaped(flags, (rows, self._actions))
        except _MISFITS:
            return self._missing(np.zeros((rows, self._actions), bool))
        try:
            own, entities, counts = state
            counts = _shaped(np.asarray(counts, np.int64), (rows,))
            shape = int(counts.sum()), self._widths[1]
            if (counts < 0).any() or (shape[0] and not shape[1]):
                raise ValueError
            own = _shaped(np.asarray(own, np.float32), (rows, self._widths[0]))
            entities = np.asarray(entities, np.float32) if shape[0] else np.zeros(shape, np.float32)
            return States(own, _shaped(entities, shape), counts, flags, np.zeros(rows, bool))
        except _MISFITS:
            return self._missing(flags)

    def from_mappings(self, states: Sequence[Any]) -> States:
        """Each has `self`, `world`, `entities` and perhaps `legal`."""
        own, nobody, counts, legal, is_missing = self._missing(
            np.zeros((len(states), self._actions), bool)
        )
        entities = [nobody]
        for row, state in enumerate(states):
            try:
                legal[row] = self._flags(state.get("legal"))
                own[row] = [state[group][name] for group, name in self._own]
                if self._entity:
                    listed = np.array(list(map(self._entity, state["entities"])), np.float32)
                    entities.append(listed.reshape(len(listed), self._widths[1]))
                    counts[row] = len(listed)
                is_missing[row] = False
            except _MISFITS:
                continue
        return States(own, np.concatenate(entities), counts, legal, is_missing)

    def _flags(self, legal: Any) -> Any:
        """From flags, or from the names of actions at any level. Unknown ones allow nothing."""
        if legal is None:
            return True
        if isinstance(legal, str | Mapping):
            raise TypeError
        if all(isinstance(one, str) for one in legal):
            return np.any(
                [self._named[one] for one in map(str.lower, legal) if one in self._named], 0
            )
        return _shaped(np.asarray(legal) > 0, (self._actions,))

    def _missing(self, legal: Array) -> States:
        rows, (own, entity) = len(legal), self._widths
        nothing = np.zeros((rows, own), np.float32), np.zeros((0, entity), np.float32)
        return States(*nothing, np.zeros(rows, np.int64), legal, np.ones(rows, bool))


def _shaped(values: Array, shape: tuple[int, ...]) -> Array:
    if values.shape != shape:
        raise ValueError
    return values
