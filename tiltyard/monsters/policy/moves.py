"""What one step can be, and how it becomes an action at every tick.

A move is a tactic, the execution to use whenever it can be, and one to use otherwise. It lasts
until the intent is free to change, or the tactic becomes impossible.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.declaration import Side
from tiltyard.monsters.game.outline import ActionPath, GameLayout

MOST_MOVES, MOST_HOLDS = 4096, 4
NO_MOVE = -1  # This stands for no move, and for no action.
FIELDS = ("type", "target", "params", "timing", "metadata", "expected")
CHANGES = ("down", "same", "up")
_PARAMS = {1: (), 2: ("execution", "otherwise"), 3: ("tactic", "execution", "otherwise")}


class MalformedStep(ValueError):
    """A step does not fit the schema. The message is for the model that wrote it."""


class Moves:
    """Numbers a side's moves, and converts between them, actions and a step's JSON."""

    def __init__(self, side: Side, outline: GameLayout) -> None:
        self.paths, self._targets = side.actions, side.briefing.targets
        self.stakes = side.stakes
        self.branches: dict[ActionPath, list[int]] = defaultdict(list)  # a tactic's actions
        for action, path in enumerate(self.paths):
            self.branches[path[:-1] or path].append(action)
        if sum(n * max(n - 1, 1) for n in map(len, self.branches.values())) > MOST_MOVES:
            raise BadInput(f"The tactics make over {MOST_MOVES:,} pairs of executions: split some.")
        pairs = [
            (first, second, siblings)
            for siblings in self.branches.values()
            for first in siblings
            for second in [other for other in siblings if other != first] or [first]
        ]
        self.first, self.second = np.array([pair[:2] for pair in pairs]).T
        self.leading = np.unique(self.first, return_index=True)[1]  # a move for each action
        self._ranks = np.zeros((len(pairs), len(self.paths)), np.int16)
        for ranks, (first, second, siblings) in zip(self._ranks, pairs, strict=True):
            order = list(dict.fromkeys([first, second, *siblings]))
            ranks[order] = np.arange(len(order), 0, -1)
        self._uses = (self._ranks > 0).T.astype(np.float32)  # [actions, moves]
        self._intents = side.tree.ancestors[:, 0]
        self._clocks = [n for n, name in enumerate(outline.features) if name.startswith("clock.")]
        self._params = _PARAMS[len(self.paths[0])]
        self._numbers = {self.names(move): move for move in range(len(pairs))}

    def __len__(self) -> int:
        return len(self.first)

    def names(self, move: int) -> ActionPath:
        """Return the move's `type`, followed by the values of its `params`."""
        path = self.paths[self.first[move]]
        return (*path, self.paths[self.second[move]][-1]) if self._params else path

    def possible(self, masks: Array) -> Array:
        """Return [rows, moves] bool: the moves whose tactic has some allowed action."""
        return np.asarray(masks.astype(np.float32) @ self._uses > 0)

    def actions(self, moves: Array, masks: Array) -> Array:
        """Return each move's action for this tick, or `NO_MOVE` where the move is not possible."""
        ranks = self._ranks[moves] * masks
        return np.where(ranks.any(1) & (moves != NO_MOVE), ranks.argmax(1), NO_MOVE)

    def is_free(self, features: Array, masks: Array) -> Array:
        """Return [rows] bool: whether the intent may change at this tick."""
        first = self._intents[masks.argmax(1), None]
        has_others = (masks & (self._intents != first)).any(1)
        return np.asarray(has_others | ~features[:, self._clocks].any(1))

    def is_due(self, last_actions: Array, features: Array, masks: Array) -> Array:
        """Return [rows] bool: whether the step that the last actions were part of has ended."""
        same_tactic = self._ranks[self.leading[last_actions]] > 0
        return np.asarray(self.is_free(features, masks) | ~(masks & same_tactic).any(1))

    def target(self, move: int) -> str:
        """Return the name of the move's target, as the declaration's `briefing` gives it."""
        named = (self._targets.get(name) for name in self.paths[self.first[move]][::-1])
        return next(filter(None, named), "nearest")

    def write(self, move: int, because: str, changes: Mapping[str, str], holds: int = 1) -> str:
        """Return a step's JSON, with its reason and the changes that it expects."""
        return json.dumps(self._step(move, because, changes, holds))

    def _step(self, move: int, because: str, changes: Any, holds: int = 1) -> dict[str, Any]:
        intent, *params = self.names(move)
        named = dict(zip(self._params, params, strict=True))
        values = intent, self.target(move), named, {"holds": holds}, {"because": because}, changes
        return dict(zip(FIELDS, values, strict=True))

    def read(self, action: Mapping[str, Any]) -> tuple[int, int]:
        """Return a step's move and for how many holds it lasts, or raise `MalformedStep`."""
        if missing := [name for name in FIELDS if name not in action]:
            raise MalformedStep(f"The action lacks {', '.join(missing)}.")
        for name in (name for name in FIELDS[2:] if not isinstance(action[name], dict)):
            raise MalformedStep(f"{name} should be an object.")
        if set(action["params"]) != set(self._params):
            raise MalformedStep(f"params should have {', '.join(self._params) or 'nothing'}.")
        names = tuple(map(str, [action["type"], *map(action["params"].get, self._params)]))
        if (move := self._numbers.get(names)) is None:
            raise MalformedStep(self._first_unknown(names))
        if action["target"] != self.target(move):
            raise MalformedStep(f"The target of {'/'.join(names[:2])} is {self.target(move)}.")
        holds = action["timing"].get("holds")
        if type(holds) is not int or not 1 <= holds <= MOST_HOLDS:
            raise MalformedStep(f"timing.holds should be a whole number from 1 to {MOST_HOLDS}.")
        expected = action["expected"]
        are_changes = all(change in CHANGES for change in expected.values())
        if set(expected) != set(self.stakes) or not are_changes:
            changes, stakes = " or ".join(CHANGES), ", ".join(self.stakes)
            raise MalformedStep(f"expected says {changes} for {stakes}.")
        return move, holds

    def _first_unknown(self, names: ActionPath) -> str:
        known = list(self._numbers)
        for level, (kind, name) in enumerate(zip(("type", *self._params), names, strict=True)):
            if not (narrowed := [move for move in known if move[level] == name]):
                return str(unknown_name(kind, f"{name:.40}", {move[level] for move in known}))
            known = narrowed
        raise AssertionError(names)

    def schema(self, moves: Array, known: Mapping[int, Mapping[str, str]]) -> dict[str, Any]:
        """Return a JSON Schema for one of these moves. `known` fixes the changes seen already."""
        changes = object_schema({name: {"enum": list(CHANGES)} for name in self.stakes})
        options, any_changes = [], {"expected": changes}
        for move in moves.tolist():
            step = self._step(move, "model", known.get(move))
            fields = {name: {"const": value} for name, value in step.items()}
            options.append(object_schema(fields if move in known else fields | any_changes))
        return {"anyOf": options}


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON Schema of an object that has exactly these properties."""
    strict = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | strict
