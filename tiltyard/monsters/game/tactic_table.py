"""Plays many tactics at once, where each of their conditions compares a feature with a number.

The red team tries thousands of such tactics in one batch of fights. `choose_by_tactic` defines the
result, and plays any other tactic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.rules.conditions import Term, holds

_NO_SLOT = -1
# Such a condition holds where low < features[column] < high, and the entity is `present`.
_RANGE = np.dtype([("column", "i4"), ("present", "i4"), ("low", "f4"), ("high", "f4")])
_ALWAYS, _NEVER = (0, _NO_SLOT, -math.inf, math.inf), (0, _NO_SLOT, math.inf, -math.inf)


class CompiledClause(NamedTuple):
    """One line of a tactic, for one game."""

    condition: Term
    wanted: Array  # [actions] bool: those that have the name which the line gives


def choose_by_tactic(
    clauses: Sequence[CompiledClause], outline: GameLayout, features: Array, masks: Array
) -> Array:
    """Return the action of the first clause that holds and is legal in each row, or `SCRIPT`."""
    actions = np.full(len(masks), Game.SCRIPT)
    for condition, wanted in clauses[::-1]:
        options = masks & wanted
        acts = holds(condition, features, outline) & options.any(1)
        actions[acts] = options[acts].argmax(1)
    return actions


class TacticTable:
    """Tactics as arrays, with a row for each. `has` flags those that the table can play."""

    def __init__(self, tactics: Sequence[Sequence[CompiledClause]], actions: int) -> None:
        ranges = [[_as_range(clause.condition) for clause in tactic] for tactic in tactics]
        self.has = np.array([bool(row) and all(row) for row in ranges], bool)
        shape = len(tactics), max([1, *map(len, tactics)])
        self._ranges = np.full(shape, np.array(_NEVER, _RANGE))
        self._wanted = np.zeros((*shape, actions), bool)
        for row in np.flatnonzero(self.has).tolist():
            self._ranges[row, : len(ranges[row])] = ranges[row]
            self._wanted[row, : len(ranges[row])] = [clause.wanted for clause in tactics[row]]

    def choose(self, tactics: Array, features: Array, masks: Array, rows: Array) -> Array:
        """Return an action for each of `rows`, which is played by the tactic of that index."""
        ranges, across = self._ranges.take(tactics, 0), rows[:, None]
        values, present = features[across, ranges["column"]], ranges["present"]
        acts = (ranges["low"] < values) & (values < ranges["high"])
        acts &= (present == _NO_SLOT) | (features[across, present] > 0)
        options = self._wanted.take(tactics, 0) & masks[across] & acts[:, :, None]
        options = options.reshape(len(rows), -1)
        return np.where(options.any(1), options.argmax(1) % masks.shape[1], Game.SCRIPT)


def _as_range(condition: Term) -> tuple[int, int, float, float] | None:
    match condition:
        case ("number", value):
            return _ALWAYS if np.float32(value) else _NEVER
        case (sign, left, ("-", ("number", 0), ("number", value))):
            return _as_range((sign, left, ("number", -value)))
        case ("<" | ">" as sign, ("feature" | "slot", column, *present), ("number", value)):
            low, high = (-math.inf, value) if sign == "<" else (value, math.inf)
            return column, present[0] if present else _NO_SLOT, low, high
    return None
